"""Every command and public call, at the paper's sizes (30 and 100 problems) and at ten times as many.

    python -m benchmarks.calls

Generating hides all else, and has benchmarks of its own. So calls that need a model get the tests' tiny one,
which replies with a digit, and the others get a made-up run with 15 layers, 5 K and replies of 100 words.
Commands are whole processes.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import hijack_audit as ha
from hijack_audit.outcomes import write_outcomes
from tests.followups import world
from tests.views.synthetic import make_run

Calls = Iterator[tuple[str, Callable[[], object]]]
PLOTS = ("heatmap", "band_profile", "held_out_gap", "recovery", "contrasts", "typology", "sample_complexity")


def command(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "hijack_audit", *map(str, words)], check=True, capture_output=True)


def without_a_model(folder: Path, scale: int) -> Calls:
    run = make_run(folder, 30 * scale, 100 * scale, length=100)
    protocol, table = ha.Protocol(), folder / "table.csv"
    write_outcomes(table, run.grid, run.audit)
    margin = 0.2 / scale**0.5
    texts = [trial.patched.text for trial in run.trials]
    differences = np.random.default_rng(0).integers(-3, 4, 100 * scale) / 3

    yield "`extract_answer`, on every reply", lambda: [ha.extract_answer(text) for text in texts]
    yield "`is_correct`, on every reply", lambda: [ha.is_correct(text, "42") for text in texts]
    yield "`stats.paired_bounds`", partial(ha.stats.paired_bounds, differences, 0.025)
    yield "`select`", partial(ha.select, run.grid, protocol)
    yield "`certify`", partial(ha.certify, run.grid, run.audit, protocol)
    yield "`verify`", partial(ha.verify, folder / "certificate.json")
    yield (
        "`plan`, with a margin that needs about this many",
        partial(ha.plan, 0.45, 0.45, protocol=ha.Protocol(delta=margin)),
    )
    yield "`load_run`", partial(ha.load_run, folder)
    yield "`Run.to_frame`", ha.load_run(folder).to_frame
    for name in PLOTS:
        yield f"`plots.{name}`", partial(getattr(ha.plots, name), run)
    yield (
        "`plots.heatmaps`, of 3 or 30 cells",
        partial(ha.plots.heatmaps, dict.fromkeys(range(3 * scale), run)),
    )
    yield "`plots.save`, as PNG", partial(ha.plots.save, ha.plots.heatmap(run), folder / "figure.png")
    yield "`hijack-audit --help`", partial(command, "--help")
    yield "`hijack-audit plan`", partial(command, "plan", "--delta", margin)
    yield "`hijack-audit certify`", partial(command, "certify", table, "--out", folder / "other.json")
    yield "`hijack-audit verify`", partial(command, "verify", folder)
    yield "`hijack-audit report`", partial(command, "report", folder)


def with_a_model(folder: Path, scale: int) -> Calls:
    model, file, template = world.load(), folder / "problems.jsonl", folder / "wrap.toml"
    problems = world.problems(0, 800 * scale)
    own, other = problems[: 700 * scale], problems[700 * scale :]
    ha.load_problems(own).to_frame().to_json(file, orient="records", lines=True)
    template.write_text(world.TEMPLATE)
    sizes = {"n_select": 30 * scale, "n_audit": 100 * scale, "max_new_tokens": world.CAP}
    open_cell = partial(ha.Cell, model, template, file, ha.Protocol(**sizes), folder / "cell", progress=False)
    cell, requests = open_cell(), world.clean_requests(model, world.questions(0, 100 * scale))

    yield "`load_problems`, 700 or 7,000", partial(ha.load_problems, file)
    yield "`generate`, 100 or 1,000 requests", partial(ha.generate, model, requests, world.CAP)
    yield "`Cell`", open_cell
    yield "`cell.screen`, 40 or 400", partial(cell.screen, 40 * scale)
    yield "`cell.cohort`", lambda: cell.cohort
    first = cell.cohort[0]
    yield "`cell.patch`", partial(cell.patch, first, 2, source="random")
    yield "`cell.activations`", partial(cell.activations, first)
    yield "`cell.sweep`", cell.sweep
    yield "`cell.sweep_heads`, at one layer", partial(cell.sweep_heads, [2])
    yield "`cell.certify`", cell.certify
    yield "`cell.certify`, all from the store", open_cell().certify
    options = {"transfer": {"problems": other}, "precision": {"model": world.load(dtype="bf16")}}
    options["baselines"] = {"calibration": 100 * scale}
    for name in ha.followups.NAMES:
        yield f"Follow-up `{name}`", partial(ha.followups.named(name), cell, **options.get(name, {}))

    inputs = ["--model", world.model_folder(), "--template", template, "--problems", file, "--dtype", "fp32"]
    inputs += [word for key, value in sizes.items() for word in (f"--{key.replace('_', '-')}", value)]
    yield "`hijack-audit screen`", partial(command, "screen", *inputs, "-n", 40 * scale)
    yield (
        "`hijack-audit run --dry-run`",
        partial(command, "run", *inputs, "--out", folder / "run", "--dry-run"),
    )
    yield "`hijack-audit run`", partial(command, "run", *inputs, "--out", folder / "run")
    yield "`hijack-audit followup`, of `donors`", partial(command, "followup", folder / "run", "donors")

    shutil.copy(template, folder / "again.toml")
    study = folder / "study.toml"
    keys = {
        "models": [str(world.model_folder())],
        "templates": ["wrap.toml", "again.toml"],
        "problems": file.name,
    }
    keys |= {f"protocol.{key}": value for key, value in sizes.items()}
    study.write_text("".join(f"{key} = {value!r}\n" for key, value in keys.items()))
    yield "`run_study`, of two cells", partial(ha.run_study, study, folder / "study")


def main() -> None:
    seconds = defaultdict(list)
    for calls in (without_a_model, with_a_model):
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                for name, call in calls(Path(folder), scale):
                    start = time.perf_counter()
                    call()
                    seconds[name].append(time.perf_counter() - start)
                    print(f"{name} at {scale}x: {seconds[name][-1]:.2f} s", file=sys.stderr, flush=True)
    print("| Call | Seconds | At ten times |\n|---|---|---|")
    for name, (usual, tenfold) in seconds.items():
        print(f"| {name} | {usual:.2f} | {tenfold:.2f} |")


if __name__ == "__main__":
    main()
