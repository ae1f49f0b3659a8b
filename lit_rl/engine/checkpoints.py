"""The checkpoint format: one main file, and beside it one file a rank for random state, envs and replay."""

import shutil
import uuid
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_rl.engine.files import replacing
from lit_rl.engine.ranks import Ranks
from lit_rl.errors import RunError, SetupError, notices

FORMAT_VERSION = 1


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The main file, on the CPU. Only tensors and primitives are unpickled."""
    if not path.is_file():
        raise SetupError(f"There is no checkpoint at {path}.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise SetupError(f"{path} is cut short, or is not a lit_rl checkpoint.") from error
    run = checkpoint.get("lit_rl") if isinstance(checkpoint, dict) else None
    if not (isinstance(run, dict) and isinstance(run.get("format"), int)):
        raise SetupError(f"{path} is not a lit_rl checkpoint.")
    if (version := run["format"]) > FORMAT_VERSION:
        raise SetupError(
            f"{path} has format {version}, and this lit_rl reads up to {FORMAT_VERSION}. Upgrade it."
        )
    if not ("state_dict" in checkpoint and run.keys() >= {"spec", "policy", "env", "clock", "seed"}):
        raise SetupError(f"{path} is not a whole lit_rl checkpoint.")
    return checkpoint


class RankedCheckpointIO(TorchCheckpointIO):
    """Saves all ranks' files under new names, then swaps in the main file that names them.

    So a crash at any moment leaves one whole set. `storage_options={"rank_state": False}` saves the main file
    alone. A remote path gets Lightning's single file, which holds the state of rank 0 only.
    """

    needs_every_rank = True

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self.ranks = ranks

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            if self.ranks.rank == 0:
                super().save_checkpoint(checkpoint, path)
            return
        path, checkpoint = Path(path), dict(checkpoint)
        rank_state = checkpoint.pop("rank_state")
        token = self.ranks.gather(f"{checkpoint['lit_rl']['clock']['env_steps']}-{uuid.uuid4().hex[:8]}")[0]
        own_file = _rank_file(path, token, self.ranks.rank)
        try:
            if "optimizer_states" in checkpoint and (storage_options or {}).get("rank_state", True):
                checkpoint["rank_files"] = token
                self._write(rank_state, own_file, path)
            self._write(checkpoint if self.ranks.rank == 0 else None, path, path)
        except _WriteError:
            own_file.unlink(missing_ok=True)
            raise
        if self.ranks.rank == 0:
            for file in _rank_folder(path).glob("*"):
                if not file.name.startswith(token):
                    file.unlink(missing_ok=True)

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        if "://" in str(path):
            return super().load_checkpoint(path, weights_only=True)
        path = Path(path)
        checkpoint = read_checkpoint(path)
        if "rank_files" in checkpoint:
            if (saved := checkpoint["lit_rl"]["world_size"]) != self.ranks.size:
                raise SetupError(
                    f"{path} was written by {saved} rank(s), each with its own envs and replay, and this "
                    f"run has {self.ranks.size}. Resume it on {saved}, or start a new run from its best.ckpt."
                )
            own_file = _rank_file(path, checkpoint["rank_files"], self.ranks.rank)
            if self.ranks.all(own_file.is_file()):
                # Mapped, not read: the replay is copied from the file straight into its own memory.
                checkpoint["rank_state"] = torch.load(own_file, "cpu", weights_only=True, mmap=True)
            elif self.ranks.rank == 0:
                notices.warning(f"{own_file.parent} is missing or incomplete.")
        return checkpoint

    def remove_checkpoint(self, path: Any) -> None:
        super().remove_checkpoint(path)
        shutil.rmtree(_rank_folder(Path(path)), ignore_errors=True)

    def _write(self, contents: dict[str, Any] | None, file_path: Path, checkpoint_path: Path) -> None:
        """Writes on the ranks that have contents, and fails on all ranks if it fails on any."""
        problem = None
        try:
            if contents is not None:
                with replacing(file_path) as file:
                    torch.save(contents, file)
        except (OSError, RuntimeError) as error:
            # torch's zip writer hides the OSError behind an error of its own.
            problem = str(error.__context__ if isinstance(error.__context__, OSError) else error)
        if problems := [problem for problem in self.ranks.gather(problem) if problem]:
            kept = "The previous checkpoint is still whole." if checkpoint_path.exists() else ""
            raise _WriteError(f"Could not save {checkpoint_path}: {problems[0]}. {kept}".strip())


class _WriteError(RunError):
    """Every rank knows that the main file was not replaced."""


def _rank_folder(path: Path) -> Path:
    return path.with_suffix(".ranks")


def _rank_file(path: Path, token: str, rank: int) -> Path:
    return _rank_folder(path) / f"{token}-rank{rank}.pt"
