"""The run folder's loggers. On resuming, each forgets what came after the checkpoint."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.analysis.metrics_table import MetricsTable, read_metrics
from lit_rl.errors import notices
from lit_rl.files import keep_copy, replacing


class MetricsFile(Logger):
    """`metrics.csv`: one row for each env step at which anything was logged, in order.

    Lightning's CSV logger deletes an existing file, and writes a row for every call.
    """

    def __init__(self, folder: Path, resumed_at: int = 0) -> None:
        super().__init__()
        self.path, self.resumed_at = folder / "metrics.csv", resumed_at
        self.columns: list[str] = []
        self.row: dict[str, Any] = {}  # the last one, which may still gain values
        self.row_offset = self.end = 0

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, *args: object, **kwargs: object) -> None:
        """`config.yaml` holds them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self.columns:
            self._rewrite(["env_steps"], self.resumed_at or -1)
        values = {name: _text(value) for name, value in metrics.items() if name not in ("env_steps", "epoch")}
        if new := [name for name in values if name not in self.columns]:
            self._rewrite(new, int(self.row.get("env_steps", -1)))
        if not self.row or (step or 0) > int(self.row["env_steps"]):
            self.row, self.row_offset = {"env_steps": step or 0}, self.end
        self.row |= values
        with self.path.open("r+b") as file:
            file.seek(self.row_offset)
            file.write(self._lines([self.row]))
            self.end = file.truncate()

    @rank_zero_only
    def save(self) -> None:
        if self.columns:
            with self.path.open("r+b") as file:
                os.fsync(file.fileno())

    def _rewrite(self, columns: list[str], last_step: int) -> None:
        try:
            table = read_metrics(self.path)
        except ValueError, csv.Error:
            table = MetricsTable(["env_steps"], [], is_as_written=False)
        if not table.is_as_written:
            notices.warning(
                f"{self.path} has been edited. That version is kept as {keep_copy(self.path).name}."
            )
        rows = [row for row in table.rows if int(row["env_steps"]) <= last_step]
        self.columns = list(dict.fromkeys(["env_steps", *table.columns, *columns]))
        with replacing(self.path) as file:
            file.write(self._lines([dict(zip(self.columns, self.columns, strict=True)), *rows[:-1]]))
            self.row_offset = file.tell()
            file.write(self._lines(rows[-1:]))
            self.end = file.tell()
        self.row = rows[-1] if rows else {}

    def _lines(self, rows: Iterable[dict[str, Any]]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self.columns, lineterminator="\n", extrasaction="ignore").writerows(rows)
        return text.getvalue().encode()


def _text(value: SupportsFloat) -> str:
    return str(value) if isinstance(value, int) else f"{float(value):.8g}"


class TensorBoardEvents(TensorBoardLogger):
    def __init__(self, folder: Path, resumed_at: int = 0) -> None:
        super().__init__(folder, name="", version="", default_hp_metric=False, purge_step=resumed_at + 1)

    def log_hyperparams(self, *args: object, **kwargs: object) -> None:
        """`config.yaml` holds them."""

    @rank_zero_only
    def save(self) -> None:
        self.experiment.flush()
