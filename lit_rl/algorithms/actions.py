"""Checks that an algorithm fits an env's actions."""

from lit_rl.core import BoxActions, EnvSpec
from lit_rl.errors import SetupError


def require_actions(algorithm: object, spec: EnvSpec, *accepted: str) -> None:
    """`accepted` holds any of "bounded continuous", "unbounded continuous", "discrete" and "multi-discrete"."""
    if isinstance(spec.action, BoxActions):
        kind = "bounded continuous" if spec.action.is_bounded else "unbounded continuous"
    else:
        kind = "multi-discrete" if spec.action.shape else "discrete"
    if kind not in accepted:
        raise SetupError(
            f"{type(algorithm).__name__} needs {' or '.join(accepted)} actions, but this env has {kind} ones. "
            "PPO and NPG take any kind."
        )
