"""`lit_rl.fit`: the `fit` command as a function."""

import json
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback

from lit_rl.cli.fit import train
from lit_rl.engine.random_state import random_state, restore_random_state
from lit_rl.errors import RunError

Config = str | Path | Mapping[str, Any]
VARIABLES_SET = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS", "WANDB_RUN_ID")


def fit(
    config: Config | Sequence[Config] = (),
    settings: Mapping[str, Any] | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    **flags: Any,
) -> dict[str, Any]:
    """Trains in this process as `lit-rl fit` does, and returns the run's summary, with its `run_dir`.

    Args:
        config: A recipe, a file or a mapping, or several, of which later ones override earlier ones.
        settings: Overrides by the names of their flags, such as `{"model.learning_rate": 1e-3}`.
        callbacks: Added after evaluation, so that they can read it. `config.yaml` does not record them.
        flags: More overrides, such as `total_steps=1e5` or `run_dir="runs/first"`.

    Raises:
        SetupError: A setting, env or file cannot be used.
        RunError: Training could not go on.
    """
    arguments = []
    for each in [config] if isinstance(config, str | Path | Mapping) else config:
        arguments += _as_flags(each) if isinstance(each, Mapping) else [f"--config={each}"]
    arguments += _as_flags({**(settings or {}), **flags})
    with _callers_state_kept():
        outcome = train(arguments, callbacks, one_process=True)
    if outcome.stopped_by is not None:
        signal.raise_signal(outcome.stopped_by)  # the run is saved, so the caller's handler has its turn
        raise RunError(f"{outcome.stopped_by.name} stopped the run in {outcome.folder.path}.")
    summary = json.loads(outcome.folder.summary.read_text())
    return {"eval_return": None, **summary, "run_dir": str(outcome.folder.path)}


def _as_flags(settings: Mapping[str, Any]) -> list[str]:
    plain = json.loads(json.dumps(dict(settings), default=_as_plain))
    return [
        f"--{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in plain.items()
    ]


def _as_plain(value: Any) -> Any:
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise TypeError(f"{value!r} cannot be saved in a config. Give its class_path and init_args instead.")


@contextmanager
def _callers_state_kept() -> Iterator[None]:
    """Left seeded by each run, the caller's random search would draw the same settings every time."""
    cpu = torch.device("cpu")
    generators, threads = random_state(cpu), torch.get_num_threads()
    variables = {name: os.environ[name] for name in VARIABLES_SET if name in os.environ}
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning's answer to a second Ctrl-C
            raise stop.__context__ from None
        raise
    finally:
        restore_random_state(generators, cpu)
        torch.set_num_threads(threads)
        for name in VARIABLES_SET:
            os.environ.pop(name, None)
        os.environ.update(variables)
