"""Checks that an algorithm fits an env's actions."""

from lit_rl.core import BoxActions, EnvSpec
from lit_rl.errors import SetupError


def require_actions(algorithm: object, spec: EnvSpec, *accepted: str) -> None:
    """Refuses the env unless its kind of action, as named below, is among those accepted."""
    if isinstance(spec.action, BoxActions):
        kind = "bounded continuous" if spec.action.is_bounded else "unbounded continuous"
    else:
        kind = "multi-discrete" if spec.action.shape else "discrete"
    if kind not in accepted:
        raise SetupError(
            f"{type(algorithm).__name__} needs {' or '.join(accepted)} actions, "
            f"but this env has {kind} ones. PPO and NPG take any kind."
        )
