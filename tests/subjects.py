"""Every policy, small, as the contract suite takes it. A new policy adds one `Subject` here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import torch

import tianshou_ext as ext
from encoders import fit_sprites
from tests import stock
from tests.tasks import DictLine, Line, PixelLine, line_demonstrations
from tianshou_ext.host import OfflineBase, OnPolicyBase
from tianshou_ext.nn.seeding import seeded
from tianshou_ext.policies.objects.discovery import random_frames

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


def new_ppo(kind=Line, **options):
    return ext.ObjectCentricPPOPolicy(**spaces_of(kind) | {"width": 32} | options)


@cache
def line_sprites():
    with seeded(0, torch.device("cpu")):
        return fit_sprites(random_frames(PixelLine(), 100, seed=0), tile=4, max_sprites=6, updates=10)


def new_ocarl(kind=PixelLine, **options):
    return ext.OCARLPolicy(**spaces_of(kind) | {"detector": line_sprites(), "tile": 4} | options)


def new_smorl(kind=PixelLine, **options):
    return ext.SMORLPolicy(**spaces_of(kind) | {"detector": line_sprites()} | options)


def actor_critic(name, **fixed):
    def new(kind=Line, **options):
        return getattr(ext, name)(**spaces_of(kind) | {"networks": {"width": 16}} | fixed | options)

    return new


new_sac, new_ddpg = actor_critic("SACPolicy"), actor_critic("DDPGPolicy")
new_hiu_sac, new_hiu_ddpg = (actor_critic(name, n_subtasks=2) for name in ("HIUSACPolicy", "HIUDDPGPolicy"))


def line_cost(x, u, t):
    return (x.sum() - 1) ** 2 + 0.1 * (u[0] - 2) ** 2


def new_mdgps(kind=Line, **options):
    small = {"cost": line_cost, "n_conditions": 2, "horizon": 12, "width": 16, "fit_updates": 5}
    return ext.MDGPSPolicy(**spaces_of(kind) | small | options)


def train(policy, kind=Line, updates=12, buffer=None, batch_size=32):
    if isinstance(policy, ext.MDGPSPolicy):
        policy.cost = policy.cost or line_cost
        collector = stock.collector_for(policy, lambda: ext.Conditions(kind(goal=9), [0, 1]), count=2)
        return stock.train_on_policy(policy, collector, min(updates, 3), 48, batch_size)
    if isinstance(policy, OnPolicyBase):
        return stock.train_on_policy(policy, stock.collector_for(policy, kind), updates, 16, 16)
    if getattr(policy, "n_subtasks", 0):
        kind = partial(with_subtasks, kind)
    if isinstance(policy, OfflineBase):
        return stock.train_offline(policy, line_demonstrations(type(kind())), updates, batch_size)
    return stock.train_off_policy(policy, stock.collector_for(policy, kind, buffer), updates, batch_size)


def with_subtasks(kind=Line):
    return ext.SubtaskRewards(kind(), lambda _, action, *__: [action[0] - 2, 2 - action[0]])


def actor_critic_value(policy, obs):
    obs = policy.observations(obs)
    return policy.critics(obs, policy.actor(obs).act)[:, -1].mean().item()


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
    value_options: dict = field(default_factory=lambda: {"reward_scale": 1.0, "tau": 0.2})  # to learn it fast
    acts: bool = True
    replays: bool = True
    kinds: tuple = (Line, DictLine, PixelLine)  # the observations that it reads
    updates: int = 60

    @property
    def kind(self):
        return self.kinds[0]


QUICK = {"targets": {"tau": 0.2}, "optimizer": {"critic_lr": 1e-2}}
HARD = {"value": actor_critic_value, "value_options": QUICK}
SOFT = {"value": actor_critic_value, "value_options": QUICK | {"entropy": {"alpha": 0, "tune": False}}}


SUBJECTS = [
    Subject("SkillVAEPolicy", new_skills),
    Subject("SkillPriorSACPolicy", new_skill_sac, frozen=("skills",), value=sac_value),
    Subject("TDMPCPolicy", new_tdmpc, value=tdmpc_value),
    Subject("TDMPCPriorPolicy", new_skill_tdmpc, frozen=("skills",), value=tdmpc_value),
    Subject("ICVFPolicy", new_icvf, acts=False),
    Subject(
        "ObjectCentricPPOPolicy",
        new_ppo,
        value=lambda policy, obs: policy.values(obs).item(),
        value_options={"return_scaling": False},
        replays=False,
    ),
    Subject("OCARLPolicy", new_ocarl, kinds=(PixelLine,), updates=8),
    Subject("SMORLPolicy", new_smorl, kinds=(PixelLine,), updates=8),
    Subject("SACPolicy", new_sac, **SOFT),
    Subject("DDPGPolicy", new_ddpg, **HARD),
    Subject("HIUSACPolicy", new_hiu_sac, **SOFT),
    Subject("HIUDDPGPolicy", new_hiu_ddpg, **HARD),
    Subject("MDGPSPolicy", new_mdgps, kinds=(Line, DictLine), updates=3),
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
