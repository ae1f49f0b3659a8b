"""Optional dependencies."""

import importlib.util

from lit_rl.errors import SetupError


def require(extra: str, purpose: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise SetupError(f"{purpose} needs {', '.join(missing)}: install lit_rl with its `{extra}` extra.")
