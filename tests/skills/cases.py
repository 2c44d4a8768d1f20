"""This family's small policies for the contract suite, and a tiny command for each of its recipes."""

from functools import cache

import numpy as np
import torch

import tianshou_ext as ext
from tests import host_training
from tests.cases import PolicyCase, spaces_of
from tests.commands import LINE, ONLINE, SHORT
from tests.tasks import Line, line_demonstrations


def new_skills(kind=Line, **options):
    return ext.SkillVAEPolicy(**spaces_of(kind) | {"horizon": 3, "skill_size": 2, "width": 32} | options)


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


def new_skill_sac(kind=Line, skills=None, **options):
    return ext.SkillPriorSACPolicy(skills=skills or trained_skills(kind), **{"critic_width": 32} | options)


def sac_value(policy, obs):
    skill = policy.select_action(obs, None, deterministic=True)[0]
    return policy.critic(policy.observations(obs), skill).mean().item()


CASES = [
    PolicyCase("SkillVAEPolicy", new_skills),
    PolicyCase("SkillPriorSACPolicy", new_skill_sac, frozen=("skills",), value=sac_value),
]
RUNS = {
    "skills": f"skills {LINE} {SHORT} --data data.npz --steps 25 --eval-every 5 --policy.horizon 3",
    "skill-sac": f"skill-sac {ONLINE} --skills skills --steps 300",
}
