"""The part of an algorithm that starts a run, or saves it and carries it on."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import torch
from lightning.pytorch import LightningModule

from lit_rl.algorithms.changed_settings import apply_initial_values, changed_settings
from lit_rl.algorithms.fine_tuning import take_weights
from lit_rl.core import Clock, EnvSpec, Experience, Learner, Resources, Seeds
from lit_rl.core.descriptions import revive
from lit_rl.core.foreign_code import distrusting
from lit_rl.core.random_state import random_state, restore_random_state, seed_random_state
from lit_rl.core.spec import TeamSpec, spec_from_plain
from lit_rl.engine import Engine
from lit_rl.engine.checkpoints.files import find_checkpoint, read_checkpoint
from lit_rl.engine.checkpoints.migrations import FORMAT_VERSION
from lit_rl.engine.rates import Rates
from lit_rl.errors import NotFiniteError, SetupError, notices
from lit_rl.networks.lazy import is_lazy


class Resumable(LightningModule):
    """`keeps_own_seed` has a run that starts from a checkpoint draw from its own seed, if that is another."""

    plays: ClassVar[type] = EnvSpec
    policy: Any
    engine: Engine
    resources: Resources
    keeps_own_seed = False
    is_in_cycle = False

    def __init__(self) -> None:
        super().__init__()
        self.clock = Clock()
        self.recorded: dict[str, float] = {}
        self._saved: dict[str, Any] | None = None
        self._loaded_from: dict[str, Any] | None = None
        self._first_weights: tuple[dict[str, torch.Tensor], str] | None = None

    def init_from(self, run_or_checkpoint: str | Path) -> Self:
        """Has the next `fit` start from that run's weights and normalisers, and nothing else of it."""
        checkpoint = find_checkpoint(run_or_checkpoint)
        self._loaded_from = checkpoint["lit_rl"]
        self._first_weights = checkpoint["state_dict"], str(run_or_checkpoint)
        return self

    def build(self, spec: Any) -> None:
        raise NotImplementedError

    def spec_for_networks(self, spec: EnvSpec | TeamSpec) -> EnvSpec | TeamSpec:
        return spec

    def build_for(self, spec: EnvSpec | TeamSpec) -> None:
        """Builds the networks for an env, and refuses those that could not be trained."""
        if not isinstance(spec, self.plays):
            raise SetupError(
                "This env has several agents, so the model must be a Team."
                if isinstance(spec, TeamSpec)
                else "A Team needs a PettingZoo env, but this one has a single agent."
            )
        try:
            self.build(self.spec_for_networks(spec))
        except (TypeError, MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search("allocate|overflow", str(error)):
                raise
            raise SetupError(f"A network cannot be built from its settings: {error}") from error
        for name in ("policy", "critic", "critics"):
            part = getattr(self, name, None)
            if isinstance(part, torch.nn.Module) and not list(part.parameters()):
                kind = type(getattr(part, "network", part)).__name__
                raise SetupError(f"{kind} has no parameters to learn, so it cannot be the {name}.")
        if is_lazy(self):
            raise SetupError(
                "A lazy layer has no shape yet. Call its network once in `build`, or leave it out."
            )

    def begin_run(self, data: Experience, seeds: Seeds) -> None:
        """Builds the networks, unless an earlier `fit` or `load_from_checkpoint` has."""
        self.data, self.seeds = data, seeds
        self.clock, self.recorded = Clock(), {}
        if self._loaded_from is not None:
            data.take_up(self._loaded_from)
        spec = data.open(cast(Learner, self), self.resources, seeds)
        self._has_built = not hasattr(self, "policy")
        if self._has_built:
            self.build_for(spec)
        elif not self._fits(spec):
            raise SetupError("This module's networks were built for other observations or actions.")
        self._ready_networks()
        if self._first_weights is not None:
            take_weights(self, *self._first_weights)
            self._first_weights = None

    def _fits(self, spec: EnvSpec | TeamSpec) -> bool:
        own, given = self.policy.spec.groups, spec.groups
        return own.keys() == given.keys() and all(
            own[group].fits(given[group]) and own[group].mask == given[group].mask for group in own
        )

    def _ready_networks(self) -> None:
        self._policy_description = self.policy.description()
        if self.resources.float_type == "float64":
            self.double()  # now, since Lightning would do it only after loading a checkpoint into float32

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name, tensor in checkpoint["state_dict"].items():
            if not tensor.isfinite().all():
                raise NotFiniteError(
                    f"{name} held a NaN or an infinity by env step {self.clock.env_steps:,}."
                )
        checkpoint["lit_rl"] = {
            "format": FORMAT_VERSION,
            "algorithm": type(self).__name__,
            "spec": self.policy.spec.to_plain(),
            "policy": self._policy_description,
            "env": self.data.describe_env(),
            "float_type": self.resources.float_type,
            "clock": self.clock.state_dict(),
            "seed": self.seeds.run,
            "world_size": self.resources.world_size,
            "routines": self.engine.compiler.routines.state_dict(),
            "rates": self.engine.rates.state_dict(self.recorded),
        }
        checkpoint["rank_state"] = {
            "random": random_state(self.engine.device),
            "data": self.data.rank_state(with_envs=not self.is_in_cycle),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        run = checkpoint["lit_rl"]
        if run["algorithm"] != type(self).__name__:
            raise SetupError(f"The checkpoint holds {run['algorithm']}, not {type(self).__name__}.")
        is_reseeded = self.keeps_own_seed and self.seeds.run != run["seed"]
        if not is_reseeded:
            self.seeds = replace(self.seeds, run=run["seed"])
        spec, is_same_task = self.data.spec, self.data.take_up(run, self.seeds)
        if self.data.spec != spec and self._has_built:
            self.build_for(self.data.spec)
            self._ready_networks()
        saved, own = (
            {name: t.shape for name, t in s.items()} for s in (checkpoint["state_dict"], self.state_dict())
        )
        if different := sorted({name for name, _ in saved.items() ^ own.items()}):
            raise SetupError(f"The checkpoint's networks do not fit these settings: see {different[0]}.")
        if changed := changed_settings(
            type(self), checkpoint.get("hyper_parameters", {}), dict(self.hparams)
        ):
            with distrusting(self.trainer.ckpt_path):
                apply_initial_values(self, checkpoint, changed)
        self.clock.load_state_dict(run["clock"])
        self.engine.compiler.routines.load_state_dict(run["routines"])
        # A single file holds the state of rank 0 only, which would make all ranks its clones.
        has_own_state = "rank_files" in checkpoint or run["world_size"] == self.resources.world_size == 1
        rank_state, notice = checkpoint.get("rank_state") if has_own_state else None, None
        if not rank_state:
            notice = "The checkpoint has no rank state: episodes restart and any replay fills again."
        elif not is_same_task:
            notice = "The checkpoint is of another env: episodes restart and any replay fills again."
            rank_state = None
        elif is_reseeded:
            rank_state = {"random": None, "data": rank_state["data"] | {"is_reseeded": True}}
        self._saved = {
            "checkpoint": checkpoint,
            "changed": changed,
            "rank_state": rank_state,
            "notice": notice,
        }

    def adopt_rates(self, rates: Rates) -> None:
        self.engine.rates = rates
        if self._saved is not None:
            rates.take_up(self._saved.pop("checkpoint"), has_same_settings=not self._saved["changed"])

    def start_run(self) -> None:
        saved, self._saved = self._saved or {}, None
        self.engine.start()
        self.trainer.should_stop |= self.clock.finished
        if saved.get("notice") and self.trainer.is_global_zero:
            notices.warning(saved["notice"])
        rank_state = saved.get("rank_state") or {"random": None, "data": None}
        seed_random_state(self.seeds.draw("torch", env_steps=self.clock.env_steps)[0])
        self.data.start(rank_state["data"])
        if rank_state["random"] is not None:
            restore_random_state(rank_state["random"], self.engine.device)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, **settings: Any) -> Self:  # type: ignore[override]
        """The algorithm with its trained networks, ready for a new `fit`. `settings` replace saved ones."""
        checkpoint = read_checkpoint(Path(checkpoint_path))
        saved = checkpoint.get("hyper_parameters", {})
        kept = {name: value for name, value in saved.items() if name not in settings}
        with distrusting(checkpoint_path):
            module = cls(**revive(kept), **settings)
        module.build_for(spec_from_plain(checkpoint["lit_rl"]["spec"]))
        module._loaded_from = checkpoint["lit_rl"]
        if checkpoint["lit_rl"]["float_type"] == "float64":
            module.double()
        module.load_state_dict(checkpoint["state_dict"])
        return module.to(torch.device(map_location or "cpu"))
