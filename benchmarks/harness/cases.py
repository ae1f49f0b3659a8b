"""What speed.py races: the bundled recipes, and then other tasks and sizes."""

from dataclasses import dataclass
from pathlib import Path

SB3, CONTRIB, SBX, TORCHRL = "stable_baselines3", "sb3_contrib", "sbx", "torchrl"
EXAMPLES = Path(__file__).parents[2] / "examples"
NETWORKS = {"ppo": ["network"], "dqn": ["network"], "npg": ["actor", "critic"]}


@dataclass(frozen=True)
class Case:
    recipe: str
    turn_steps: int
    peers: tuple[str, ...] = (SB3, SBX)
    env_id: str | None = None
    envs: int | None = None
    width: int | None = None
    flags: str = ""
    without: str | None = None  # a setting whose cost is measured, by also racing the case with it null

    @property
    def arguments(self) -> list[str]:
        algorithm = self.recipe.partition("/")[0]
        settings = {"data.env_id": self.env_id, "data.num_envs": self.envs}
        if self.width:
            networks = NETWORKS.get(algorithm, ["actor", "critics"])
            settings |= {f"model.{network}.hidden": [self.width] * 2 for network in networks}
        if algorithm not in ("ppo", "npg"):  # for everyone, a warm-up that ends within the first turn
            settings |= {"data.random_steps": 20, "data.learning_starts": 20}
        given = [f"--{name}={value}" for name, value in settings.items() if value]
        return [f"--config={self.recipe}", *given, *self.flags.split()]


def rollouts(steps: int, minibatch: int) -> str:
    return f"--data.rollout_steps={steps} --model.minibatch_size={minibatch}"


def one_update_in(steps: int) -> str:
    return f"--data.update_every={steps} --data.updates_per_step={1 / steps}"


PLAIN_DQN = "--model.double=false"  # as Stable-Baselines3 and SBX have it
GYMNASIUM = " --data.backend=gymnasium"

RECIPES = {
    case.recipe: case
    for case in [
        Case("ppo/mujoco", 2048, (SB3, SBX, TORCHRL)),
        Case("ppo/atari", 1024),
        Case("td3/mujoco", 300, (SB3, SBX, TORCHRL)),
        Case("td3/spiking_mujoco", 150, ("stepwise",)),
        Case("sac/mujoco", 200, (SB3, SBX, TORCHRL)),
        Case("dqn/cartpole", 2000, (SB3, SBX, TORCHRL)),
        Case("npg/hessian_free", 10_000, (CONTRIB,)),
    ]
}
OTHERS = {
    "ppo-pendulum": Case("ppo/mujoco", 2048, env_id="Pendulum-v1"),
    "ppo-hopper": Case("ppo/mujoco", 2048, env_id="Hopper-v5", envs=16, flags=rollouts(128, 256) + GYMNASIUM),
    "ppo-humanoid": Case(
        "ppo/mujoco", 2048, env_id="Humanoid-v5", envs=16, width=256, flags=rollouts(128, 256)
    ),
    "ppo-acrobot": Case("ppo/mujoco", 16_384, env_id="Acrobot-v1", envs=256, flags=rollouts(32, 1024)),
    "ppo-ant": Case("ppo/mujoco", 2048, env_id="Ant-v5", envs=256, width=1024, flags=rollouts(8, 1024)),
    "ppo-dict": Case("ppo/mujoco", 2048, (SB3,), "ReacherEasy-v1", envs=16, flags=rollouts(128, 256)),
    "td3-pendulum": Case("td3/mujoco", 500, env_id="Pendulum-v1", width=64),
    "td3-ant": Case("td3/mujoco", 2048, env_id="Ant-v5", envs=16, flags=one_update_in(16)),
    "td3-humanoid": Case("td3/mujoco", 30, env_id="Humanoid-v5", width=1024),
    "sac-pendulum": Case("sac/mujoco", 400, env_id="Pendulum-v1", width=64),
    "sac-hopper": Case("sac/mujoco", 4096, env_id="Hopper-v5", envs=256, width=512, flags=one_update_in(128)),
    "sac-dict": Case("sac/mujoco", 1024, env_id="CheetahRun-v1", envs=16, flags=one_update_in(16)),
    "sac-discrete": Case("sac/mujoco", 200, (TORCHRL,), "Acrobot-v1"),
    "dqn-acrobot": Case("dqn/cartpole", 400, env_id="Acrobot-v1", width=1024, flags=PLAIN_DQN),
    "dqn-mountaincar": Case(
        "dqn/cartpole", 4096, env_id="MountainCar-v0", envs=256, width=256, flags=PLAIN_DQN
    ),
    "dqn-pong": Case("dqn/atari", 160, env_id="Pong-v5", flags=f"{PLAIN_DQN} --data.capacity=20000"),
    "trpo-pendulum": Case("npg/hessian_free", 4000, (CONTRIB,), "Pendulum-v1", envs=1),
    "trpo-humanoid": Case(
        "npg/hessian_free",
        4096,
        (CONTRIB,),
        "Humanoid-v5",
        envs=16,
        width=256,
        flags="--data.rollout_steps=256",
    ),
}
TENSOR = " --data.backend=tensor"
FOUR_EPOCHS = " --model.epochs=4" + TENSOR
ONE_STEP = f"--data.n_step=1 --data.cycle_steps=8192{TENSOR}"  # Rejax has no n-step returns
SMALL_REPLAY = (
    " --data.capacity=2048"  # its steps slow down as its replay grows, so this is Rejax at its best
)
TENSORS = {
    "ppo-tensor-4": Case("ppo/cartpole", 2**17, ("rejax",), envs=4, flags=rollouts(128, 128) + FOUR_EPOCHS),
    "ppo-tensor-1024": Case(
        "ppo/cartpole", 2**18, ("rejax",), envs=1024, flags=rollouts(32, 4096) + FOUR_EPOCHS
    ),
    "ppo-tensor-pendulum": Case(
        "ppo/cartpole",
        196_608,
        ("rsl_rl", "rsl_rl, compiled"),
        "Pendulum-v1",
        1024,
        flags=rollouts(24, 6144) + FOUR_EPOCHS,
    ),
    "dqn-tensor-4": Case("dqn/cartpole", 2**15, ("rejax",), envs=4, flags=ONE_STEP + SMALL_REPLAY),
    "dqn-tensor-64": Case("dqn/cartpole", 2**15, ("rejax",), envs=64, flags=ONE_STEP + SMALL_REPLAY),
}
MAPPO = "torchrl_mappo", "torchrl_mappo, compiled"
AS_TORCHRL = "--model.algorithm.critic_sees=[obs,joined]"  # MPE's state() would compute those again
# sb3-contrib has only the LSTM, and its gradients flow back through a whole rollout.
AS_RECURRENT_PPO = (
    "--model.encoder.cell=torch.nn.LSTMCell --data.rollout_steps=16 --model.normalise_obs=false"
)
FEATURES = {
    "ppo/recurrent": Case(
        "ppo/recurrent", 5120, (CONTRIB,), "popgym:popgym-RepeatPreviousEasy-v0", 64, flags=AS_RECURRENT_PPO
    ),
    "ppo/mappo": Case("ppo/mappo", 2048, MAPPO, flags=AS_TORCHRL),
    "mappo-vmas": Case("ppo/mappo", 6400, MAPPO, flags=f"--config={EXAMPLES / 'vmas_team.yaml'}"),
    "sac/her": Case(
        "sac/her", 600, flags="--data.random_steps=600 --data.learning_starts=600", without="data.hindsight"
    ),
}
CASES = RECIPES | OTHERS | TENSORS | FEATURES
