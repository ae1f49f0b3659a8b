import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = {
    "lit_rl": "lit_rl",
    "callbacks": "lit_rl/callbacks",
    "datamodules": "lit_rl/datamodules",
    "configs": "lit_rl/configs",
}


def test_the_wheel_holds_every_module_and_recipe_under_lit_rl_alone():
    expected = set()
    for folder, target in FOLDERS.items():
        # Without the symlinks, as in a checkout on Windows.
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__", *FOLDERS))
        expected |= {
            f"{target}/{path.relative_to(folder)}" for path in Path(folder).rglob("*") if path.is_file()
        }
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, file)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check"],
        check=True,
        capture_output=True,
    )
    (wheel,) = Path("dist").glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected
