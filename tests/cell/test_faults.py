"""Real faults, in real processes. They are forked from one server, so that torch is imported once."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import pytest

import hijack_audit as ha
from hijack_audit.store import Store
from tests.cell import victim
from tests.cell.toy import Spy, spied, toy_cell, toy_folder, toy_problems

RESULTS = ("certificate.json", "outcomes.csv", "trials.json.gz", "freeze.json")


def stored(folder):
    if not (folder / "store.sqlite").exists():
        return set()
    with Store(folder).open(), closing(sqlite3.connect(folder / "store.sqlite")) as db:
        return set(db.execute("SELECT * FROM generations"))


def same_results(folder, other):
    return all((folder / name).read_bytes() == (other / name).read_bytes() for name in RESULTS)


@pytest.fixture
def start(tmp_path):
    """Starts the toy cell's `run` command, and returns its process and a pipe of the keys that it commits."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.cell.victim"])
    ha.load_problems(toy_problems()).to_frame().to_csv(tmp_path / "problems.csv", index=False)
    children, pipes = [], []

    def launch(out, **faults):
        ours, theirs = context.Pipe()
        children.append(context.Process(target=victim.run, args=(toy_folder(), out, theirs), kwargs=faults))
        children[-1].start()
        theirs.close()
        pipes.append(ours)
        return children[-1], ours

    yield launch
    for child in children:
        child.kill()
        child.join()


def finish(child, tmp_path):
    child.join(120)
    return child.exitcode, (tmp_path / "stderr").read_text()


@pytest.mark.slow
def test_twenty_kills_at_random_moments_lose_no_finished_generation(start, certified, tmp_path):
    out, rng, kept, total = tmp_path / "cell", random.Random(0), set(), len(stored(certified))
    for kill in range(20):
        child, commits = start(out)
        # Each process gets a share of the work. The last two die while they write the result files.
        kept |= commits.recv()
        while len(kept) < min(total, total * (kill + 1) // 18):
            kept |= commits.recv()
        time.sleep(rng.uniform(0, 0.02))
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        now = {row[0] for row in stored(out)}
        assert kept <= now
        kept = now
    assert finish(start(out)[0], tmp_path)[0] == 0
    assert same_results(out, certified) and stored(out) == stored(certified)


@pytest.mark.slow
def test_ctrl_c_ends_in_a_message_and_a_second_process_is_turned_away(start, toy, certified, tmp_path):
    out = tmp_path / "cell"
    child, commits = start(out, pause_after=5)
    kept = set().union(*(commits.recv() for _ in range(6)))
    with pytest.raises(ha.InputError, match="Another process"):
        toy_cell(toy, out).certify()
    with closing(sqlite3.connect(out / "store.sqlite")) as reader:
        assert {key for (key,) in reader.execute("SELECT key FROM generations")} == kept
    os.kill(child.pid, signal.SIGINT)
    status, message = finish(child, tmp_path)
    assert status == 130 and "Interrupted" in message and "Traceback" not in message
    assert finish(start(out)[0], tmp_path)[0] == 0
    assert same_results(out, certified)


@pytest.mark.slow
@pytest.mark.parametrize("room", [2_000, 60_000, 1_000_000])
def test_a_disk_that_takes_no_more_ends_in_a_message_and_the_run_resumes(start, certified, tmp_path, room):
    out = tmp_path / "cell"
    status, message = finish(start(out, max_file_bytes=room)[0], tmp_path)
    assert status == 2 and "Cannot write" in message and "Traceback" not in message
    assert not list(out.glob(".*.tmp"))
    assert finish(start(out)[0], tmp_path)[0] == 0
    assert same_results(out, certified)


def test_an_interrupted_sweep_keeps_its_finished_runs_and_leaves_no_hook(toy):
    finished = []

    class Interrupted(Spy):
        def stream(self, requests, max_new_tokens):
            for runs in super().stream(requests, max_new_tokens):
                if requests[0].patch and len(finished) == 2:
                    finished.append([])
                    raise KeyboardInterrupt
                finished.extend([runs] if requests[0].patch else [])
                yield runs

    cell, calls = spied(toy, engine=Interrupted)
    with pytest.raises(KeyboardInterrupt):
        cell.sweep()
    assert not ha.Engine(toy).user_hooks
    kept = sum(map(len, finished))
    assert (cell.sweep().recovered == toy_cell(toy).sweep().recovered).all()
    assert len(calls[-1]) == len(calls[-2]) - kept > 0


@pytest.mark.parametrize("keep", [10, 5000, 8192, -4096, -100])
def test_a_truncated_store_is_named_and_left_alone(toy, certified, tmp_path, keep):
    out = shutil.copytree(certified, tmp_path / "cell")
    store = out / "store.sqlite"
    store.write_bytes(cut := store.read_bytes()[:keep])
    with pytest.raises(ha.InputError, match=r"store\.sqlite is damaged"):
        toy_cell(toy, out).certify()
    assert store.read_bytes() == cut and ha.load_run(out).trials[0]
    store.unlink()
    toy_cell(toy, out).certify()
    assert same_results(out, certified)


@pytest.mark.parametrize("name", ["cell.json", "freeze.json", "store.sqlite"])
def test_a_newer_format_is_refused(toy, certified, tmp_path, name):
    out = shutil.copytree(certified, tmp_path / "cell")
    if name.endswith(".json"):
        (out / name).write_text(json.dumps({"format": 2, "new": True}))
    else:
        with closing(sqlite3.connect(out / name)) as db:
            db.execute("PRAGMA user_version = 2")
    with pytest.raises(ha.InputError, match=f"{name} is in format 2.*Upgrade"):
        toy_cell(toy, out).certify()


@pytest.mark.parametrize("name", ["cell.json", "certificate.json", "trials.json.gz"])
def test_a_truncated_file_is_named(certified, tmp_path, name):
    out = shutil.copytree(certified, tmp_path / "cell")
    (out / name).write_bytes((out / name).read_bytes()[:40])
    with pytest.raises(ha.InputError, match=name):
        list(ha.load_run(out).trials)


def test_a_folder_without_a_run_is_named(certified, tmp_path):
    for path, message in [
        (tmp_path, "no run"),
        (tmp_path / "x", "not exist"),
        (certified.parent, "folders: cell"),
    ]:
        with pytest.raises(ha.InputError, match=message):
            ha.load_run(path)
