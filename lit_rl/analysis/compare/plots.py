"""A comparison's figures, as SVG to go inside a page."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from lit_rl.analysis.compare.curves import mean_curve
from lit_rl.analysis.compare.groups import Group
from lit_rl.analysis.compare.runs import ENERGY, EVALUATION, SECONDS, STEPS, TRAINING
from lit_rl.analysis.text import printable

# Okabe and Ito's colours, which survive colour blindness, and then two more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#882255", "#999933")
RETURNS = {EVALUATION: "Evaluation return", TRAINING: "Training return"}
# An axis takes the first unit of which it spans at least two.
UNITS = {
    STEPS: [("Env steps", 1.0)],
    SECONDS: [("Wall time (hours)", 3600.0), ("Wall time (minutes)", 60.0), ("Wall time (seconds)", 1.0)],
    ENERGY: [("Estimated energy (kWh)", 1.0), ("Estimated energy (Wh)", 1e-3)],
}
STYLE = {
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "lit_rl",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#99a1ab",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff2",
    "xtick.color": "#57606a",
    "ytick.color": "#57606a",
}
WIDTH = 11.5
LONGEST_LABEL = 36


def curves_svg(groups: list[Group]) -> str:
    """Each kind of return against steps, time and energy. The page's legend names the colours."""
    shown = [column for column in RETURNS if any(group.mean_last(column) is not None for group in groups)]
    with _styled():
        height = 3.1 * len(shown)
        figure = Figure(figsize=(WIDTH, height))
        # Fixed margins: a layout engine would double the time that a report takes.
        margins = {"left": 0.07, "right": 0.98, "top": 1 - 0.1 / height, "bottom": 0.5 / height}
        grid = figure.subplots(
            len(shown), 3, sharey="row", squeeze=False, gridspec_kw=margins | {"wspace": 0.1, "hspace": 0.27}
        )
        for row, column in zip(grid, shown, strict=True):
            row[0].set_ylabel(RETURNS[column])
            for axes, against in zip(row, UNITS, strict=True):
                _draw_curves(axes, groups, column, against)
        return _svg(figure)


def scores_svg(groups: list[Group]) -> str:
    """Each group's IQM and interval, over a dot for each seed."""
    with _styled():
        figure = Figure(figsize=(WIDTH, 0.65 + 0.36 * len(groups)), layout="constrained")
        axes = figure.subplots()
        for row, (group, colour) in enumerate(zip(groups, COLOURS, strict=False)):
            if group.iqm.low is not None:
                axes.barh(row, group.iqm.high - group.iqm.low, 0.55, group.iqm.low, color=colour, alpha=0.25)
            axes.plot(group.scores, [row] * len(group.scores), "o", color=colour, markersize=4, alpha=0.8)
            axes.vlines(group.iqm.value, row - 0.36, row + 0.36, color=colour, linewidth=2.5)
        axes.set_yticks(range(len(groups)), [_label(group.name) for group in groups])
        axes.use_sticky_edges = False
        axes.set(ylim=(len(groups) - 0.5, -0.5), xlabel=f"Final {RETURNS[groups[0].metric].lower()}")
        axes.grid(False, axis="y")
        return _svg(figure)


def _draw_curves(axes: Axes, groups: list[Group], column: str, against: str) -> None:
    span = max(group.mean_last(against) or 0.0 for group in groups)
    label, unit = next((each for each in UNITS[against] if span >= 2 * each[1]), UNITS[against][-1])
    for group, colour in zip(groups, COLOURS, strict=False):
        if curve := mean_curve(group.counted, column, against):
            x, (value, low, high) = curve[0] / unit, curve[1]
            axes.plot(x, value, color=colour, linewidth=1.7, marker="o" if len(x) == 1 else "")
            if low is not None and len(x) == 1:
                axes.vlines(x, low, high, color=colour, alpha=0.3, linewidth=4)
            elif low is not None:
                axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_xlabel(label)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if against == STEPS else "{x:g}")
    if not axes.lines:
        axes.set_xticks([])
        axes.text(0.5, 0.5, "Not recorded", ha="center", color="#57606a", transform=axes.transAxes)


def _label(name: str) -> str:
    text = printable(name)
    return text if len(text) <= LONGEST_LABEL else f"{text[:10]}…{text[11 - LONGEST_LABEL :]}"


@contextmanager
def _styled() -> Iterator[None]:
    with style.context(["default", STYLE]), warnings.catch_warnings():  # the user's own may turn TeX on
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        yield


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]
