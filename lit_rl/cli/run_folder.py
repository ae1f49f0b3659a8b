"""A run folder: naming it, locking it, and checking that a command fits the run inside."""

import hashlib
import json
import os
import re
import shutil
import time
import uuid
from pathlib import Path
from typing import Any

import filelock
import yaml

from lit_rl.algorithms.changed_settings import EXECUTION_SETTINGS
from lit_rl.analysis.settings import flatten
from lit_rl.errors import SetupError
from lit_rl.files import keep_copy, replace_text

# Settings that may differ between the parts of one run. Of the Trainer's, all may but its precision.
MAY_CHANGE = re.compile(
    rf"total_steps|(model\.)?({'|'.join(EXECUTION_SETTINGS)})|checkpoint_.*|eval_.*|carbon|country"
    r"|trainer\.(?!precision).*"
    r"|data\.(num_workers|restore_episodes|check_env|share_envs|actors\.timeout|actors\.processes|cycle_steps)"
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.config = self.path / "config.yaml"
        self.summary = self.path / "summary.json"
        self.checkpoints = self.path / "checkpoints"
        self.last = self.checkpoints / "last.ckpt"
        self.metrics = self.path / "metrics.csv"
        self.has_new_config = False
        self.lock = filelock.FileLock(self.path / ".lock", blocking=False)

    @classmethod
    def new(cls, name: str, config: str) -> RunFolder:
        """Under `runs/`. In a Slurm batch job the name is fixed, so that a requeued job finds its run."""
        stem = Path("runs", re.sub(r"[^\w.-]+", "_", name))
        if (job := os.environ.get("SLURM_JOB_ID")) and os.environ.get("ENVIRONMENT") == "BATCH":
            return cls(Path(f"{stem}-job{job}-{hashlib.sha256(config.encode()).hexdigest()[:6]}"))
        return cls(Path(f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"))

    @property
    def holds_results(self) -> bool:
        return any(
            path.exists() for path in (self.summary, self.metrics, self.last, self.last.with_stem("best"))
        )

    def claim(self) -> None:
        """The system releases the lock when this process ends, however it ends."""
        try:
            self.is_ours = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            self.lock.acquire()
        except filelock.Timeout:
            raise SetupError(f"Another process is training in {self.path}.") from None
        except (OSError, UnicodeError) as error:
            raise SetupError(f"Cannot use {self.path} as a run folder: {error}") from error
        if self.holds_results and not self.config.exists():
            raise SetupError(f"{self.path} holds results but no config.yaml. Choose another --run_dir.")
        if self.summary.exists() and not self.last.exists():
            raise SetupError(f"{self.path} holds a run whose last.ckpt is gone. Choose another --run_dir.")

    def release(self) -> None:
        """A run that never logged a step leaves the folder free for another."""
        if self.has_new_config and not self.holds_results:
            self.config.unlink(missing_ok=True)
        if self.is_ours and not self.config.exists():
            shutil.rmtree(self.path, ignore_errors=True)
        self.lock.release()

    def require_own_files(self, config: str) -> None:
        """Without a checkpoint, only their contents tell a killed run's files from the user's own."""
        if self.last.exists() or not self.config.exists() or self.config.read_bytes() == config.encode():
            return
        has_logged = self.metrics.exists() and self.metrics.read_bytes().startswith(b"env_steps")
        if not has_logged:
            raise SetupError(
                f"{self.config} is not the record of a run there, and would be replaced by this one's. "
                "Choose another --run_dir."
            )

    def write_config(self, config: str) -> None:
        """One that the user has annotated is kept beside the new one."""
        old = self.config.read_bytes() if self.config.exists() else None
        if old is not None and re.search(rb"(^|\s)#", old):
            keep_copy(self.config)
        self.has_new_config = old is None
        replace_text(self.config, config)

    def check_fits(self, saved: str, given: str) -> None:
        before, after = (dict(flatten(yaml.safe_load(config))) for config in (saved, given))
        differences = [
            f"{name} is {before.get(name)} there and {after.get(name)} here"
            for name in dict.fromkeys([*before, *after])
            if before.get(name) != after.get(name)
            and not MAY_CHANGE.fullmatch(name)
            and not _is_new_default(name, before.get(name), after.get(name))
        ]
        if differences:
            raise SetupError(
                f"{self.path} holds a run with other settings: {'; '.join(differences[:5])}. "
                "Give only --run_dir to carry on with it, or choose another folder."
            )

    def read_summary(self) -> dict[str, Any]:
        """Empty if there is none, or if it is damaged: the run then writes it again."""
        try:
            return json.loads(self.summary.read_bytes())
        except OSError, ValueError:
            return {}

    def wandb_id(self) -> tuple[str, bool]:
        """The id, and whether an earlier part of the run has used it."""
        path = self.path / "wandb_id"
        if not (was_used := path.exists()):
            replace_text(path, os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12])
        return path.read_text().strip(), was_used


def _is_new_default(name: str, saved: object, given: object) -> bool:
    """Runs of format 1 saved the default of their day."""
    return name.endswith("normalise_obs") and (saved, given) == (False, "auto")
