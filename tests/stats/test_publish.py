import html
import io
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from hijack_audit import Protocol, certify
from hijack_audit.cli.terminal import print_certificate
from hijack_audit.publish import tables
from tests.stats.made_up import QUICK, audit, certificate, grid

NAME = r"[red]*a*_b_ | <img src=x> [c](d) ![e][f] `g` $h$ 5% #1 & \input{x} ~^"


def cells():
    nothing = certify(grid([(0, 0), (0, 0)]), None, Protocol(method="paper", resamples=499))
    return {NAME: certificate(), "empty\ncell": nothing}


def test_markdown_has_four_tables_and_names_stay_text():
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(tables(cells()))
    assert page.count("<table>") == page.count(f"<td>{html.escape(NAME)}</td>") == 4
    assert f"<td>{certificate().contrasts['zero']}</td>" in page
    assert "nominal chance of any false claim in this table is at most 40.0%" in page


def test_latex_is_escaped():
    source = tables(cells(), "latex")
    assert source.count(r"5\% \#1 \& \textbackslash{}input\{x\}") == 4


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(opening + tables(cells(), "latex") + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "t.pdf").exists()


def test_the_terminal_shows_both_methods_and_text_stays_text():
    sources = {"[/bold]\x1b[2J": 3}
    issued = certify(grid(), audit(**sources), QUICK, provenance={"model": "[red]m\x1b]0;x\x07"})
    print_certificate(issued, Console(file=(screen := io.StringIO()), width=80))
    shown = screen.getvalue()
    assert "[red]m" in shown and "[/bold]" in shown and "\x1b" not in shown
    assert all(str(verdict.contrasts["zero"]) in shown for verdict in issued.methods.values())
    assert shown.endswith("identity-light, strong magnitude, layer-sensitive\n")
