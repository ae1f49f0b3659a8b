import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from lit_rl.callbacks.carbon import RUNS_ON_GPU_VARIABLE, CpuTime, Meter


def reading(cpu, ram, gpu):
    powers = {"cpu_power": 0, "ram_power": 0, "gpu_power": 0}
    return SimpleNamespace(cpu_energy=cpu, ram_energy=ram, gpu_energy=gpu, duration=0, **powers)


@pytest.mark.parametrize(("uses_gpu", "gpu_kwh"), [(False, 0), (True, 10)])
def test_a_run_is_charged_its_share_of_each_reading(uses_gpu, gpu_kwh, monkeypatch):
    monkeypatch.setattr(Meter, "_start", lambda self: None)
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: uses_gpu)
    monkeypatch.setenv(RUNS_ON_GPU_VARIABLE, "2")
    meter = Meter()
    meter.cpu_time = mock.Mock(
        lap=mock.Mock(side_effect=[(1, 4), (2, 2)])
    )  # one of four runs, and then alone
    meter.live_out(reading(cpu=6, ram=2, gpu=10), None)
    meter.live_out(reading(cpu=8, ram=3, gpu=20), None)
    assert meter.kwh == 8 / 4 + 3 + gpu_kwh


def test_cpu_time_counts_a_runs_children_and_not_its_neighbours():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as idle:
        ours, neighbours = CpuTime([os.getpid()]), CpuTime([idle.pid])
        subprocess.run(
            [sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"], check=True
        )
        (own, _), (neighbours_own, machines) = ours.lap(), neighbours.lap()
    assert neighbours_own < 0.1 < min(own, machines)
