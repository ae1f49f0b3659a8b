"""Pictures of CPC's latents."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from lit_rl.algorithms import Algorithm
from lit_rl.callbacks.pictures import Pictures
from lit_rl.core import SOLO
from lit_rl.datamodules.storage.episode_replay import EpisodeReplay
from lit_rl.datamodules.storage.latents import embed
from lit_rl.functional.clustering import cluster_labels, resample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_EPISODES = 400


class LatentPictures(Pictures):
    """The replay's episodes on the first two principal axes of their latents, by opponent and by cluster.

    It draws nothing in a run without CPC.
    """

    def figures(self, algorithm: Algorithm) -> Iterator[tuple[str, Figure]]:
        from matplotlib.figure import Figure

        replay = getattr(algorithm.data, "replay", None)
        if not isinstance(replay, EpisodeReplay) or replay.encoder is None:
            return
        buffer = replay.buffers[SOLO]
        episodes = buffer.some_episodes(np.random.default_rng(0), MOST_EPISODES)
        if len(episodes) < 2:
            return
        latents = resample(embed(buffer, replay.encoder, algorithm.device, episodes))
        flat = latents.transpose(0, 1).flatten(1).numpy(force=True)
        axes, lengths, _ = np.linalg.svd(flat - flat.mean(axis=0), full_matrices=False)
        points = (axes * lengths)[:, :2]
        labels = {
            "opponent": np.array([str(episode.variant) for episode in episodes]),
            "cluster": cluster_labels(latents, np.arange(len(episodes))),
        }
        figure = Figure((8, 3.6), layout="constrained")
        for panel, (kind, own) in zip(figure.subplots(1, 2), labels.items(), strict=True):
            for label in np.unique(own):
                panel.scatter(points[own == label, 0], points[own == label, -1], s=9, label=f"{kind} {label}")
            panel.set(title=f"Episode latents by {kind}", xticks=[], yticks=[])
            if len(np.unique(own)) <= 10:
                panel.legend()
        yield "cpc/latents", figure
