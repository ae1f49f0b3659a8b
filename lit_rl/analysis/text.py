"""Numbers, names and tables as plain text."""

import json
from collections.abc import Sequence
from typing import Any


def printable(text: object) -> str:
    """With control characters spelt out, so that a name cannot drive the terminal or break an SVG."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def as_json(value: Any, indent: int | None = None) -> str:
    """With null for NaN and the infinities, which JSON lacks."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def energy(kwh: float | None) -> str:
    if kwh is None:
        return "-"
    return f"{kwh:,.2f} kWh" if kwh >= 1 else f"{kwh * 1000:.3g} Wh"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is set to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, others, widths, strict=True)]).rstrip()
        for name, *others in cells
    )
