"""Races lit_rl against other libraries at the same settings: python -m speed [CASE ...]"""

import argparse
import json
import os
import sys
from statistics import median

import torch
import yaml
from harness.cases import CASES, EXAMPLES, FEATURES, OTHERS, RECIPES
from harness.turns import HERE, WARM_UP_TURNS, Contender, OnEachCore, describe_machine, lit_rl_contender, race

from lit_rl.cli.settings import FitCLI, complete_arguments
from lit_rl.envs import EnvSource

sys.path.append(str(EXAMPLES))
PEERS = {
    "stepwise": ["peers.stepwise_td3"],
    "torchrl": ["peers.torchrl"],
    "torchrl_mappo": ["peers.torchrl_mappo", "false"],
    "torchrl_mappo, compiled": ["peers.torchrl_mappo", "true"],
    "rejax": ["peers.rejax"],
    "rsl_rl": ["peers.rsl_rl", "false"],
    "rsl_rl, compiled": ["peers.rsl_rl", "true"],
}


def resolve(arguments: list[str]) -> dict:
    config = yaml.safe_load(FitCLI(complete_arguments(arguments)).dump())
    data = config["data"]["init_args"]
    data["backend"] = EnvSource(data["env_id"], data["backend"]).choose_backend(data["num_envs"])
    model = config["model"]["init_args"]
    model["normalise_obs"] = (
        model.get("normalise_obs") is True
    )  # `auto` leaves all of these tasks as they are
    return config


def compare(name: str, options: argparse.Namespace, overrides: list[str]) -> str:
    """Races one case, and returns its line of the summary."""
    case, turns = CASES[name], options.turns
    arguments, steps = [*case.arguments, *overrides], case.turn_steps * options.longer
    config = resolve(arguments)

    def script(title: str, *words: str) -> Contender:
        plan = [json.dumps(config), str(steps), str(WARM_UP_TURNS + turns)]
        return Contender(title, ["-m", *words, *plan], steps)

    ours = [lit_rl_contender("lit-rl fit", [*arguments, "--compile=true"], steps, turns)]
    if case.without:
        flags = [*arguments, f"--{case.without}=null", "--compile=true"]
        ours.append(lit_rl_contender(f"no {case.without}", flags, steps, turns))
    if not options.short and name not in FEATURES:
        ours.append(script("stock Trainer", "harness.stock_trainer"))
    if name in RECIPES and not options.short:
        ours.append(lit_rl_contender("eager", [*arguments, "--compile=false"], steps, turns))
    if options.baseline and name in RECIPES | OTHERS:
        paths = {"PYTHONPATH": os.pathsep.join([options.baseline, str(HERE), str(HERE.parent / "tests")])}
        ours.append(
            lit_rl_contender("baseline", [*arguments, "--compile=true"], steps, turns, variables=paths)
        )
    rivals = case.peers[:2] if options.short else case.peers
    peers = [script(peer, *PEERS.get(peer, ["peers.baselines", peer])) for peer in rivals]
    limits = [] if name in FEATURES or torch.cuda.is_available() else [script("limit", "harness.limit")]
    if options.each_core:
        ours, peers, limits = ([*map(OnEachCore, each)] for each in (ours, peers, limits))

    data = config["data"]["init_args"]
    print(f"\n{name}: {data['num_envs']} of {data['env_id']} ({data['backend']}), turns of {steps:,} steps")
    race([*ours, *peers, *limits], turns)
    fastest = max(peers, key=lambda peer: median(peer.steady))
    leads = ", ".join(f"{each.name} {each.ratio_to(fastest):.2f}x" for each in ours)
    line = f"{name}: against {fastest.name}, {leads}"
    line += "".join(f"; the limit is {limit.ratio_to(ours[0]):.2f}x further" for limit in limits)
    if ours[-1].name == "baseline":
        line += f"; {ours[0].ratio_to(ours[-1]):.2f}x the baseline"
    print(" ", line, flush=True)
    return line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags, as --name=value, go to lit-rl fit."
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--longer", type=int, default=1, help="a factor on each turn's steps, as for a GPU")
    parser.add_argument(
        "--short",
        action="store_true",
        help="without the stock Trainer, eager runs and TorchRL as a third peer",
    )
    parser.add_argument("--baseline", help="another checkout of lit_rl, to race as well")
    parser.add_argument("--each_core", action="store_true", help="one seed on each core, as in a sweep")
    options, overrides = parser.parse_known_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no benchmark for {', '.join(unknown)}")
    print(describe_machine())
    print("", *[compare(name, options, overrides) for name in options.cases or CASES], sep="\n")
