"""The user's cost, and its quadratic model from autograd."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import grad, grad_and_value, jacrev, vmap

from tianshou_ext.algorithms.gps.models import Quadratic, apply
from tianshou_ext.errors import InputError, require

Cost = Callable[[Tensor, Tensor, Tensor], Tensor]


def derivatives(cost: Cost, z: Tensor, n_states: int) -> tuple[Tensor, Tensor, Tensor]:
    """The value, gradient and Hessian of cost(x, u, t) at every point of rollouts z [M, T, N, D]."""

    def of_point(point: Tensor, t: Tensor) -> Tensor:
        value = cost(point[:n_states], point[n_states:], t)
        found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        require(found == (), f"the cost must return a torch scalar for one state and action, not {found}")
        return value

    points = z.flatten(0, 2)
    times = torch.arange(z.shape[1], device=z.device)[:, None].expand(z.shape[:3]).flatten()
    try:
        gradient, value = vmap(grad_and_value(of_point))(points, times)
        curvature = vmap(jacrev(grad(of_point)), chunk_size=4096)(points, times)
    except (RuntimeError, IndexError, TypeError) as error:
        raise InputError(
            f"cost(x, u, t) failed on float64 tensors x [{n_states}], u [{z.shape[-1] - n_states}] and a "
            f"scalar t. It must be all torch, with torch.where in place of `if`: {error}"
        ) from None
    return tuple(part.to(z).unflatten(0, z.shape[:3]) for part in (value, gradient, curvature))


def expand_cost(cost: Cost, z: Tensor, n_states: int, convexify: bool) -> tuple[Quadratic, Tensor]:
    """The mean over rollouts of the cost's second-order expansions, and its values [M, T, N]."""
    value, gradient, curvature = derivatives(cost, z, n_states)
    for name, part in (("value", value), ("gradient", gradient), ("Hessian", curvature)):
        for condition, t, *_ in (~part.isfinite()).nonzero()[:1].tolist():
            raise InputError(
                f"the cost's {name} is not finite in condition {condition} at step {t}: "
                "write a distance as sqrt(d·d + a small number)"
            )
    if convexify:
        scales, axes = torch.linalg.eigh(curvature)
        curvature = axes * scales.clamp(min=0)[..., None, :] @ axes.mT
    return mean_quadratic(z, value, gradient, curvature), value


def mean_quadratic(z: Tensor, value: Tensor, gradient: Tensor, curvature: Tensor) -> Quadratic:
    """Expansions about the points z [M, T, N, D], moved to absolute coordinates and averaged over N."""
    slope = apply(curvature, z)
    constant = value + ((slope / 2 - gradient) * z).sum(-1)
    return Quadratic(curvature.mean(2), (gradient - slope).mean(2), constant.mean(2))
