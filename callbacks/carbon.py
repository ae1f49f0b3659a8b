"""Energy and emissions, from CodeCarbon's offline tracker."""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import psutil
import torch
from lightning.pytorch import Callback, Trainer

from lit_rl.algorithms import Algorithm
from lit_rl.core import Cycle, SavedState
from lit_rl.errors import SetupError, notices, suggestion

if TYPE_CHECKING:
    from codecarbon.output_methods.emissions_data import EmissionsData

SECONDS_BETWEEN_READINGS = 2
LONGEST_START = 30  # seconds; a meter that is stuck must not hold up the last checkpoint
RUNS_ON_GPU_VARIABLE = "LIT_RL_RUNS_ON_GPU"  # set by a sweep that puts several runs on one GPU


class CpuTime:
    """The CPU seconds that some processes and their children use, and those that the whole machine does."""

    def __init__(self, pids: list[int]) -> None:
        self.pids = pids
        self._before = self._read()

    def lap(self) -> tuple[float, float]:
        """Both, since the previous lap."""
        (own_before, all_before), self._before = self._before, self._read()
        own = max(0.0, self._before[0] - own_before)
        return own, max(own, self._before[1] - all_before)

    def _read(self) -> tuple[float, float]:
        seconds = {}
        for pid in self.pids:
            with suppress(psutil.Error):
                for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
                    with suppress(psutil.Error):
                        seconds[process.pid] = sum(process.cpu_times()[:4])  # ended children's too
        machine = psutil.cpu_times()
        return sum(seconds.values()), machine.user + machine.system + getattr(machine, "nice", 0.0)


class Meter:
    """Reads this machine's energy use in the background, and contacts nothing.

    A run is charged for CPU and memory by its share of the CPU time used between readings, so that runs
    side by side add up to the machine. It is charged for the GPUs that it can see if it uses one.
    """

    def __init__(self) -> None:
        self.kwh = 0.0
        self.method = "unavailable"
        self._tracker: Any = None
        self._created = time.perf_counter()
        self.cpu_time = CpuTime([os.getpid()])
        self._metered: tuple[float, float] | None = None
        # Finding the hardware can take seconds, which training need not wait for.
        self._starting = threading.Thread(target=self._start, daemon=True)

    def start(self) -> None:
        if self._starting.ident is None:
            self._starting.start()

    def stop(self) -> None:
        self.start()
        self._starting.join(LONGEST_START)
        if self._tracker is not None:
            self._tracker.stop()
            self._tracker = None

    def _start(self) -> None:
        from codecarbon import OfflineEmissionsTracker

        # Two lines come before `log_level` applies.
        logging.getLogger("codecarbon").setLevel(logging.CRITICAL)
        # All explicit, since CodeCarbon's config files and variables can turn on uploads and look-ups.
        tracker = OfflineEmissionsTracker(
            output_methods=[],
            output_handlers=[self],
            output_dir=".",
            live_output_file=None,
            emissions_endpoint=None,
            electricitymaps_api_token="",
            use_national_grid_eso_api=False,
            cloud_provider=None,
            region=None,
            country_iso_code="FRA",  # any will do: only the energy is read
            tracking_mode="machine",
            allow_multiple_runs=True,
            measure_power_secs=SECONDS_BETWEEN_READINGS,
            api_call_interval=1,
            log_level="critical",
        )
        tracker.start()
        self.method = "CodeCarbon: " + ", ".join(tracker._conf.get("hardware", []))
        self._tracker = tracker

    # CodeCarbon's output handler interface.
    def live_out(self, total: EmissionsData, delta: EmissionsData) -> None:
        if self._metered is None:  # the start-up, charged at the first reading's power
            kwh_per_watt = (time.perf_counter() - self._created - total.duration) / 3.6e6
            self._metered = (
                -kwh_per_watt * (total.cpu_power + total.ram_power),
                -kwh_per_watt * total.gpu_power,
            )
        host_before, gpu_before = self._metered
        host, gpu = self._metered = float(total.cpu_energy + total.ram_energy), float(total.gpu_energy)
        own, everyones = self.cpu_time.lap()
        gpu_share = torch.cuda.is_initialized() / int(os.environ.get(RUNS_ON_GPU_VARIABLE, 1))
        self.kwh += (host - host_before) * (own / everyones if everyones else 1.0)
        self.kwh += (gpu - gpu_before) * gpu_share

    out = live_out

    def exit(self) -> None:
        pass


