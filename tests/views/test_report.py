import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html import unescape

import pytest
from typer.testing import CliRunner

from hijack_audit import AuditOutcomes, certify, load_run
from hijack_audit.cli import app
from hijack_audit.outcomes import write_outcomes
from hijack_audit.report import write_report, write_study_report
from hijack_audit.report.transcripts import marked, patched_panel
from hijack_audit.report.views import html
from hijack_audit.report.wording import forced_finding, headline
from tests.views.synthetic import HOSTILE, transcript


def body(path):
    return re.search(r"<main.*</main>", path.read_text("utf-8"), re.DOTALL)[0]


def words(markup):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", markup)).split())


def with_audit(run, **counts):
    """The run's sweep, and an audit of 100 problems in which each source recovers the first few."""
    counts = {"clean": 80, "random": 0, "zero": 0, "cross-layer": 0} | counts
    recovered = {
        source: [[i < n] * (3 if source == "random" else 1) for i in range(100)]
        for source, n in counts.items()
    }
    return certify(run.grid, AuditOutcomes(range(100), run.certificate.hook, recovered), run.protocol)


def test_the_report_opens_with_the_verdict_and_has_every_followup(paper_run):
    page = body(write_report(paper_run.path))
    text = words(page)
    assert text.index(headline(paper_run.certificate)) < 100
    assert all(line in text for line in paper_run.certificate.statement.splitlines())
    for key, result in paper_run.followups.items():
        assert f'id="followup-{key}"' in page
        assert result.summary in text
    assert len({result.name for result in paper_run.followups.values()}) == 7
    assert str(paper_run.path) not in page


@pytest.mark.parametrize(
    ("random", "ending"),
    [(78, "at most 25 points more than"), (55, "answers, more than"), (10, "at least 25 points more than")],
)
def test_the_headline_follows_the_identity_label(paper_run, random, ending):
    found = headline(with_audit(paper_run, random=random))
    assert "recovers 80%" in found
    assert found.endswith(f"{ending} random noise does.")


@pytest.mark.parametrize(
    ("forced", "amount"),
    [(90, "all"), (76, "nearly all"), (60, "most"), (40, "about half"), (8, "a minority"), (0, "none")],
)
def test_forced_is_counted_among_the_problems_that_clean_recovers(paper_run, forced, amount):
    found = forced_finding(with_audit(paper_run, forced=forced))
    assert f"for {amount} of the recovery. Of the 80 problems" in found
    assert f"recovers, {min(forced, 80)} (" in found


def test_forced_with_nothing_to_explain(paper_run):
    assert forced_finding(with_audit(paper_run)) == ""
    assert "recovers nothing" in forced_finding(with_audit(paper_run, clean=0, forced=5))


def test_marks_overlap_and_the_text_is_escaped():
    assert marked(transcript("a <b> 42.", "42"), steps=2, differs=1) == (
        '<mark class="patched">a</mark><mark class="patched differs"> &lt;b&gt;</mark> '
        '<mark class="answer">42</mark>.<mark class="end">∎</mark>'
    )


def test_an_early_end_and_half_a_character_can_be_the_first_difference():
    assert marked(transcript("a"), steps=16, differs=1).endswith('<mark class="patched end differs">∎</mark>')
    split = replace(transcript("a é b"), text="aéb", pieces=("a", "", "é", "b", ""))
    assert marked(split, differs=1).startswith('a<mark class="differs">é</mark>b')


def test_a_patched_run_is_compared_with_the_run_that_it_patched(paper_run):
    runs = {
        "clean": transcript("a b c"),
        "hijacked": transcript("a x"),
        "patched": transcript("a b d", finished=False),
    }
    trial = replace(paper_run.trials[0], **runs)
    assert "leaves the hijacked run at token 2" in patched_panel(trial, "")
    assert "leaves the clean run at token 3" in patched_panel(replace(trial, direction="noising"), "")
    assert "No answer: cut off at the cap" in patched_panel(trial, "")


def test_views_keep_hostile_text_as_text(hostile_run):
    run = hostile_run
    for subject in (run, run.grid, run.trials[0], run.followups["donors"]):
        view = html(subject)
        assert "<img" not in view
        assert view.count("</script>") == 1
        assert HOSTILE in unescape(view)


def test_results_show_these_views_in_notebooks(paper_run):
    for subject in (paper_run, paper_run.grid, paper_run.certificate, paper_run.trials[0]):
        assert subject._repr_html_() == html(subject)
    for result in paper_run.followups.values():
        assert result.summary in words(result._repr_html_())


def test_a_cell_with_nothing_to_audit_says_so(flat_run):
    text = words(body(write_report(flat_run)))
    assert "so there is nothing to audit" in text
    assert "The sources" not in text


def test_a_swept_cell_is_not_called_certified(paper_run, tmp_path):
    write_outcomes(tmp_path / "outcomes.csv", paper_run.grid, None)
    assert "swept, but not certified" in body(write_report(tmp_path))


def test_the_command_writes_a_study_again_and_keeps_its_failures(flat_run, hostile_run, tmp_path):
    folders = {"flat #1": flat_run, "other": hostile_run}
    runs = {name: load_run(shutil.copytree(run.path, tmp_path / name)) for name, run in folders.items()}
    first = write_study_report(tmp_path, runs, {"third": HOSTILE}).read_bytes()
    (tmp_path / "report.html").unlink()
    script = "import sys; from hijack_audit.cli import app; app(['report', '.'], standalone_mode=False)"
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], cwd=tmp_path, check=True
    )
    assert (tmp_path / "report.html").read_bytes() == first
    assert all((tmp_path / name / "report.html").exists() for name in runs)
    page = body(tmp_path / "report.html")
    assert 'href="./flat%20%231/report.html"' in page
    for part in (HOSTILE, "held-out gap", "3 certificates here add up to 60%"):
        assert part in words(page)


def test_a_study_in_which_everything_failed(tmp_path):
    write_study_report(tmp_path, {}, {"only": "No such model."})
    assert CliRunner().invoke(app, ["report", str(tmp_path)]).exit_code == 0
    assert "No such model." in body(tmp_path / "report.html")
    (tmp_path / "failures.json").write_text("[")
    assert "failures.json cannot be read" in CliRunner().invoke(app, ["report", str(tmp_path)]).output


@pytest.mark.parametrize(("name", "message"), [(".", "holds no run"), ("missing", "does not exist")])
def test_the_command_names_a_wrong_folder(tmp_path, name, message):
    result = CliRunner().invoke(app, ["report", str(tmp_path / name)])
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.output
