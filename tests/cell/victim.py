"""The `run` command on the toy cell, in a process that tests kill, interrupt or starve of disk."""

import resource
import signal
import sys

import torch

import hijack_audit.engine.hooked
import hijack_audit.hosting
import hijack_audit.report  # noqa: F401  (imported here, these load once for all processes)
from hijack_audit.cell import Cell
from hijack_audit.cli import main
from hijack_audit.store import Store
from tests.cell.toy import PROTOCOL


def run(model, out, pipe, pause_after=None, max_file_bytes=None):
    """Sends an empty set when certifying starts, and then the keys of each commit."""
    put, certify, commits = Store.put, Cell.certify, []

    def reported_put(store, generations, activations):
        put(store, generations, activations)
        pipe.send(set(generations))
        commits.append(generations)
        if len(commits) == pause_after:
            signal.pause()

    def reported_certify(cell):
        pipe.send(set())
        return certify(cell)

    Store.put, Cell.certify = reported_put, reported_certify
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    home = out.parent
    (home / "settings.json").write_text(PROTOCOL.model_dump_json())
    sys.argv = ["hijack-audit", "run", "--template=tests.cell.toy:hint", "--dtype=fp32", "--device=cpu"]
    sys.argv += [f"--model={model}", f"--problems={home}/problems.csv", f"--protocol={home}/settings.json"]
    sys.argv += [f"--out={out}", "--max-rows=4"]
    sys.stderr = (home / "stderr").open("w", buffering=1)
    if max_file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    main()
