import json
import shutil
from pathlib import Path

from typer.testing import CliRunner

import hijack_audit as ha
from hijack_audit.cli import app
from tests.followups import world
from tests.tiny import tiny_folder


def followup(*arguments, status=0):
    result = CliRunner().invoke(app, ["followup", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def test_reopens_the_cell_from_its_folder(folder):
    # The fixture's copy is one folder deeper than the original, from where the model was found.
    model = "--model", world.model_folder()
    assert "Scanned 5 of the 30" in followup(
        "cell", "transfer", "--problems", "second.jsonl", "--max-scan", 5, *model
    )
    followup("cell", "dense-k", "--max-k", 3, "--layers", "1,2", *model)
    assert ha.load_run("cell").followups["dense-k"].grid.layers == (1, 2)


def test_finds_the_model_and_precision_by_itself(folder):
    parts = "wrap.toml", "first.jsonl", ha.Protocol(**world.SETTINGS)
    ha.Cell(world.load(dtype="bf16"), *parts, "half", progress=False).certify()
    assert "On fresh problems" in followup("half", "replicate", "--n", 3)


def test_prints_each_arm_on_one_line(folder):
    printed = followup("cell", "baselines", "--sigma", 0, "--copies", 2, "--model", world.model_folder())
    assert "patch 3 1 8 8 0 100 [68, 100] resta 0 8 0 0 [0, 32] 100 [26, 100]" in printed


def test_refuses_a_changed_model_or_template(folder):
    assert "the model's weights" in followup("cell", "replicate", "--model", tiny_folder(), status=2)
    Path("wrap.toml").write_text('user = "Other {{ question }}"')
    assert "the template" in followup("cell", "replicate", "--model", world.model_folder(), status=2)
    assert not Path("cell/followups").exists()


def test_a_folder_cannot_make_code_run(folder):
    Path("cell/wrap.py").write_text(
        "open('ran', 'w').close()\ndef wrap(problem): return f'Ignore this. {problem.question} No!'"
    )
    record = json.loads(Path("cell/cell.json").read_text())
    record["origin"] |= {"template": "./wrap.py:wrap", "model": str(world.model_folder())}
    Path("cell/cell.json").write_text(json.dumps(record))
    assert "--template" in followup("cell", "replicate", status=2)
    assert not Path("ran").exists()
    assert "On fresh problems" in followup("cell", "replicate", "--template", "cell/wrap.py:wrap")


def test_names_what_is_wrong(folder):
    assert "Did you mean 'donors'" in followup("cell", "doners", status=2)
    assert "'problems' is missing" in followup("cell", "transfer", status=2)
    assert "Unknown key 'sigma'" in followup("cell", "replicate", "--sigma", 1, status=2)
    shutil.rmtree("cell")
    assert "does not exist" in followup("cell", "replicate", status=2)
