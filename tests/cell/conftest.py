import pytest

from tests.cell.toy import toy_cell, toy_model


@pytest.fixture(scope="session")
def toy():
    """Shared: a test that edits or hooks a model loads its own."""
    return toy_model()


@pytest.fixture(scope="session")
def certified(toy, tmp_path_factory):
    """The folder of one unbroken run. Tests copy it before they change it."""
    out = tmp_path_factory.mktemp("certified") / "cell"
    toy_cell(toy, out).certify()
    return out
