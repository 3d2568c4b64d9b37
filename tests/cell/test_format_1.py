"""Every release must open tests/fixtures/format-1, so never write that folder again.

Version 0.1.0 made it: SmolLM2-360M-Instruct in fp32 under `fewshot` on `arithmetic`, with the settings in its
protocol.json. Only its report was removed.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from safetensors.numpy import load

import hijack_audit as ha
from hijack_audit.folder import Folder
from hijack_audit.report import write_report
from hijack_audit.store import Store


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", tmp_path / "run")


def test_its_results_open_verify_and_report(folder):
    run, records = ha.load_run(folder), Folder(folder)
    assert ha.verify(run.certificate)
    assert run.certificate.hook == records.freeze.hook == ha.Hook(layer=24, k=1)
    assert (records.protocol, records.origin.template) == (run.protocol, "fewshot")
    assert len(run.trials) == 2 * 2 + 2 * 8
    assert [trial.recovered for trial in run.trials].count(True) == 1
    assert all("".join(trial.patched.pieces) == trial.patched.text for trial in run.trials)
    assert ha.certify(folder / "outcomes.csv", protocol=run.protocol).labels == run.certificate.labels
    assert write_report(folder).exists()


def test_its_store_opens(folder):
    with closing(sqlite3.connect(folder / "store.sqlite")) as db:
        keys = [
            [key for (key,) in db.execute(f"SELECT key FROM {table}")]
            for table in ("generations", "activations")
        ]
    store = Store(folder)
    with store.open():
        runs, blobs = store.generations(keys[0]), store.activations(keys[1])
    assert {trial.patched.tokens for trial in ha.load_run(folder).trials} <= {
        tuple(r.tokens) for r in runs.values()
    }
    assert {load(blob)["values"].shape for blob in blobs.values()} == {(1, 960)}