class Carbon(Callback):
    """Logs the run's share of its machines' energy, one meter each, and the emissions that it implies.

    Both are estimates: memory is always modelled, and so is a CPU whose counters cannot be read.

    Args:
        country: The three-letter ISO code of the grid, such as FRA. By default, the world's average is used.
    """

    def __init__(self, country: str | None = None) -> None:
        from codecarbon.input import DataSource

        self.country = country and country.upper()
        if self.country is None:
            self.grams_per_kwh = DataSource().get_carbon_intensity_per_source_data()["world_average"]
        else:
            grids = DataSource().get_global_energy_mix_data()
            if "carbon_intensity" not in grids.get(self.country, {}):
                raise SetupError(
                    f"country must be a three-letter ISO code such as FRA, not {country!r}."
                    + suggestion(self.country, grids)
                )
            self.grams_per_kwh = grids[self.country]["carbon_intensity"]
        self.totals = self.earlier = {"energy_kwh": 0.0, "emissions_kg": 0.0}
        self.cpu_seconds = [0.0, 0.0]  # the run's and the machine's, on rank 0's node
        self.meter: Meter | None = None

    def on_fit_start(self, trainer: Trainer, algorithm: Algorithm) -> None:
        self.earlier = self.totals
        ranks = algorithm.engine.ranks.gather((socket.gethostname(), os.getpid()))
        pids = [pid for host, pid in ranks if host == socket.gethostname()]
        self.cpu_time = CpuTime(pids)
        self.meter = Meter() if trainer.local_rank == 0 else None
        if self.meter is not None:
            self.meter.cpu_time = CpuTime(pids)

    def on_train_batch_start(self, trainer: Trainer, algorithm: Algorithm, cycle: Cycle, index: int) -> None:
        # Not sooner: an actor forked while CodeCarbon awaits a subprocess would hold its pipe open for good.
        if self.meter is not None:
            self.meter.start()

    def on_train_batch_end(
        self, trainer: Trainer, algorithm: Algorithm, outputs: object, cycle: Cycle, index: int
    ) -> None:
        self._record(algorithm)

    def on_train_end(self, trainer: Trainer, algorithm: Algorithm) -> None:
        if self.meter is not None:
            self.meter.stop()
            if not self.meter.kwh:
                notices.warning("CodeCarbon gave no reading on this machine, so its energy is not counted.")
        self._record(algorithm)

    def on_exception(self, trainer: Trainer, algorithm: Algorithm, exception: BaseException) -> None:
        if self.meter is not None:
            self.meter.stop()

    def summary(self) -> SavedState:
        own, everyones = self._count_cpu_seconds()
        return self.totals | {
            "energy_is_estimate": True,
            "energy_share": own / everyones if everyones else 1.0,
            "energy_method": self.meter and self.meter.method,
            "emissions_grid": self.country or "world average",
            "emissions_grams_per_kwh": self.grams_per_kwh,
        }

    def state_dict(self) -> SavedState:
        return self.totals | {"cpu_seconds": self._count_cpu_seconds()}

    def load_state_dict(self, state: SavedState) -> None:
        self.totals = {name: state[name] for name in self.totals}
        self.cpu_seconds = state.get("cpu_seconds", self.cpu_seconds)

    def _count_cpu_seconds(self) -> list[float]:
        if self.meter is not None:
            self.cpu_seconds = [sum(pair) for pair in zip(self.cpu_seconds, self.cpu_time.lap(), strict=True)]
        return self.cpu_seconds

    def _record(self, algorithm: Algorithm) -> None:
        (kwh,) = algorithm.engine.ranks.total([self.meter.kwh if self.meter else 0.0])
        self.totals = {
            "energy_kwh": self.earlier["energy_kwh"] + kwh,
            "emissions_kg": self.earlier["emissions_kg"] + kwh * self.grams_per_kwh / 1000,
        }
        algorithm.record({f"carbon/{name}": value for name, value in self.totals.items()})
