"""Saves a run that has failed. The ranks agree through files, as a failed one is out of the collectives."""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from lit_rl.core.descriptions import is_stock
from lit_rl.engine.checkpoints.files import rank_file, read_checkpoint, remove_rank_files
from lit_rl.engine.distribution.ranks import Ranks
from lit_rl.errors import NotFiniteError, SetupError
from lit_rl.files import replace_text, replacing

SECONDS_TO_NOTICE = 20  # for a rank to come to its next collective, and find it broken
SECONDS_TO_WRITE = 300


class Rescue:
    """Each rank announces itself, breaks the collectives so that the others fail too, and writes its file.

    The first of them then writes the main file: all hold the same weights. A rank that does not turn up
    keeps its file from the last checkpoint.
    """

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.token = ranks.gather(f"rescued-{uuid.uuid4().hex[:8]}")[0]

    def save(self, trainer: Trainer, path: Path) -> Path:
        """Returns where the run went: to the file that the first rank to fail has chosen."""
        ranks, folder = self.ranks, path.parent
        notes = [folder / f".{self.token}-rank{rank}" for rank in range(ranks.size)]
        earlier = [note for note in notes if note.exists()]
        path = folder / earlier[0].read_text("utf-8") if earlier else path
        files = [rank_file(path, self.token, rank) for rank in range(ranks.size)]
        try:
            checkpoint = _dump(trainer)
            replace_text(notes[ranks.rank], path.name)
            ranks.abandon()
            with replacing(files[ranks.rank]) as file:
                torch.save(checkpoint.pop("rank_state"), file)
            if (
                earlier or not ranks.has_lost_contact
            ):  # or else a rank has died, and the launcher will not wait
                _wait(lambda: all(map(_either_exists, notes, files, strict=True)), SECONDS_TO_NOTICE)
            _wait(
                lambda: all(
                    file.exists() or not note.exists() for note, file in zip(notes, files, strict=True)
                )
            )
            writer = next(rank for rank, file in enumerate(files) if file.exists())
            if ranks.rank == writer:
                self._write_main(checkpoint, path, files)
            else:  # a launcher ends all ranks once one has left
                _wait(lambda: not notes[writer].exists())
        except BaseException:
            files[ranks.rank].unlink(missing_ok=True)
            raise
        finally:
            notes[ranks.rank].unlink(missing_ok=True)
        return path

    def _write_main(self, checkpoint: dict[str, Any], path: Path, files: list[Path]) -> None:
        for rank, file in enumerate(files):
            if not file.exists():
                with suppress(SetupError, KeyError, OSError):
                    os.link(rank_file(path, read_checkpoint(path)["rank_files"], rank), file)
        with replacing(path) as main:
            torch.save(checkpoint | {"rank_files": self.token}, main)
        remove_rank_files(path, keep=self.token)


def _dump(trainer: Trainer) -> dict[str, Any]:
    """Without the state of any callback that fails to give it."""
    dump, callbacks = trainer._checkpoint_connector.dump_checkpoint, trainer.callbacks  # type: ignore[attr-defined]
    try:
        return dump(weights_only=False)
    except NotFiniteError:
        raise
    except Exception:
        trainer.callbacks = list(filter(is_stock, callbacks))  # type: ignore[attr-defined]
        return dump(weights_only=False)
    finally:
        trainer.callbacks = callbacks  # type: ignore[attr-defined]


def _either_exists(first: Path, second: Path) -> bool:
    return first.exists() or second.exists()


def _wait(condition: Callable[[], bool], seconds: float = SECONDS_TO_WRITE) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
