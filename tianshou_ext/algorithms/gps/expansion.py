"""The user's cost, and its quadratic model from autograd."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import grad, grad_and_value, jacrev, vmap

from tianshou_ext.algorithms.gps.models import Quadratic, apply, outer
from tianshou_ext.errors import InputError, require

Cost = Callable[[Tensor, Tensor, Tensor], Tensor]

SHARES_TRIED = 64  # of a Newton step, each √2 times shorter than the last


def derivatives(cost: Cost, z: Tensor, n_states: int) -> tuple[Tensor, Tensor, Tensor]:
    """The value, gradient and Hessian of cost(x, u, t) at every point of rollouts z [M, T, N, D]."""

    def of_point(point: Tensor, t: Tensor) -> Tensor:
        value = cost(point[:n_states], point[n_states:], t)
        found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        require(found == (), f"the cost must return a torch scalar for one state and action, not {found}")
        return value

    points, times = z.flatten(0, 2), _times(z)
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
        x = slice(n_states)
        curvature[..., x, x] += _damping(cost, z, gradient[..., x], curvature[..., x, x])
    return mean_quadratic(z, value, gradient, curvature), value


def _damping(cost: Cost, z: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
    """The curvature in the state to add, for a Newton step to end where the cost along it is least.

    A distance has no curvature towards its target, so its expansion would draw a controller far past that.
    A quadratic cost gets nothing.
    """
    n_states = gradient.shape[-1]
    step = -torch.linalg.solve(curvature + 1e-8 * torch.eye(n_states).to(z), gradient)
    shares = 0.5 ** (torch.arange(SHARES_TRIED).to(z) / 2)
    x, u, t = z[..., :n_states], z[..., n_states:].flatten(0, 2), _times(z)
    values = torch.stack([vmap(cost)((x + share * step).flatten(0, 2), u, t) for share in shares])
    values = values.where(values.isfinite(), torch.inf)
    least = values.amin(0)
    longest = (values <= least + 1e-9 * (1 + least.abs())).int().argmax(0)  # a tie is no reason to damp
    descent = -(gradient * step).sum(-1).clamp(max=-1e-30)
    return ((1 / shares[longest].view_as(descent) - 1) / descent)[..., None, None] * outer(gradient)


def _times(z: Tensor) -> Tensor:
    """The step of each point of the rollouts, flattened."""
    return torch.arange(z.shape[1], device=z.device)[:, None].expand(z.shape[:3]).flatten()


def mean_quadratic(z: Tensor, value: Tensor, gradient: Tensor, curvature: Tensor) -> Quadratic:
    """Expansions about the points z [M, T, N, D], moved to absolute coordinates and averaged over N."""
    slope = apply(curvature, z)
    constant = value + ((slope / 2 - gradient) * z).sum(-1)
    return Quadratic(curvature.mean(2), (gradient - slope).mean(2), constant.mean(2))
