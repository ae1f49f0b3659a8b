import gc
from contextlib import closing

import envpool
import pytest

from lit_rl.envs.workers.processes import Worker
from support.garbage import finalisers, left_as_garbage


class Collector:
    collects = staticmethod(gc.isenabled)

    def collect(self):
        """How many finalisers of its own garbage have run."""
        finalised = []
        cycle = [type("Mortal", (), {"__del__": lambda _: finalised.append(1)})()]
        cycle.append(cycle)
        del cycle
        gc.collect()
        return len(finalised)

    def close(self):
        pass


def ask(method):
    with closing(Worker("The worker", Collector, timeout=30)) as worker:
        worker.send(method)
        return worker.receive()


def test_a_worker_finalises_its_own_garbage_and_not_its_parents():
    with left_as_garbage():
        assert ask("collect") == 1
        assert finalisers() == []
    assert finalisers() == ["parent"]


def test_a_discarded_envpool_does_not_hang_a_worker():
    with left_as_garbage(lambda: envpool.make_gymnasium("Pong-v5")):
        assert ask("collect") == 1


@pytest.mark.parametrize("collects", [True, False])
def test_both_processes_collect_garbage_if_the_parent_did(collects):
    (gc.enable if collects else gc.disable)()
    try:
        assert ask("collects") == gc.isenabled() == collects
    finally:
        gc.enable()
