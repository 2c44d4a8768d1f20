"""This family's small policies for the contract suite, and a tiny command for each of its recipes."""

import tianshou_ext as ext
from tests.cases import PolicyCase, spaces_of, with_small_sizes
from tests.commands import ONLINE
from tests.skills.cases import ON_CHAIN, over_encoder, trained_skills
from tests.tasks import Line
from tianshou_ext.algorithms.tdmpc.config import TDMPCConfig, TDMPCPriorConfig

SMALL_PLANNER = {
    "latent_size": 8,
    "width": 32,
    "encoder_width": 32,
    "samples": 24,
    "elites": 6,
    "schedule": 0,
}


@with_small_sizes
def new_tdmpc(kind=Line, **options):
    return ext.TDMPCPolicy(**spaces_of(kind) | SMALL_PLANNER | options)


@with_small_sizes
def new_skill_tdmpc(kind=Line, skills=None, **options):
    defaults = SMALL_PLANNER | {"distill_updates": 5}
    return ext.TDMPCPriorPolicy(skills=skills or trained_skills(kind), **defaults | options)


def latent_q(policy, obs, act):
    return policy.model.values(policy.model.encoder(obs), act).mean(0)


QUICK = {"reward_scale": 1.0, "tau": 0.2, "lr": 5e-3, "unroll_steps": 1}

CASES = [
    PolicyCase(
        "TDMPCPolicy", new_tdmpc, q=latent_q, chain_options=QUICK, frames=1 + TDMPCConfig.unroll_steps
    ),
    PolicyCase(
        "TDMPCPriorPolicy",
        new_skill_tdmpc,
        frozen=("skills",),
        q=latent_q,
        chain_options=ON_CHAIN | QUICK,
        with_encoder=over_encoder(new_skill_tdmpc),
        frames=2 * (1 + TDMPCPriorConfig.unroll_steps),
    ),
]
RUNS = {
    "tdmpc": f"tdmpc {ONLINE} --steps 300 --warmup-updates 6 --policy.action_repeat 3 --prioritized true",
    "skill-tdmpc": f"skill-tdmpc {ONLINE} --skills skills --steps 300 --policy.distill_updates 3 "
    "--icvf icvf --shaping.goal [0.8,1]",
}
