import json
from pathlib import Path

import pytest

from tests.views.synthetic import make_run

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
FIGURE = "application/vnd.plotly.v1+json"


def execute(path, root, extra=""):
    """Run a notebook at its small size in `root`/notebooks, and return what its cells displayed."""
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(extra))
    (root / "notebooks").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIJACK_AUDIT_SMALL", "1")
        nbclient.execute(notebook, cwd=root / "notebooks", timeout=900, startup_timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    # IPython reports a failed rich repr as an error output, and goes on.
    assert not [output for output in outputs if output.output_type == "error"]
    return [output.data for output in outputs if "data" in output]


def views(shown):
    return "".join(data["text/html"] for data in shown if "ha view" in data.get("text/html", ""))


def test_the_four_notebooks_are_stored_without_outputs():
    assert len(NOTEBOOKS) == 4
    for path in NOTEBOOKS:
        assert not any(cell.get("outputs") for cell in json.loads(path.read_text("utf-8"))["cells"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "figures", "words"),
    list(zip(NOTEBOOKS, (1, 6, 1), ("Patched: clean", "Frozen hook", "Patched: halfway"), strict=False)),
    ids=[path.stem for path in NOTEBOOKS[:3]],
)
def test_a_notebook_runs_on_a_real_model(path, figures, words, tmp_path):
    shown = execute(path, tmp_path)
    assert sum(FIGURE in data for data in shown) == figures
    assert words in views(shown)
    assert "False" not in [data.get("text/plain") for data in shown]


@pytest.mark.slow
@pytest.mark.parametrize("results", ["shipped", "made up"])
def test_results_are_read_with_no_torch(results, tmp_path):
    if results == "made up":
        make_run(tmp_path / "assets/results/recovers")
        make_run(tmp_path / "assets/results/does-not", height=0)
    elif not any(ROOT.glob("assets/results/*/certificate.json")):
        pytest.skip("there are no results in assets/results")
    else:
        (tmp_path / "assets").symlink_to(ROOT / "assets")
    checks = "import sys; assert 'torch' not in sys.modules\n"
    checks += "assert all(ha.verify(run.certificate) for run in runs.values())"
    shown = execute(NOTEBOOKS[3], tmp_path, checks)
    assert sum(FIGURE in data for data in shown) == 4
    assert "Frozen hook" in views(shown)
