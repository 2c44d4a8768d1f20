"""This family's small policies for the contract suite, and a tiny command for each of its recipes."""

from functools import partial

import tianshou_ext as ext
from tests.cases import PolicyCase, spaces_of, train
from tests.commands import ONLINE, SPLIT
from tests.tasks import Line


def actor_critic(name, **fixed):
    def new(kind=Line, **options):
        return getattr(ext, name)(**spaces_of(kind) | {"width": 16} | fixed | options)

    return new


new_sac, new_ddpg = actor_critic("SACPolicy"), actor_critic("DDPGPolicy")
new_hiu_sac, new_hiu_ddpg = (actor_critic(name, n_subtasks=2) for name in ("HIUSACPolicy", "HIUDDPGPolicy"))


def with_subtasks(kind=Line):
    return ext.SubtaskRewards(kind(), lambda _, action, *__: [action[0] - 2, 2 - action[0]])


def main_q(policy, obs, act):
    return policy.critics(obs, act[None])[:, -1].mean(0)


@train.register(ext.HIUSACPolicy)
@train.register(ext.HIUDDPGPolicy)
def train_with_subtasks(policy, kind=Line, *args, **kwargs):
    return train.dispatch(object)(policy, partial(with_subtasks, kind), *args, **kwargs)


QUICK = {"tau": 0.2, "critic_lr": 1e-2}
ON_CHAIN = {"tau": 0.2, "actor_lr": 3e-3, "critic_lr": 2e-2}
HARD = {"q": main_q, "chain_options": ON_CHAIN}
SOFT = {"q": main_q, "chain_options": ON_CHAIN | {"alpha": 0, "tune_alpha": False}}


CASES = [
    PolicyCase("SACPolicy", new_sac, **SOFT),
    PolicyCase("DDPGPolicy", new_ddpg, **HARD),
    PolicyCase("HIUSACPolicy", new_hiu_sac, **SOFT),
    PolicyCase("HIUDDPGPolicy", new_hiu_ddpg, **HARD),
]
RUNS = {
    "sac": f"sac {ONLINE} --steps 60 --icvf icvf --shaping.goal [0.8,1]",
    "ddpg": f"ddpg {ONLINE} --steps 60",
    "hiu-ddpg": f"hiu-ddpg {ONLINE} {SPLIT}",
    "hiu-sac": f"hiu-sac {ONLINE} {SPLIT}",
}
