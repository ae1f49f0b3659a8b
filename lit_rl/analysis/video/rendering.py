"""One env whose every step is recorded. This takes over its process, so it is made only in a `Worker`."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from torch import Tensor

from lit_rl.analysis.evaluation import evaluation_envs, start_evaluation
from lit_rl.analysis.outputs import first_line
from lit_rl.analysis.video.file import VideoFile
from lit_rl.analysis.video.opengl import has_mujoco, is_envpool_mujoco
from lit_rl.core import Seeds
from lit_rl.envs import EnvSource
from lit_rl.envs.adapters.batched_teams import BatchedTeamEnvs
from lit_rl.envs.adapters.envpool_envs import EnvpoolEnvs
from lit_rl.envs.adapters.on_host import OnHost
from lit_rl.errors import SetupError

DEFAULT_RATE = 30
HIGHEST_RATE = 50  # frames a second; no GIF is faster


class RenderedEnv:
    """Episodes, one after another in one file, each cut off after `seconds` of video."""

    def __init__(self, path: Path, float_type: str, seconds: float, set_up: Callable[[], None]) -> None:
        self.path, self.float_type, self.seconds = path, float_type, seconds
        self.video: VideoFile | None = None
        self.envs: Any = None
        os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
        set_up()
        # Renderers greet and warn, some of them from C.
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        for descriptor in (1, 2):
            os.dup2(sys.stdout.fileno(), descriptor)

    def prepare(self, source: EnvSource, seeds: Seeds) -> bool:
        """Makes the env, and says whether it draws with OpenGL."""
        self.close()
        if source.backend == "tensor" and source.is_stock:  # its twin has the same dynamics, and can draw
            source = replace(source, backend="gymnasium")
        with _plain_errors():
            try:
                drawing = replace(source, env_kwargs=source.env_kwargs | {"render_mode": "rgb_array"})
                self.envs = evaluation_envs(drawing, 1, seeds, float_type=self.float_type)
            except SetupError:  # a class that takes no `render_mode` may draw all the same
                self.envs = evaluation_envs(source, 1, seeds, float_type=self.float_type)
        return is_envpool_mujoco(source) or has_mujoco(self.envs)

    def begin(self, seeds: Seeds) -> Any:
        """Starts the first episode of an evaluation, and returns its observation."""
        with _plain_errors():
            obs = start_evaluation(self.envs, seeds)
            watchers: dict[type, Callable[[], float]] = {
                EnvpoolEnvs: self._watch_pool,
                OnHost: self._watch_batch,
                BatchedTeamEnvs: self._watch_batch,
            }
            self.is_batch, rate = (
                type(self.envs) in watchers,
                watchers.get(type(self.envs), self._watch_game)(),
            )
            self.stride, self.moments = math.ceil(rate / HIGHEST_RATE), 0
            self.most_moments = self.seconds * rate
            self.video = self.video or VideoFile(self.path, rate / self.stride)
            self._shoot()
        return obs

    def step(self, action: Any) -> Any:
        """The step, or None once the episode or its time is over."""
        with _plain_errors():
            step = self.envs.step(action)
            if self.is_batch:
                self._shoot()
        return None if step.episodes or self.moments >= self.most_moments else step

    def finish(self) -> None:
        assert self.video is not None
        with _plain_errors():
            self.video.finish()

    def close(self) -> None:
        if self.envs is not None:
            self.envs.close()

    def _shoot(self) -> None:
        assert self.video is not None
        if self.moments % self.stride == 0 and self.moments < self.most_moments:
            self.video.add(self.render())
        self.moments += 1

    def _watch_batch(self) -> float:
        env = getattr(self.envs, "envs", self.envs).env
        if not hasattr(env, "render"):
            raise NotImplementedError
        self.render: Callable[[], Any] = lambda: _first_frame(env.render())
        return getattr(env, "metadata", {}).get("render_fps") or DEFAULT_RATE

    def _watch_pool(self) -> float:
        pool = self.envs.pool
        self.render = lambda: pool.render()[0]
        if self.envs.is_atari:
            return 60 / pool.config["frame_skip"]
        with suppress(Exception):  # envpool does not know its envs' rates, but Gymnasium's twin may
            return gymnasium.make(self.envs.env_id).metadata["render_fps"]
        return DEFAULT_RATE

    def _watch_game(self) -> float:
        game = self.envs.games[0]
        env, metadata = game.env, getattr(game.env, "metadata", {})
        self.render = env.render
        if hasattr(env.unwrapped, "record"):
            return env.unwrapped.record(self._shoot)

        def moves_world(action: Any) -> bool:
            """Agents that act at once move it only when the last has chosen. None retires an agent."""
            waits = (
                not isinstance(action, dict)
                and metadata.get("is_parallelizable")
                and env.agent_selection != env.agents[-1]
            )
            return action is not None and not waits

        game.env = _Watched(env, self._shoot, moves_world)
        return metadata.get("render_fps") or DEFAULT_RATE


def _first_frame(drawn: Any) -> Any:
    """From one picture, or from one for each env."""
    frame = drawn[0] if isinstance(drawn, tuple | list) or getattr(drawn, "ndim", 0) == 4 else drawn
    return frame.numpy(force=True) if isinstance(frame, Tensor) else frame


class _Watched:
    """Stands between an adapter and its env, to see an episode's last moment before the adapter resets."""

    def __init__(self, env: Any, shoot: Callable[[], None], moves_world: Callable[..., bool]) -> None:
        self._env, self._shoot, self._moves_world = env, shoot, moves_world

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, *arguments: Any) -> Any:
        moves = self._moves_world(*arguments)
        outcome = self._env.step(*arguments)
        if moves:
            self._shoot()
        return outcome


@contextmanager
def _plain_errors() -> Iterator[None]:
    """A worker passes on a `SetupError` as it is, and anything else as a traceback."""
    try:
        yield
    except NotImplementedError:
        raise SetupError("it has no render() that gives a picture with render_mode='rgb_array'.") from None
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        advice = ": install lit_rl with its `video` extra." if "pygame" in str(error) else "."
        raise SetupError(f"drawing it needs a package ({first_line(error)}){advice}") from None
    except Exception as error:
        raise SetupError(first_line(error)) from None
