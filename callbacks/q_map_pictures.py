"""Pictures of spatial states and their values."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import optree

from lit_rl.algorithms import Algorithm
from lit_rl.analysis.evaluation import greedy_play
from lit_rl.callbacks.pictures import Pictures
from lit_rl.core import HostObs
from lit_rl.core.nests import leaves, to_arrays, to_device
from lit_rl.datamodules import ReplayDataModule
from lit_rl.networks import QMap

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class QMapPictures(Pictures):
    """For each group whose network is a `QMap`: every channel of its newest state, and the Q-maps for it."""

    def figures(self, algorithm: Algorithm) -> Iterator[tuple[str, Figure]]:
        if not isinstance(algorithm.data, ReplayDataModule):
            return
        for group, buffer in algorithm.data.replay.buffers.items():
            policy = algorithm.groups[group].policy
            if isinstance(policy.network, QMap) and len(buffer):
                buffer.uploads.flush()
                obs = to_device(buffer.obs(buffer.newest(1)), algorithm.device)
                with greedy_play(policy):
                    values = policy.network(policy.normaliser(obs))
                    values = values.view(-1, *policy.network.size).numpy(force=True)
                yield f"q_map/{group}".removesuffix("/"), _draw(to_arrays(obs), values)


def _draw(obs: HostObs, values: np.ndarray) -> Figure:
    from matplotlib.figure import Figure

    paths = optree.tree_paths(obs)  # type: ignore[arg-type]
    channels = [
        (f"{'.'.join(path) or 'state'} {number}", channel)
        for path, leaf in zip(paths, leaves(obs), strict=True)
        if leaf.ndim == 4  # not an action mask
        for number, channel in enumerate(leaf[0])
    ]
    count = len(channels) + len(values)
    figure = Figure((1.6 * count + 0.6, 1.9), layout="constrained")
    panels = figure.subplots(1, count, subplot_kw={"xticks": [], "yticks": []})
    for panel, (title, channel) in zip(panels, channels, strict=False):
        panel.imshow(channel, cmap="gray")
        panel.set_title(title)
    for number, (panel, q_map) in enumerate(zip(panels[len(channels) :], values, strict=True)):
        image = panel.imshow(q_map, vmin=values.min(), vmax=values.max())
        panel.set_title(f"Q, action channel {number}")
    best, row, column = np.unravel_index(values.argmax(), values.shape)
    panels[len(channels) + best].plot(column, row, "r+")
    figure.colorbar(image, ax=panels[-1], shrink=0.8)
    return figure
