"""The part of an algorithm that starts a run, or saves it and carries it on."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import LightningModule

from lit_rl.core import Clock, EnvSpec, Experience, Link, Resources, Seeds
from lit_rl.core.descriptions import revive
from lit_rl.core.spec import TeamSpec, spec_from_plain
from lit_rl.engine import Engine
from lit_rl.engine.checkpoints import FORMAT_VERSION, read_checkpoint
from lit_rl.engine.random_state import random_state, restore_random_state, seed_random_state
from lit_rl.errors import NotFiniteError, SetupError, notices


class Resumable(LightningModule):
    plays: ClassVar[type] = EnvSpec
    policy: Any
    engine: Engine
    resources: Resources

    def __init__(self) -> None:
        super().__init__()
        self.clock = Clock()
        self._saved: dict[str, Any] | None = None

    def build(self, spec: Any) -> None:
        raise NotImplementedError

    def begin_run(self, data: Experience, seeds: Seeds) -> None:
        """Builds the networks, unless an earlier `fit` or `load_from_checkpoint` has."""
        self.data, self.seeds = data, seeds
        self.clock = Clock()
        spec = data.open(self.resources, self.clock)
        if not isinstance(spec, self.plays):
            raise SetupError(
                "This env has several agents, so the model must be a Team of off-policy algorithms."
                if isinstance(spec, TeamSpec)
                else "A Team needs a PettingZoo env, but this one has a single agent."
            )
        if not hasattr(self, "policy"):
            try:
                self.build(spec)
            except TypeError as error:
                raise SetupError(f"A network cannot be built from its settings: {error}") from error
            self._require_weights()
        elif self.policy.spec != spec:
            raise SetupError("This module's networks were built for other observations or actions.")
        self._policy_description = self.policy.description()
        if self.resources.float_type == "float64":
            self.double()  # now, since Lightning would do it only after loading a checkpoint into float32

    def _require_weights(self) -> None:
        algorithms = [each for each in self.modules() if isinstance(each, Resumable)]  # a team's members too
        for algorithm in algorithms:
            for name in ("policy", "critics"):
                part = getattr(algorithm, name, None)
                if isinstance(part, torch.nn.Module) and not list(part.parameters()):
                    kind = type(getattr(part, "network", part)).__name__
                    raise SetupError(f"{kind} has no parameters to learn, so it cannot be the {name}.")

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
            "routines": self.engine.accelerator.routines.state_dict(),
        }
        checkpoint["rank_state"] = {
            "random": random_state(self.engine.device),
            "data": self.data.rank_state(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        run = checkpoint["lit_rl"]
        if run["algorithm"] != type(self).__name__:
            raise SetupError(f"The checkpoint holds {run['algorithm']}, not {type(self).__name__}.")
        saved, own = (
            {name: t.shape for name, t in s.items()} for s in (checkpoint["state_dict"], self.state_dict())
        )
        if different := sorted({name for name, _ in saved.items() ^ own.items()}):
            raise SetupError(f"The checkpoint's networks do not fit these settings: see {different[0]}.")
        self.clock.load_state_dict(run["clock"])
        self.seeds = replace(self.seeds, run=run["seed"])
        self.engine.accelerator.routines.load_state_dict(run["routines"])
        # A single file holds the state of rank 0 only, which would make all ranks its clones.
        has_own_state = "rank_files" in checkpoint or run["world_size"] == self.resources.world_size == 1
        self._saved = {
            "rank_state": checkpoint.get("rank_state") if has_own_state else None,
            "same_settings": checkpoint.get("hyper_parameters", {}) == dict(self.hparams),
        }

    def on_fit_start(self) -> None:
        self._configured_groups = [
            [dict(group) for group in each.param_groups] for each in self.trainer.optimizers
        ]

    def start_run(self, link: Link) -> None:
        saved, self._saved = self._saved, None
        if saved and not saved["same_settings"]:
            # Loading has put the checkpoint's learning rates in place of the ones now asked for.
            for optimizer, groups in zip(self.trainer.optimizers, self._configured_groups, strict=True):
                for group, configured in zip(optimizer.param_groups, groups, strict=True):
                    group.update(configured)
        self.engine.adopt(self.trainer.optimizers)
        self.trainer.should_stop = self.clock.finished
        rank_state = saved and saved["rank_state"]
        if saved and not rank_state and self.trainer.is_global_zero:
            notices.warning("The checkpoint has no rank state: episodes restart and any replay fills again.")
        seed_random_state(self.seeds.draw("torch", env_steps=self.clock.env_steps)[0])
        self.data.start(link, rank_state["data"] if rank_state else None)
        if rank_state:
            restore_random_state(rank_state["random"], self.engine.device)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, **settings: Any) -> Self:  # type: ignore[override]
        """The algorithm with its trained networks, ready for a new `fit`. `settings` replace saved ones."""
        checkpoint = read_checkpoint(Path(checkpoint_path))
        saved = checkpoint.get("hyper_parameters", {})
        kept = {name: value for name, value in saved.items() if name not in settings}
        module = cls(**revive(kept), **settings)
        module.build(spec_from_plain(checkpoint["lit_rl"]["spec"]))
        if checkpoint["lit_rl"]["float_type"] == "float64":
            module.double()
        module.load_state_dict(checkpoint["state_dict"])
        return module.to(torch.device(map_location or "cpu"))
