"""The planner's networks on the kernels. The updates stay in torch."""

from typing import Any

from tianshou_ext.algorithms.tdmpc.networks import Actor, LatentModel
from tianshou_ext.kernels.acting import with_kernels
from tianshou_ext.kernels.views import Views, needs


def planning_networks(policy: Any, views: Views) -> tuple[LatentModel, Actor]:
    """Stand-ins for the model and the actor, on the same weights."""
    needs(policy.config.act_with == "planner", "it acts with the actor alone")
    needs(not policy.config.mixed_precision, "the kernel has no mixed_precision")
    model = with_kernels(views, policy.model, "dynamics", "reward", "critics", "termination")
    return model, with_kernels(views, policy.actor, "net")
