"""One whole SAC update, sampling included, beside Tianshou's, Stable-Baselines3's and SBX's."""

import copy
from collections.abc import Callable, Iterator

import gymnasium as gym
from stable_baselines3 import SAC as SB3SAC
from stable_baselines3.common.logger import Logger
from tianshou.algorithm.modelfree.sac import SAC, AutoAlpha, SACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, ReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic

import tianshou_ext as ext
from benchmarks.speed.timing import Call, Row, race

N_OBS, N_ACTIONS, ROWS, UPDATES = 17, 6, 2_000, 10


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


def updates(learner, buffer: ReplayBuffer, batch: int) -> Call:
    """As a trainer makes them: ours in one call, and Tianshou's one by one."""
    learner.policy.is_within_training_step = True
    if hasattr(learner, "update_many"):
        return lambda: learner.update_many(buffer, batch, UPDATES)
    return one_by_one(learner, buffer, batch)


def one_by_one(learner, buffer: ReplayBuffer, batch: int) -> Call:
    learner.policy.is_within_training_step = True
    return lambda: [learner.update(buffer=buffer, sample_size=batch) for _ in range(UPDATES)]


def beside_torch(job: str, policy, buffer: ReplayBuffer, batch: int, turns: int = 10) -> Row:
    plain = copy.deepcopy(policy)
    plain.backend = "torch"
    peers = {"torch": updates(plain, buffer, batch)}
    (row,) = race({job: updates(policy, buffer, batch)}, peers, turns, calls=1, per=UPDATES)
    assert policy.backend_in_use()[0] == "kernel"
    return row


def baselines_updates(kind: type, width: int, batch: int) -> Call:
    """All in one call, which is how these two run fastest."""
    model = kind(
        "MlpPolicy", Noise(), buffer_size=ROWS, learning_starts=ROWS, policy_kwargs={"net_arch": [width] * 2}
    )
    model.set_logger(Logger(None, []))
    model.learn(ROWS)
    return lambda: model.train(UPDATES, batch)


def measure() -> Iterator[Row]:
    from sbx import SAC as SBXSAC  # here, as JAX counts the cores when it is imported

    plain = replay(Noise)
    split = replay(lambda: ext.SubtaskRewards(Noise(), lambda _, action, *__: action[:2]))
    for width, batch in ((64, 128), (256, 256)):
        options = {name: getattr(Noise, name) for name in ("observation_space", "action_space")}
        options["width"], job = width, f"SAC update, 2 x {width}, batch {batch}"
        ours = {job: updates(ext.SACPolicy(**options), plain, batch)}
        if width == 64:
            ours["the same, one update in each call"] = one_by_one(ext.SACPolicy(**options), plain, batch)
        ours["the same in torch"] = updates(ext.SACPolicy(**options, backend="torch"), plain, batch)
        peers = {
            "SB3": baselines_updates(SB3SAC, width, batch),
            "Tianshou": updates(stock_sac(width), plain, batch),
            "SBX": baselines_updates(SBXSAC, width, batch),
        }
        yield from race(ours, peers, calls=1, per=UPDATES)
        yield beside_torch("HIU-SAC with two heads", ext.HIUSACPolicy(**options, n_subtasks=2), split, batch)
