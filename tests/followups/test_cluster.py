import ipaddress
import os
import signal
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

import hijack_audit as ha
from hijack_audit.cluster import shares
from hijack_audit.hosting import Hosts
from hijack_audit.store import Store
from tests.followups import world

needs_ray = pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")


def test_shares_are_even_and_keep_prompts_and_vote_groups_whole():
    requests = [ha.Request([n % 100]) for n in range(9000)]
    requests += [ha.Request([3], group="a"), ha.Request([97], group="a"), ha.Request([200], group="a")]
    divided = shares.divide(dict(enumerate(requests)), workers=3)
    assert sorted(index for share in divided for index in share) == list(range(len(requests)))
    assert len(divided) == 6 and all(1350 <= len(share) <= 1650 for share in divided)
    prompts = [{request.token_ids[0] for request in share.values()} for share in divided]
    assert sum(map(len, prompts)) == 101
    assert any({3, 97, 200} <= share for share in prompts)
    assert shares.divide({}, workers=3) == []


def assert_private():
    """Ray's processes touch loopback only, and the one that probes cloud metadata is not among them."""
    children = psutil.Process().children(recursive=True)
    sockets = [socket for child in children for socket in child.net_connections()]
    assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) >= 4
    for end in (end for socket in sockets for end in (socket.laddr, socket.raddr) if end):
        address = ipaddress.ip_address(end.ip)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
    assert not any("dashboard.py" in part for child in children for part in child.cmdline())


def kill_one_midway(engine, monkeypatch):
    """Make the workers report after every step, and kill one after the first report of the next call."""
    import ray

    def report_at_once(model, item):
        from hijack_audit.cluster import worker

        worker.REPORT_SECONDS = 0
        return os.getpid()

    while engine._loading:
        engine._admit(next(iter(engine._loading)))
    pids = [ray.get(worker.map.remote(report_at_once, [None]))[0] for worker in engine._ready]
    assert len(set(pids)) == 2
    stream, delivered = engine.stream, []

    def interrupted(requests, cap):
        sweep = all(request.patch for request in requests) and not delivered
        for finished in stream(requests, cap):
            if sweep and not delivered:
                os.kill(pids[0], signal.SIGKILL)
            delivered.extend(index for index, _ in finished if sweep)
            yield finished

    monkeypatch.setattr(engine, "stream", interrupted)
    return pids[0], delivered


@pytest.mark.slow
@needs_ray
def test_two_workers_give_the_outcomes_of_one_process_also_when_one_is_killed(cell, monkeypatch):
    alone = Path("cell/outcomes.csv").read_text()
    parts = "wrap.toml", "first.jsonl", cell.protocol
    hosts = Hosts(Store("two"), "local", workers=2, progress=False, limits={"max_rows": 2})
    with hosts, hosts.load(str(world.model_folder()), {"dtype": "fp32", "device": "cpu"}) as (model, runner):
        victim, delivered = kill_one_midway(model.workers, monkeypatch)
        assert_private()
        remote = ha.Cell(model, *parts, "two", runner=runner)
        remote.certify()
        assert Path("two/outcomes.csv").read_text() == alone
        assert sorted(delivered) == list(range(6 * 2 * 2))
        assert len(model.workers._ready) + len(model.workers._loading) == 2
        assert not psutil.pid_exists(victim) or psutil.Process(victim).status() == psutil.STATUS_ZOMBIE
        assert ha.followups.baselines(remote, copies=3) == ha.followups.baselines(cell, copies=3)
        with pytest.raises(ha.InputError, match=r"^A prompt of 1 tokens"):
            runner.run([ha.Request([1])], 10**6)


@pytest.mark.slow
@needs_ray
def test_a_study_on_ray_gives_the_certificate_of_one_process(folder):
    from tests.followups.test_study import PROTOCOL, write

    head = f'models = {{ name = "{world.model_folder()}", dtype = "fp32", device = "cpu" }}\n'
    study = write(f'{head}templates = "wrap.toml"\nproblems = "first.jsonl"\n{PROTOCOL}')
    assert not ha.run_study(study, "out", ray="local", workers=2, progress=False).failures
    for name in ("outcomes.csv", "certificate.json"):
        assert Path("out/digits--wrap", name).read_text() == Path("cell", name).read_text()
