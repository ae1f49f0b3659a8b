"""Energy and emissions, from CodeCarbon's offline tracker."""

import logging
import threading
import time
from typing import Any

from lightning.pytorch import Callback, Trainer

from lit_rl.errors import SetupError, notices, suggestion

SECONDS_BETWEEN_READINGS = 2


class Meter:
    """Reads this whole machine's energy use in the background, and contacts nothing."""

    def __init__(self) -> None:
        self.kwh = 0.0
        self.method = "unavailable"
        self._tracker: Any = None
        self._created = time.perf_counter()
        self._unmetered_kwh: float | None = None
        # Finding the hardware takes about two seconds, which training need not wait for.
        self._starting = threading.Thread(target=self._start, daemon=True)
        self._starting.start()

    def stop(self) -> None:
        self._starting.join()
        if self._tracker is not None:
            self._tracker.stop()
            self._tracker = None

    def _start(self) -> None:
        from codecarbon import OfflineEmissionsTracker

        logging.getLogger("codecarbon").setLevel(
            logging.CRITICAL
        )  # two lines come before `log_level` applies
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
    def live_out(self, total: Any, delta: Any) -> None:
        if self._unmetered_kwh is None:  # the start-up, charged at the first reading's power
            seconds = time.perf_counter() - self._created - total.duration
            self._unmetered_kwh = (total.cpu_power + total.gpu_power + total.ram_power) * seconds / 3.6e6
        self.kwh = float(total.energy_consumed + self._unmetered_kwh)

    out = live_out

    def exit(self) -> None:
        pass


class Carbon(Callback):
    """Logs the energy of all the run's machines, one meter each, and the emissions that it implies.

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
        self.meter: Meter | None = None

    def on_fit_start(self, trainer: Trainer, algorithm: Any) -> None:
        self.earlier = self.totals
        self.meter = Meter() if trainer.local_rank == 0 else None

    def on_train_batch_end(
        self, trainer: Trainer, algorithm: Any, outputs: Any, cycle: Any, index: int
    ) -> None:
        self._record(algorithm)

    def on_train_end(self, trainer: Trainer, algorithm: Any) -> None:
        if self.meter is not None:
            self.meter.stop()
            if not self.meter.kwh:
                notices.warning("CodeCarbon gave no reading on this machine, so its energy is not counted.")
        self._record(algorithm)

    def on_exception(self, trainer: Trainer, algorithm: Any, exception: BaseException) -> None:
        if self.meter is not None:
            self.meter.stop()

    def summary(self) -> dict[str, Any]:
        return self.totals | {
            "energy_is_estimate": True,
            "energy_method": self.meter and self.meter.method,
            "emissions_grid": self.country or "world average",
            "emissions_grams_per_kwh": self.grams_per_kwh,
        }

    def state_dict(self) -> dict[str, Any]:
        return self.totals

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.totals = state

    def _record(self, algorithm: Any) -> None:
        (kwh,) = algorithm.engine.ranks.total([self.meter.kwh if self.meter else 0.0])
        self.totals = {
            "energy_kwh": self.earlier["energy_kwh"] + kwh,
            "emissions_kg": self.earlier["emissions_kg"] + kwh * self.grams_per_kwh / 1000,
        }
        algorithm.record({f"carbon/{name}": value for name, value in self.totals.items()})
