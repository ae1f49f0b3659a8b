"""Races recipes against the same settings in other libraries: python benchmarks/speed.py [RECIPE ...]"""

import argparse
import json
import subprocess
import sys

import yaml
from turns import HERE, WARM_UP_TURNS, Contender, describe_machine, lit_rl_contender, race

from lit_rl.envs import EnvSource

# The env steps in a turn, and the peers that have the algorithm. SBX's PPO takes no images.
RECIPES = {
    "ppo/mujoco": (4096, ["stable_baselines3", "sbx"]),
    "ppo/atari": (1024, ["stable_baselines3"]),
    "td3/mujoco": (400, ["stable_baselines3", "sbx"]),
    "td3/spiking_mujoco": (200, ["stepwise"]),
    "sac/mujoco": (300, ["stable_baselines3", "sbx"]),
    "dqn/cartpole": (4000, ["stable_baselines3", "sbx"]),
    "npg/hessian_free": (10_000, ["sb3_contrib"]),
}


def resolve(arguments: list[str]) -> dict:
    command = [sys.executable, "-m", "lit_rl", "fit", *arguments, "--print_config"]
    return yaml.safe_load(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def compare(recipe: str, turns: int, overrides: list[str]) -> None:
    turn_steps, peer_names = RECIPES[recipe]
    arguments = ["--config", recipe, *overrides]
    if recipe.startswith(("td3", "sac", "dqn")):  # for everyone, a warm-up that ends within the first turn
        arguments += ["--data.random_steps=100", "--data.learning_starts=100"]
    config = resolve(arguments)
    data = config["data"]["init_args"]
    data["backend"] = EnvSource(data["env_id"], data["backend"]).choose_backend(data["num_envs"])

    compiled, eager = (
        lit_rl_contender(f"lit_rl, compile {mode}", [*arguments, f"--compile={mode}"], turn_steps, turns)
        for mode in ("true", "false")
    )
    plan = [json.dumps(config), str(turn_steps), str(WARM_UP_TURNS + turns)]
    peers = [
        Contender(
            name,
            [str(HERE / "stepwise_td3.py"), *plan]
            if name == "stepwise"
            else [str(HERE / "peers.py"), name, *plan],
            turn_steps,
        )
        for name in peer_names
    ]
    print(f"\n{recipe} on {data['env_id']} ({data['backend']}), {turns} timed turns of {turn_steps:,} steps")
    race([compiled, eager, *peers], turns)
    for ours in (compiled, eager):
        print(
            f"  {ours.name}: " + ", ".join(f"{ours.ratio_to(peer):.2f}x {peer.name}" for peer in peers),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags, as --name=value, go to lit-rl fit."
    )
    parser.add_argument(
        "recipes", nargs="*", metavar="RECIPE", help=f"any of {', '.join(RECIPES)} (default: all)"
    )
    parser.add_argument("--turns", type=int, default=5)
    options, overrides = parser.parse_known_args()
    if unknown := set(options.recipes) - set(RECIPES):
        parser.error(f"no benchmark for {', '.join(unknown)}")
    print(describe_machine())
    for recipe in options.recipes or RECIPES:
        compare(recipe, options.turns, overrides)
