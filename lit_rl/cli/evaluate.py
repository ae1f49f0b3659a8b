"""`lit-rl evaluate`."""

import argparse
import json
from functools import partial

from lit_rl.analysis.evaluation import play_episodes, summarise
from lit_rl.analysis.loading import env_in, find_checkpoint, policy_in
from lit_rl.core import Seeds, whole
from lit_rl.engine.ranks import Ranks


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "lit-rl evaluate", description="Play episodes with a saved greedy policy."
    )
    parser.add_argument("run", help="a run folder, for its last.ckpt, or a checkpoint")
    parser.add_argument("--episodes", type=int, default=10, help="how many to play (default: 10)")
    parser.add_argument("--seed", type=int, help="for other episodes than those that the run evaluated on")
    parser.add_argument(
        "--json", action="store_true", help="print every return, and the means of the last infos"
    )
    options = parser.parse_args(arguments)

    count = whole("--episodes", options.episodes)
    checkpoint = find_checkpoint(options.run)
    saved = checkpoint["lit_rl"]
    seeds = Seeds(saved["seed"] if options.seed is None else whole("--seed", options.seed, minimum=0))
    make_envs = partial(env_in(checkpoint).make, float_type=saved["float_type"], threads=Ranks().cores)
    result = summarise(play_episodes(policy_in(checkpoint), make_envs, count, seeds))
    if options.json:
        print(json.dumps(result))
    else:
        print(f"return {result['return_mean']:.2f} ± {result['return_std']:.2f} over {count} episodes")
