"""Every policy, small, as the contract suite takes it. A new policy adds one `Subject` here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch

import tianshou_ext as ext
from tests import stock
from tests.tasks import Line, line_demonstrations
from tianshou_ext.host import OfflineBase

SMALL_PLANNER = {
    "latent_size": 8,
    "width": 32,
    "encoder_width": 32,
    "samples": 24,
    "elites": 6,
    "schedule": 0,
}


def spaces_of(kind):
    keys = list(kind.keys) if hasattr(kind, "keys") else None
    return {
        "observation_space": kind.observation_space,
        "action_space": kind().action_space,
        "obs_keys": keys,
    }


def new_skills(kind=Line, **options):
    return ext.SkillVAEPolicy(**spaces_of(kind) | {"horizon": 3, "skill_size": 2, "width": 32} | options)


@cache
def trained_skills(kind=Line, updates=20):
    """Shared between tests, and made without moving their random streams."""
    numpy_state = np.random.get_state()
    with torch.random.fork_rng():
        np.random.seed(0)
        torch.manual_seed(0)
        skills = stock.train_offline(new_skills(kind, lr=3e-3), line_demonstrations(kind), updates)
    np.random.set_state(numpy_state)
    return skills


def new_skill_sac(kind=Line, skills=None, **options):
    return ext.SkillPriorSACPolicy(skills=skills or trained_skills(kind), **{"critic_width": 32} | options)


def new_tdmpc(kind=Line, **options):
    return ext.TDMPCPolicy(**spaces_of(kind) | SMALL_PLANNER | options)


def new_skill_tdmpc(kind=Line, skills=None, **options):
    defaults = SMALL_PLANNER | {"distill_updates": 5}
    return ext.TDMPCPriorPolicy(skills=skills or trained_skills(kind), **defaults | options)


def new_icvf(kind=Line, **options):
    spaces = {name: value for name, value in spaces_of(kind).items() if name != "action_space"}
    return ext.ICVFPolicy(**spaces | {"hidden": [16, 8], "members": 2} | options)


def train(policy, kind=Line, updates=12, buffer=None, batch_size=32):
    if isinstance(policy, OfflineBase):
        return stock.train_offline(policy, line_demonstrations(type(kind())), updates, batch_size)
    return stock.train_off_policy(policy, stock.collector_for(policy, kind, buffer), updates, batch_size)


def sac_value(policy, obs):
    skill = policy.choose(obs, None, deterministic=True)[0]
    return policy.critic(policy.observations(obs), skill).mean().item()


def tdmpc_value(policy, obs):
    z = policy.model.encoder(policy.observations(obs))
    return policy.model.values(z, policy.actor(z)).mean().item()


@dataclass(frozen=True)
class Subject:
    name: str
    new: Callable
    frozen: tuple[str, ...] = ()  # sub-modules that training must not change
    value: Callable | None = None  # for those that learn one from rewards
    acts: bool = True


SUBJECTS = [
    Subject("SkillVAEPolicy", new_skills),
    Subject("SkillPriorSACPolicy", new_skill_sac, frozen=("skills",), value=sac_value),
    Subject("TDMPCPolicy", new_tdmpc, value=tdmpc_value),
    Subject("TDMPCPriorPolicy", new_skill_tdmpc, frozen=("skills",), value=tdmpc_value),
    Subject("ICVFPolicy", new_icvf, acts=False),
]


def weights(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def changes_training(new, option, base=None, kind=Line):
    def run(options):
        np.random.seed(0)
        torch.manual_seed(0)
        policy = train(new(**options), partial(kind, goal=0.2), updates=16, batch_size=16)
        return {name: tensor for name, tensor in weights(policy).items() if "alpha" not in name}

    return not same(run(base or {}), run((base or {}) | option))
