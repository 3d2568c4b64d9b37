import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import plotly.graph_objects as go
import pytest

from hijack_audit import Hook, InputError, Protocol, RecoveryGrid, certify, plots, selection, stats
from hijack_audit.outcomes import CONTROLS, Funnel
from hijack_audit.plots.plane import paper_points
from tests.views.synthetic import HOSTILE

FIGURES = [name for name in plots.__all__ if name != "save"]
# Layers 0, 2, 4 and 5 recover 3, 2, 10 and 4 of 10 problems.
GRID = RecoveryGrid(range(10), (0, 2, 4, 5), (1,), np.arange(10)[:, None] < [3, 2, 10, 4])


def frozen(protocol):
    return certify(GRID, protocol=protocol, funnels={"audit": Funnel(50, 0, 0, 0)})


def boxes(figure, name):
    return [(shape.x0, shape.x1, shape.y0) for shape in figure.layout.shapes if name in shape.name]


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_takes_a_run_or_its_certificate_and_has_hover_text(name, paper_run):
    for subject in (paper_run, paper_run.certificate):
        figure = getattr(plots, name)(subject)
        assert type(figure) is go.Figure
        assert any(trace.hovertext for trace in figure.data)


@pytest.mark.parametrize("name", FIGURES)
def test_a_wrong_subject_is_told_what_to_pass(name):
    with pytest.raises(InputError, match="Pass the result of"):
        getattr(plots, name)("runs/demo")


def test_the_heatmap_outlines_the_band_with_tau_included_and_marks_the_hook():
    figure = plots.heatmap(frozen(Protocol()))
    assert figure.data[0].z == ([30, 20, 100, 40],)
    assert boxes(figure, "band") == [(-0.5, 0.5, -0.5), (1.5, 3.5, -0.5)]
    assert boxes(figure, "frozen") == [(1.5, 2.5, -0.5)]
    assert "3 of 10, 30% (95% interval 11% to 60%)" in figure.data[0].hovertext[0][0].replace("<br>", " ")


def test_a_bare_grid_has_no_hook_and_takes_tau_from_the_protocol():
    figure = plots.heatmap(GRID, Protocol(tau=0.5))
    assert (boxes(figure, "band"), boxes(figure, "frozen")) == ([(1.5, 2.5, -0.5)], [])


def test_a_registered_hook_outside_the_grid_is_not_drawn():
    certificate = frozen(Protocol(hook=Hook(layer=3, k=2)))
    assert boxes(plots.heatmap(certificate), "frozen") == []
    assert "K = 1" in plots.band_profile(certificate).layout.yaxis.title.text


def test_a_noising_grid_counts_broken_answers():
    grid = RecoveryGrid("ab", (0,), (1,), [[[1]], [[0]]], source="hijacked", direction="noising")
    assert plots.heatmap(grid).layout.coloraxis.colorbar.title.text == "Broken (%)"
    assert plots.band_profile(grid).layout.yaxis.title.text.startswith("Broken")


def test_small_multiples_keep_cells_with_the_same_name(paper_run):
    assert len(plots.heatmaps([paper_run.certificate] * 5).data) == 5


def test_the_band_figures_show_the_certificates_numbers(paper_run):
    profile = paper_run.certificate.localization.at(4)
    ribbon, line, band, *_, bars = plots.band_profile(paper_run, k=4).data
    assert ribbon.y == pytest.approx(100 * np.array(profile.upper + profile.lower[::-1]))
    assert line.y == pytest.approx(100 * np.array(profile.rates))
    assert band.x == profile.band
    splits = selection.splits(paper_run.grid, 4, paper_run.protocol)
    assert bars.y == pytest.approx(100 * splits.in_band)
    histogram, interval = plots.held_out_gap(paper_run, k=4).data
    assert sum(histogram.y) == len(splits.gaps)
    assert interval.x == pytest.approx(
        [100 * getattr(profile.gap, end) for end in ("lower", "estimate", "upper")]
    )


def test_a_k_that_was_not_swept_is_named():
    for draw in (plots.band_profile, plots.held_out_gap):
        with pytest.raises(InputError, match="K = 3 was not swept"):
            draw(GRID, k=3)


