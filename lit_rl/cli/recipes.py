"""`lit-rl recipes`, and finding a config by name."""

import argparse
from pathlib import Path

from lit_rl import configs
from lit_rl.errors import SetupError, suggestion

FOLDER = Path(configs.__file__).parent


def bundled(pattern: str = "**/*.yaml") -> dict[str, Path]:
    """By name. Recipes lie in a folder for each algorithm, and overlays at the top."""
    return {
        path.relative_to(FOLDER).with_suffix("").as_posix(): path for path in sorted(FOLDER.glob(pattern))
    }


def find_config(name: str) -> Path:
    """A file of the user's, or else the bundled config of that name."""
    path, known = Path(name).expanduser(), bundled()
    if path.exists() and not path.is_dir():
        return path
    if (stem := name.removesuffix(".yaml")) in known:
        return known[stem]
    raise SetupError(
        f"There is no config file or recipe {name!r}.{suggestion(stem, known)} See `lit-rl recipes`."
    )


def run(arguments: list[str]) -> None:
    argparse.ArgumentParser("lit-rl recipes", description="List the bundled recipes.").parse_args(arguments)
    for name, path in bundled("*/*.yaml").items():
        print(f"{name:22}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
