"""Stored episodes as sequences of vectors, and what they show about the opponents."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_rl.core import Trajectories
from lit_rl.core.contracts import EpisodeLearner
from lit_rl.core.nests import leaves, to_device
from lit_rl.datamodules.storage.episode_buffer import EpisodeBuffer, StoredEpisode
from lit_rl.functional.clustering import adjusted_rand_index, cluster_labels, resample

EMBEDDED_AT_ONCE = 256
EPISODES_FOR_DIAGNOSTICS = 128


def embed(
    buffer: EpisodeBuffer,
    encoder: EpisodeLearner | None,
    device: torch.device,
    episodes: Sequence[StoredEpisode],
) -> list[Tensor]:
    """Each episode's `[time, feature]` latents, or without an encoder its flattened observations."""
    latents: list[Tensor] = []
    order = np.argsort([len(each.indices) for each in episodes], stable=True)  # so that little is padding
    for first in range(0, len(episodes), EMBEDDED_AT_ONCE):
        obs, length = buffer.trajectories(
            [episodes[int(at)] for at in order[first : first + EMBEDDED_AT_ONCE]]
        )
        batch = Trajectories(to_device(obs, device), length)
        if encoder is not None:
            latents += encoder.embed(batch)
        else:
            parts = [leaf.reshape(len(leaf), -1).float() for leaf in leaves(batch.obs)]
            latents += torch.cat(parts, dim=1).split(batch.length)
    return [latents[at][:-1] for at in order.argsort()]  # no action followed the final observation


def opponent_metrics(
    buffer: EpisodeBuffer,
    opponents: list[str],
    encoder: EpisodeLearner | None,
    device: torch.device,
    random: np.random.Generator,
) -> dict[str, float]:
    """Each opponent's share of the episodes, and how well clusters of CPC's latents tell them apart."""
    counts = Counter(episode.variant for episode in buffer.episodes.values())
    metrics = {f"replay/share/{name}": counts[name] / counts.total() for name in opponents if counts}
    episodes = [each for each in buffer.some_episodes(random, EPISODES_FOR_DIAGNOSTICS) if each.variant]
    truth = [episode.variant for episode in episodes]
    if encoder is not None and len(set(truth)) > 1:
        latents = resample(embed(buffer, encoder, device, episodes))
        labels = cluster_labels(latents, np.arange(len(episodes))).tolist()
        metrics |= {
            "cpc/adjusted_rand_index": adjusted_rand_index(labels, truth),
            "cpc/clusters": max(labels) + 1,
        }
    return metrics
