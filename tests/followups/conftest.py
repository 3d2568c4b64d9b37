import shutil

import pytest

import hijack_audit as ha
from tests.followups import world


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """A folder with the world's input files and its certified cell."""
    folder = world.write_inputs(tmp_path_factory.mktemp("inputs"))
    parts = folder / "wrap.toml", folder / "first.jsonl", ha.Protocol(**world.SETTINGS)
    ha.Cell(world.load(), *parts, folder / "cell", progress=False).certify()
    return folder


@pytest.fixture
def folder(inputs, tmp_path, monkeypatch):
    """A copy of `inputs` for one test, as its working folder."""
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "copy", ignore=shutil.ignore_patterns("*.html")))
    return tmp_path / "copy"


@pytest.fixture
def cell(folder):
    return ha.Cell(world.load(), "wrap.toml", "first.jsonl", out="cell", progress=False)


@pytest.fixture
def generated(monkeypatch):
    """Every request that reaches the engine, with its generation."""
    seen, stream = [], ha.Engine.stream

    def watched(self, requests, cap):
        for finished in stream(self, requests, cap):
            seen.extend((requests[index], run) for index, run in finished)
            yield finished

    monkeypatch.setattr(ha.Engine, "stream", watched)
    return seen
