"""This family's small policy for the contract suite, and a tiny command for its recipe."""

from functools import cache

import numpy as np
import torch

import tianshou_ext as ext
from tests import host_training
from tests.bc.cases import new_bc
from tests.cases import PolicyCase, with_small_sizes
from tests.commands import ONLINE
from tests.tasks import Line, line_arrays

SMALL = {"width": 32, "critic_warmup": 2, "samples": 4}


def rewarded_demonstrations(kind=Line):
    """Those that drift to the right reach the goal."""
    episodes = []
    for one in line_arrays(kind):
        reached = len(one["act"]) < 12
        rew = np.append(np.zeros(len(one["act"]) - 1), float(reached))
        episodes.append(ext.Episode(ext.load_episodes([one])[0].obs, one["act"], rew, reached))
    return ext.Episodes(episodes)


@cache
def trained_clone(kind=Line):
    """Shared between tests, and made without moving their random streams."""
    numpy_state = np.random.get_state()
    with torch.random.fork_rng():
        np.random.seed(0)
        torch.manual_seed(0)
        data = rewarded_demonstrations(kind)
        clone = host_training.train_offline(new_bc(kind, head="flow"), data, 20)
    np.random.set_state(numpy_state)
    return clone, data


@with_small_sizes
def new_refine(kind=Line, **options):
    clone, data = trained_clone(kind)
    return ext.RefinePolicy(**{"clone": clone, "demonstrations": data} | SMALL | options)


def over_encoder(kind, encoder):
    clone = host_training.train_offline(new_bc(kind, encoder=encoder), rewarded_demonstrations(kind), 2)
    return new_refine(kind, clone=clone)


CASES = [PolicyCase("RefinePolicy", new_refine, with_encoder=over_encoder, frames=0)]
FLAGS = " ".join(f"--policy.{name} {value}" for name, value in SMALL.items())
RUNS = {"refine": f"refine {ONLINE} --bc bc --steps 200 --policy.assume_success true {FLAGS}"}
