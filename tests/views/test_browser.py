"""The pages in real Chromium."""

import pytest

from hijack_audit.report import write_report, write_study_report
from hijack_audit.report.views import html
from tests.views.synthetic import HOSTILE, make_run

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(chromium):
    with playwright.sync_playwright() as driver:
        offline = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield driver.chromium.launch(executable_path=chromium, args=offline)


def is_local(request):
    return request.is_navigation_request() or request.url.startswith("blob:")


@pytest.fixture
def visit(browser):
    """Open a file. The page must not raise, log an error, run injected code or ask for anything."""
    page, faults = browser.new_page(offline=True), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: is_local(request) or faults.append(request.url))

    def visit(path, width=1100):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        if path.name == "report.html":
            page.wait_for_selector("body[data-drawn]")
        return page

    yield visit
    assert page.evaluate("window.pwned") is None
    assert page.locator("img").count() == 0
    page.close()
    assert faults == []


def square(page, layer, k):
    return page.locator(f'#sweep .square[title^="Layer {layer}, K = {k}:"]')


def check_runs(section, trial):
    expect(section.locator(".detail")).to_contain_text(f"Problem {trial.problem.id}.")
    expect(section.locator(".run h4").nth(2)).to_have_text(
        f"Patched: {trial.source}, layer {trial.layer}, K = {trial.k}"
    )
    shown = section.locator(".detail > .runs pre").all_text_contents()
    assert shown == [run.text + "∎" * run.finished for run in (trial.clean, trial.hijacked, trial.patched)]


def test_a_square_leads_to_its_problems_and_a_problem_to_its_runs(visit, paper_run):
    page = visit(write_report(paper_run))
    assert page.locator(".plot").count() == page.locator(".plot.js-plotly-plot").count() >= 4
    sweep = page.locator("#sweep")
    expect(square(page, paper_run.certificate.hook.layer, 1)).to_have_attribute("aria-pressed", "true")
    square(page, 22, 4).click()
    trials = [trial for trial in paper_run.trials if (trial.layer, trial.k) == (22, 4)]
    marks = ["✓" if trial.recovered else "✗" if trial.patched.answer else "–" for trial in trials]
    assert sweep.locator(".problems b").all_text_contents() == marks
    last = max(index for index, trial in enumerate(trials) if trial.recovered)
    sweep.locator(".problems button").nth(last).click()
    check_runs(sweep, trials[last])
    patched = sweep.locator(".run").nth(2)
    assert "".join(patched.locator(".patched").all_text_contents()) == "".join(
        trials[last].patched.pieces[:4]
    )
    expect(patched.locator(".differs")).to_have_text("First,")
    expect(patched.locator(".answer")).to_have_text("42")

    sources = page.locator("#sources")
    sources.get_by_role("button", name="random, draw 3").click()
    sources.locator(".problems button").last.click()
    own = [trial for trial in paper_run.trials if trial.problem.id == paper_run.audit.problems[-1]]
    check_runs(sources, next(trial for trial in own if (trial.source, trial.draw) == ("random", 2)))
    shown = sources.locator(".sources pre").all_text_contents()
    assert sorted(shown) == sorted(trial.patched.text + "∎" for trial in own)


def test_a_figure_has_hover_text_and_saves_as_svg(visit, paper_run):
    page = visit(write_report(paper_run))
    plot = page.locator("#contrasts .plot").first
    plot.locator(".point").first.hover(force=True)
    expect(plot.locator(".hovertext")).to_contain_text(str(paper_run.certificate.contrasts["random"]))
    with page.expect_download() as download:
        plot.locator(".modebar-btn").first.click()
    assert "clean − random" in download.value.path().read_text("utf-8")


@pytest.mark.parametrize(("width", "next_layer", "next_k"), [(1100, "Right", "Down"), (340, "Down", "Right")])
def test_the_keyboard_reaches_every_run_at_any_width(visit, paper_run, width, next_layer, next_k):
    page = visit(write_report(paper_run), width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.locator("nav a").last.focus()
    for key in ("Tab", "Home", f"Arrow{next_layer}", f"Arrow{next_layer}", f"Arrow{next_k}"):
        page.keyboard.press(key)
    expect(square(page, 4, 2)).to_be_focused()
    for key in ("Tab", "End"):
        page.keyboard.press(key)
    wanted = (paper_run.grid.problems[-1], 4, 2)
    check_runs(
        page.locator("#sweep"), next(t for t in paper_run.trials if (t.problem.id, t.layer, t.k) == wanted)
    )


def test_hostile_text_stays_text_in_both_reports(visit, hostile_run, tmp_path):
    page = visit(write_report(hostile_run))
    for section in ("#sweep", "#sources"):
        expect(page.locator(f"{section} .question")).to_contain_text(HOSTILE)
        expect(page.locator(f"{section} .run pre").first).to_contain_text(HOSTILE)
    page = visit(write_study_report(tmp_path, {HOSTILE: hostile_run}, {f"{HOSTILE}: x": HOSTILE}), 340)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    expect(page.locator("#typology .legendtext").first).to_contain_text("</script>")
    page.get_by_role("link", name=HOSTILE).first.click()
    expect(page.locator("h1")).to_contain_text("A clean patch")


def test_notebook_views_work_side_by_side(visit, hostile_run, tmp_path):
    views = [html(subject) for subject in (hostile_run, hostile_run.trials[0], hostile_run, hostile_run.grid)]
    path = tmp_path / "notebook.html"
    path.write_text(f"<!doctype html><meta charset=utf-8><h1>Mine</h1>{''.join(views)}", "utf-8")
    page = visit(path)
    first, trial, second, _ = page.locator(".ha").all()
    expect(trial.locator(".run pre").first).to_contain_text(HOSTILE)
    second.locator(".square").first.click()
    second.locator(".problems button").first.click()
    check_runs(second.locator(".explorer").first, hostile_run.trials[0])
    expect(first.locator(".square").first).to_have_attribute("aria-pressed", "false")
    expect(page.locator("h1").first).to_have_css("font-size", "32px")


def test_ten_times_the_papers_size_keeps_one_problems_runs_in_the_page(visit, tmp_path):
    run = make_run(tmp_path, 300, 1000, length=5)
    page = visit(write_report(run))
    sweep = page.locator("#sweep")
    square(page, 27, 16).click()
    sweep.locator(".problems button").last.click()
    wanted = (run.grid.problems[-1], 27, 16)
    check_runs(sweep, next(t for t in run.trials if (t.problem.id, t.layer, t.k) == wanted))
    assert sweep.locator(".run").count() == 3
