"""The three PPO policies against their oracles, acting and learning."""

from functools import partial

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from tianshou.data import Batch, VectorReplayBuffer

import encoders
import tianshou_ext as ext
from tests import oracles
from tests.oracles import ACTIONS, OBSERVATIONS, assert_close, check, each_case, scrambled
from tests.ppo.oracle import OCARL, PPO, SMORL

IMAGES, SMALL_IMAGES = Box(0, 255, (16, 24, 3), np.uint8), Box(0, 255, (8, 12, 3), np.uint8)
SETS = Dict({"objects": Box(-9, 9, (3, 5)), "goal": Box(-9, 9, (4,)), "count": Box(0, 3, (1,))})
CHOICES = Discrete(4, start=-1)
N_ENVS, N_STEPS = 2, 7


class Scatter(encoders.Detector):
    """Reads six slots off an image's random pixels: some empty, some faint, some sharing a cell."""

    def __init__(self):
        super().__init__(n_categories=2, code_size=3)

    def forward(self, pixels):
        numbers = (pixels[:, :, :4, :6].movedim(1, -1) + 0.5) / 256
        presence, centre = (2 * numbers[:, 0, :, 0] - 0.3).clamp(0, 0.95), 2 * numbers[:, 1, :, :2] - 1
        return encoders.Objects(presence, centre, (numbers[:, 2, :, 0] > 0.5).long(), numbers[:, 3])


def random_observations(space, count):
    if isinstance(space, Box):
        return oracles.random_observations(space, count)
    parts = {key: oracles.random_observations(space[key], count) for key in ("objects", "goal")}
    return Batch(parts | {"count": np.float32(np.random.randint(4, size=(count, 1)))})


def random_rollout(space):
    """The first environment terminates once and is truncated once. The second terminates at its last step."""
    rows = np.arange(N_ENVS * N_STEPS)
    rollout = Batch(
        obs=random_observations(space, len(rows)),
        obs_next=random_observations(space, len(rows)),
        rew=np.random.uniform(-1, 3, len(rows)),
        terminated=np.isin(rows, [1, 13]),
        truncated=rows == 4,
        last=rows % N_STEPS == N_STEPS - 1,
    )
    going_on = np.flatnonzero(~(rollout.terminated | rollout.truncated | rollout.last))
    rollout.obs_next[going_on] = rollout.obs[going_on + 1]
    return rollout


def compare_actions(policy, oracle, obs, deterministic):
    result, (act, objects) = oracles.same_noise(
        partial(policy, Batch(obs=obs)), partial(oracle.act, obs, deterministic)
    )
    assert_close(result.act, act, "actions")
    units = oracles.in_env_units(act.clamp(-1, 1)) if oracle.continuous else act + CHOICES.start
    assert_close(policy.map_action(result.act), units, "units")
    return result, act, objects


def compare_iteration(policy, oracle):
    rollout, buffer = random_rollout(policy.observation_space), VectorReplayBuffer(40, N_ENVS)
    compare_actions(policy.eval(), oracle, rollout.obs, oracle.options.deterministic_eval)
    policy.is_within_training_step = True
    result, act, objects = compare_actions(policy, oracle, rollout.obs, deterministic=False)
    policy.is_within_training_step = False
    steps = Batch({key: rollout[key] for key in ("obs", "obs_next", "rew", "terminated", "truncated")})
    steps.update(act=result.act, policy=result.policy)
    for t in range(N_STEPS):
        buffer.add(steps[t::N_STEPS])
    batch, rows = buffer.sample(0)
    oracles.assert_same_update(
        policy,
        oracle,
        lambda: policy.learn(policy.process_fn(batch, buffer, rows), batch_size=6, repeat=2),
        lambda: oracle.update(rollout, act, objects, batch_size=6, repeat=2),
    )


def compare(kind, oracle_kind, given, options, known):
    """Two iterations, as only the second has statistics of the returns and the observations."""
    policy = scrambled(kind(**given | options))
    oracle = oracle_kind(policy, **given | known)
    for _ in range(2):
        compare_iteration(policy, oracle)


@each_case(
    {},
    {"action_space": CHOICES, "ent_coef": 0.3},
    {"action_space": CHOICES, "deterministic_eval": True},
    {"deterministic_eval": True},
    {"observation_space": SMALL_IMAGES, "lr": 1e-3, "trunk": "impala"},
    {"observation_space": SMALL_IMAGES, "lr": 1e-3, "tile": 4},
    {"observation_space": SMALL_IMAGES, "lr": 1e-3, "tile": 5},
    {"gamma": 0.6},
    {"gae_lambda": 0.3},
    {"eps_clip": 0.05},
    {"dual_clip": 1.02},
    {"eps_clip": 0.05, "value_clip": True},
    {"return_scaling": False},
    {"recompute_advantage": True},
    {"vf_coef": 1.7},
    {"ent_coef": 0.3},
)
def test_ppo(options):
    given = {"observation_space": OBSERVATIONS, "action_space": ACTIONS}
    check(partial(compare, ext.ObjectCentricPPOPolicy, PPO, given), options, {"width": 10, "lr": 1e-2})


WITH_OBJECTS = {"observation_space": IMAGES, "action_space": CHOICES, "detector": Scatter()}


@each_case(
    {},
    {"heads": 2},
    {"one_hot_positions": False},
    {"show_categories": False},
    {"category_weight": 0.2},
    {"routing": False},
    {"detector": None, "show_categories": False, "routing": False, "category_weight": 0.0, "ent_coef": 0.1},
    {"miss_rate": 0.3},
)
def test_ocarl(options):
    check(partial(compare, ext.OCARLPolicy, OCARL, WITH_OBJECTS), options, {"width": 8})


WITH_A_GOAL = {"observation_space": SETS, "detector": None}


@each_case(
    {},
    {"queries": 2},
    {"masked": False},
    {"miss_rate": 0.7},
    WITH_A_GOAL | {"heads": 2},
    WITH_A_GOAL | {"head_size": 3, "queries": 2},
)
def test_smorl(options):
    check(partial(compare, ext.SMORLPolicy, SMORL, WITH_OBJECTS), options, {"width": 10})