def test_contrasts_and_the_plane_draw_whole_intervals(paper_run):
    random, zero, _ = found = [paper_run.certificate.contrasts[source] for source in CONTROLS]
    figure = plots.contrasts(paper_run)
    (trace,) = figure.data
    assert np.add(trace.x, trace.error_x.array) == pytest.approx([100 * each.upper for each in found])
    assert np.subtract(trace.x, trace.error_x.arrayminus) == pytest.approx(
        [100 * each.lower for each in found]
    )
    assert [shape.x0 for shape in figure.layout.shapes] == [0, 25]
    point = plots.typology(paper_run).data[0]
    assert point.x[0] + point.error_x.array[0] == pytest.approx(100 * random.upper)
    assert point.y[0] - point.error_y.arrayminus[0] == pytest.approx(100 * zero.lower)


def test_the_papers_cells_have_its_labels_and_its_layer_flags():
    assert {point.name.split()[0]: str(point.labels) for point in paper_points()} == {
        "Qwen-FS": "exploratory, layer-sensitive",
        "Llama-FS": "moderate-advantage, moderate magnitude, layer-sensitive",
        "Llama-PZ": "identity-light, moderate magnitude",
        "Qwen-PZ": "identity-light, moderate magnitude, layer-sensitive",
    }
    hollow = [trace.name for trace in plots.typology(paper=True).data if trace.marker.color == "white"]
    assert hollow == ["Llama-PZ (paper)"]


def test_the_size_curves_are_the_theorems(paper_run):
    upper, lower, cell = plots.sample_complexity(paper_run).data
    assert np.array([lower.y, upper.y]) == pytest.approx(
        np.array(stats.sample_complexity(np.array(upper.x) / 100))
    )
    distance = abs(paper_run.certificate.contrasts["random"].estimate - 0.25)
    assert (*cell.x, *cell.y) == pytest.approx((100 * distance, 100))


def test_a_cell_with_nothing_to_audit(flat_run, paper_run):
    assert "No held-out gap" in plots.held_out_gap(flat_run).layout.annotations[0].text
    with pytest.raises(InputError, match="nothing to audit"):
        plots.contrasts(flat_run)
    assert "flat" not in [trace.name for trace in plots.typology({"flat": flat_run, "a": paper_run}).data]


def test_html_export_needs_no_nbformat(tmp_path):
    script = (
        "import sys; sys.modules['nbformat'] = None; import hijack_audit as ha;"
        "figure = ha.plots.typology(paper=True); ha.plots.save(figure, 'a.HTML');"
        "figure.write_html('b.html'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert all("Qwen-FS (paper)" in (tmp_path / name).read_text("utf-8") for name in ("a.HTML", "b.html"))


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.svg, \.pdf"):
        plots.save(plots.heatmap(GRID), tmp_path / "figure.eps")
    assert not list(tmp_path.iterdir())


def test_a_missing_browser_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "no-such-browser"))
    with pytest.raises(InputError, match="needs Chrome or Chromium"):
        plots.save(plots.heatmap(GRID), tmp_path / "figure.svg")


@pytest.mark.slow
def test_svg_and_pdf_export_keep_names_as_text(chromium, tmp_path):
    figure = plots.heatmaps({HOSTILE: GRID, "$x^2$ <b>": GRID}, columns=1)
    svg = ElementTree.parse(plots.save(figure, tmp_path / "figure.svg", width=900)).getroot()
    assert svg.get("width") == "900"
    assert all(part in "".join(svg.itertext()) for part in ("</script>", "{{ 7*7 }}", "$x^2$ <b>"))
    assert plots.save(figure, tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_the_readmes_figures_come_from_one_command(chromium, paper_run, tmp_path):
    paper_run.certificate.save(tmp_path / "demo" / "certificate.json")
    script = Path(__file__).parents[2] / "assets" / "make_figures.py"
    subprocess.run([sys.executable, script, "--results", tmp_path, "--out", tmp_path / "figures"], check=True)
    pictures = [path.read_bytes() for path in (tmp_path / "figures").iterdir()]
    assert len(pictures) == 6
    assert all(
        picture.startswith(b"\x89PNG") and int.from_bytes(picture[16:20]) == 2100 for picture in pictures
    )
