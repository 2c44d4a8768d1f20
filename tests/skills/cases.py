"""This family's small policies for the contract suite, and a tiny command for each of its recipes."""

from functools import cache

import numpy as np
import torch
from torch import nn

import tianshou_ext as ext
from tests import host_training
from tests.cases import PolicyCase, spaces_of, with_small_sizes
from tests.commands import LINE, ONLINE, SHORT
from tests.tasks import Line, line_demonstrations
from tianshou_ext.nn.seeding import seeded


@with_small_sizes
def new_skills(kind=Line, **options):
    return ext.SkillVAEPolicy(**spaces_of(kind) | {"skill_length": 3, "skill_size": 2, "width": 32} | options)


@cache
def trained_skills(kind=Line, updates=20):
    """Shared between tests, and made without moving their random streams."""
    numpy_state = np.random.get_state()
    with torch.random.fork_rng():
        np.random.seed(0)
        torch.manual_seed(0)
        skills = host_training.train_offline(new_skills(kind, lr=3e-3), line_demonstrations(kind), updates)
    np.random.set_state(numpy_state)
    return skills


@with_small_sizes
def new_skill_sac(kind=Line, skills=None, **options):
    return ext.SkillPriorSACPolicy(skills=skills or trained_skills(kind), **{"width": 32} | options)


def over_encoder(new):
    """For a learner over skills, which have the encoder."""

    def with_encoder(kind, encoder):
        skills = host_training.train_offline(new_skills(kind, encoder=encoder), line_demonstrations(kind), 2)
        return new(kind, skills)

    return with_encoder


class PlainDecoder(nn.Module):
    """A decoder whose action is the skill itself, so that a skill's exact value is known."""

    def forward(self, features, skill):
        return skill[:, None]


with seeded(0, torch.device("cpu")):
    ON_CHAIN = {
        "skills": new_skills(decoder=PlainDecoder(), skill_size=1, skill_range=1.0),
        "alpha": 0.0,
        "tune_alpha": False,
    }
ON_CHAIN |= {"reward_scale": 1.0, "tau": 0.2}

CASES = [
    PolicyCase("SkillVAEPolicy", new_skills, frames=1 + 3),
    PolicyCase(
        "SkillPriorSACPolicy",
        new_skill_sac,
        frozen=("skills",),
        with_encoder=over_encoder(new_skill_sac),
        frames=2 * 2,
        q=lambda policy, obs, act: policy.critic(obs, act).mean(0),
        chain_options=ON_CHAIN | {"actor_lr": 7e-4, "critic_lr": 1e-2},
    ),
]
RUNS = {
    "skills": f"skills {LINE} {SHORT} --data data.npz --steps 25 --eval-every 5 --policy.skill_length 3",
    "skill-sac": f"skill-sac {ONLINE} --skills skills --steps 300",
}
