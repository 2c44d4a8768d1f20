"""This family's small policies for the contract suite, and a tiny command for each of its recipes."""

import tianshou_ext as ext
from tests import host_training
from tests.cases import PolicyCase, spaces_of, train, with_small_sizes
from tests.commands import ONLINE, SPLIT
from tests.tasks import DictLine, Line


def line_cost(x, u, t):
    return (x.sum() - 1) ** 2 + 0.1 * (u[0] - 2) ** 2


@with_small_sizes
def new_mdgps(kind=Line, **options):
    small = {"cost": line_cost, "n_conditions": 2, "episode_length": 12, "width": 16, "fit_updates": 5}
    return ext.MDGPSPolicy(**spaces_of(kind) | small | options)


@train.register(ext.MDGPSPolicy)
def train_on_conditions(policy, kind=Line, updates=12, buffer=None, batch_size=32):
    policy.cost = policy.cost or line_cost
    collector = host_training.collector_for(policy, lambda: ext.Conditions(kind(goal=9), [0, 1]), count=2)
    return host_training.train_on_policy(policy, collector, min(updates, 3), 48, batch_size)


CASES = [
    PolicyCase("MDGPSPolicy", new_mdgps, kinds=(Line, DictLine), updates=3),
]
RUNS = {
    "mdgps": f"mdgps {ONLINE.replace('n-envs', 'rollouts-per-condition')} {SPLIT} --steps 360 "
    "--policy.n_conditions 2 --policy.fit_updates 3",
}
