import shutil

import pytest

from tests.views.synthetic import HOSTILE, add_followups, make_run


@pytest.fixture(scope="session")
def paper_run(tmp_path_factory):
    return add_followups(make_run(tmp_path_factory.mktemp("paper")))


@pytest.fixture(scope="session")
def hostile_run(tmp_path_factory):
    return add_followups(make_run(tmp_path_factory.mktemp("hostile"), 6, 6, extra=HOSTILE))


@pytest.fixture(scope="session")
def flat_run(tmp_path_factory):
    """Nothing recovers, so there is no audit."""
    return make_run(tmp_path_factory.mktemp("flat"), 6, height=0)


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    return path or pytest.skip("needs chromium on PATH")
