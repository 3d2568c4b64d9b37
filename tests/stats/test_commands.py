import json
import subprocess
import sys

import pytest

from hijack_audit import Certificate
from hijack_audit.cli import main
from tests.stats.made_up import certificate, table


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table().to_csv("outcomes.csv", index=False)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["hijack-audit", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return command


def test_certify_then_verify_then_edit(run, tmp_path):
    (tmp_path / "p.toml").write_text("delta = 0.2\nresamples = 499\n")
    line = "certify outcomes.csv --out c.json --protocol p.toml --extra-tests 2 --provenance model=mine"
    assert run(line)[0] == 0
    code, out, _ = run(line)
    assert code == 0 and "certificate for mine" in out
    issued = Certificate.load("c.json")
    assert (issued.protocol.delta, issued.localization.n_tests) == (0.2, 4)
    code, out, _ = run("verify c.json --show")
    assert code == 0 and "Verified" in out and "Contrasts" in out

    document = json.loads((tmp_path / "c.json").read_text())
    document["labels"]["magnitude"] = None
    (tmp_path / "c.json").write_text(json.dumps(document))
    code, out, _ = run("verify c.json")
    assert code == 1 and 'labels.magnitude: states null, but the evidence gives "strong"' in out
    assert run("verify c.json --table latex")[:2] == (1, "")


def test_tables_of_several_cells_go_to_standard_output_alone(run, tmp_path):
    for name in ("one", "two"):
        certificate().save(tmp_path / name / "certificate.json")
    code, out, err = run("verify one two --table Markdown")
    assert (code, out.count("| one |"), out.count("| two |"), err.count("Verified")) == (0, 4, 4, 2)
    assert "Verified" not in out


@pytest.mark.parametrize("target", ["outcomes.csv", "cell.json"])
def test_certify_writes_over_nothing_but_its_own_kind(run, tmp_path, target):
    certificate(vouched_by="hijack-audit").save("cell.json")
    before = (tmp_path / target).read_bytes()
    code, _, err = run(f"certify outcomes.csv --out {target}")
    assert code and "exists" in err
    assert (tmp_path / target).read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("certify absent.csv", "no file absent.csv"),
        ("certify outcomes.csv --out .", "is a folder"),
        ("certify outcomes.csv --provenance model", "KEY=VALUE"),
        ("verify absent.json", "no file absent.json"),
        ("verify outcomes.csv", "not valid JSON"),
        ("plan --delta 25", "delta"),
    ],
)
def test_bad_input_ends_in_a_message(run, line, message):
    code, _, err = run(line)
    assert code and message in err


def test_plan_takes_the_protocol_and_flags(run, tmp_path):
    (tmp_path / "p.toml").write_text("delta = 0.2\nn_audit = 50\n")
    code, out, _ = run("plan --clean 0.3 --control 0.4 --protocol p.toml --n-audit 60")
    assert code == 0 and "D <= 20 points" in out and "At n = 60" in " ".join(out.split())


def test_these_commands_import_nothing_slow(run):
    script = (
        "import sys; from hijack_audit.cli import app\n"
        "for line in ('certify outcomes.csv --out c.json', 'verify c.json', 'plan --clean 0.1'):\n"
        "    assert not app(line.split(), standalone_mode=False)\n"
        "    assert line.startswith('plan') or not {'pandas', 'scipy'} & set(sys.modules)\n"
        "assert not {'torch', 'transformers', 'scipy.stats'} & set(sys.modules)"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
