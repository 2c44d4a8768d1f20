"""One whole SAC update, sampling included, beside Tianshou's and Stable-Baselines3's, on one thread."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC as SB3SAC
from stable_baselines3.common.logger import Logger
from tianshou.algorithm.modelfree.sac import SAC, AutoAlpha, SACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, ReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic

import tianshou_ext as ext
from benchmarks.timing import in_turns

N_OBS, N_ACTIONS, ROWS = 17, 6, 2_000


class Noise(gym.Env):
    """HalfCheetah's sizes, with nothing to simulate."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (N_OBS,)), gym.spaces.Box(-1, 1, (N_ACTIONS,))

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), False, False, {}


def stock_sac(width: int) -> SAC:
    def critic() -> ContinuousCritic:
        return ContinuousCritic(preprocess_net=Net(**sizes, action_shape=N_ACTIONS, concat=True))

    sizes, adam = {"state_shape": N_OBS, "hidden_sizes": [width] * 2}, AdamOptimizerFactory(lr=3e-4)
    actor = ContinuousActorProbabilistic(
        preprocess_net=Net(**sizes), action_shape=N_ACTIONS, unbounded=True, conditioned_sigma=True
    )
    policy, alpha = SACPolicy(actor=actor, action_space=Noise.action_space), AutoAlpha(-N_ACTIONS, 0.0, adam)
    return SAC(
        policy=policy, policy_optim=adam, critic=critic(), critic_optim=adam, critic2=critic(), alpha=alpha
    )


def replay(new_env: Callable[[], gym.Env]) -> ReplayBuffer:
    """Our buffer, which samples faster than the stock one. Tianshou's SAC gets it too."""
    buffer, envs = ext.UniformVectorReplayBuffer(ROWS, 4), DummyVectorEnv([new_env] * 4)
    Collector(stock_sac(8), envs, buffer).collect(n_step=ROWS, random=True, reset_before_collect=True)
    return buffer


def rivals(width: int, batch: int) -> dict[str, Callable[[], object]]:
    def updater(learner, buffer: ReplayBuffer) -> Callable[[], object]:
        learner.policy.is_within_training_step = True
        return lambda: learner.update(buffer=buffer, sample_size=batch)

    plain = replay(Noise)
    split = replay(lambda: ext.SubtaskRewards(Noise(), lambda _, action, *__: action[:2]))
    ours = {name: getattr(Noise, name) for name in ("observation_space", "action_space")}
    ours["networks"] = {"width": width}
    sb3 = SB3SAC(
        "MlpPolicy", Noise(), buffer_size=ROWS, learning_starts=ROWS, policy_kwargs={"net_arch": [width] * 2}
    )
    sb3.set_logger(Logger(None, []))
    sb3.learn(ROWS)
    return {
        "ours": updater(ext.SACPolicy(**ours), plain),
        "HIU-SAC": updater(ext.HIUSACPolicy(**ours, n_subtasks=2), split),
        "Tianshou": updater(stock_sac(width), plain),
        "Stable-Baselines3": lambda: sb3.train(1, batch),
    }


def main() -> None:
    torch.set_num_threads(1)
    np.random.seed(0)
    for width, batch in ((64, 128), (256, 256)):
        seconds = in_turns(rivals(width, batch), turns=20, calls=10)
        ours = seconds.pop("ours")
        ratios = ", ".join(f"{name} {theirs / ours:.2f}" for name, theirs in seconds.items())
        print(f"SAC update at 2 x {width}, batch {batch}: {1000 * ours:.2f} ms. Times as long: {ratios}")


if __name__ == "__main__":
    main()
