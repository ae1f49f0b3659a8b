import re
import shlex
import sys
import types
from pathlib import Path

import pytest

from support.commands import lit_rl, summary

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_python_examples_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "example", example := types.ModuleType("example"))
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that the example's seed does not outlive this test
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL):
        exec(block, vars(example))
    assert example.algorithm.recorded["eval/episode_return"] >= 100
    assert not example.algorithm.clock.finished


def fit_commands():
    """Those of the tutorial, and of launchers, have tests of their own."""
    for page in PAGES:
        for block in re.findall(r"```bash\n(.*?)```", page.read_text(), re.DOTALL):
            for line in block.replace("\\\n", "").splitlines():
                if line.startswith("lit-rl fit") and page.name not in ("tutorial.md", "cluster.md"):
                    yield shlex.join(shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize("command", sorted(set(fit_commands())))
def test_each_fit_command_trains(command):
    small = [
        "--run_dir=run",
        "--total_steps=64",
        "--eval_episodes=0",
        "--carbon=false",
        "--trainer.callbacks=[]",
        "--compile=auto",  # which leaves a run this short eager
    ]
    if not re.search("config (ppo|npg)", command):
        small += [
            "--data.capacity=64",
            "--data.batch_size=4",
            "--data.random_steps=48",
            "--data.update_every=1",
        ]
        small += ["--data.learning_starts=48"]
    if "--init_from" in command:
        source = re.search(r"--init_from (\S+)", command)[1]
        (earlier,) = {each for each in fit_commands() if f"--run_dir {source}" in each}
        assert lit_rl([*shlex.split(earlier), *small, f"--run_dir={source}"]) == 0
    if "self_play" in command:  # 64 first moves are no transitions yet
        small += ["--data.num_envs=4"]
    assert lit_rl([*shlex.split(command), *small]) == 0
    assert summary()["updates"] > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
