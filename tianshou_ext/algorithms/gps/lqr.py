"""The best linear-Gaussian controller within a KL of a reference, for all conditions at once."""

import warnings
from itertools import count

import torch
from torch import Tensor

from tianshou_ext.algorithms.gps.models import LinearGaussian, Moments, Quadratic, apply, pick, symmetric

SMALLEST_ETA, LARGEST_ETA, SEARCH_ROUNDS = 1e-8, 1e16, 50


def backward_pass(dynamics: LinearGaussian, cost: Quadratic) -> tuple[LinearGaussian, Tensor]:
    """The controller that minimises the cost less its own entropy, and where that failed [M].

    It fails where Q's curvature in the action is not positive definite.
    """
    (n_conditions, horizon, n_states, size), steps = dynamics.gain.shape, []
    x, u = slice(n_states), slice(n_states, size)
    v_xx, v_x = torch.zeros_like(dynamics.cov[:, 0]), torch.zeros_like(dynamics.offset[:, 0])
    identity = torch.eye(size - n_states).to(v_x)
    failed = v_x.new_zeros(n_conditions, dtype=torch.bool)
    for t in reversed(range(horizon)):
        f_z, f = dynamics.gain[:, t], dynamics.offset[:, t]
        q_zz = symmetric(cost.hessian[:, t] + f_z.mT @ v_xx @ f_z)
        q_z = cost.gradient[:, t] + apply(f_z.mT, v_x + apply(v_xx, f))
        factor, error = torch.linalg.cholesky_ex(q_zz[:, u, u])
        failed |= error != 0
        cov = torch.cholesky_solve(identity, factor)
        gain, offset = -cov @ q_zz[:, u, x], -apply(cov, q_z[:, u])
        v_xx = symmetric(q_zz[:, x, x] + q_zz[:, x, u] @ gain)
        v_x = q_z[:, x] + apply(q_zz[:, x, u], offset)
        steps.append((gain, offset, cov))
    return LinearGaussian(*(torch.stack(part[::-1], 1) for part in zip(*steps, strict=True))), failed


def forward_pass(dynamics: LinearGaussian, controller: LinearGaussian, start: Moments) -> Moments:
    """The mean [M, T, D] and covariance of z = [x; u] at each step, from the first state's."""
    (mean, cov), steps = start, []
    for t in range(dynamics.gain.shape[1]):
        acting, moving = pick(controller, slice(None), t), pick(dynamics, slice(None), t)
        ux = acting.gain @ cov
        z_mean = torch.cat([mean, acting.mean(mean)], -1)
        z_cov = torch.cat(
            [torch.cat([cov, ux.mT], -1), torch.cat([ux, ux @ acting.gain.mT + acting.cov], -1)], -2
        )
        mean, cov = moving.mean(z_mean), moving.gain @ z_cov @ moving.gain.mT + moving.cov
        steps.append((z_mean, z_cov))
    return Moments(*(torch.stack(part, 1) for part in zip(*steps, strict=True)))


def expected_cost(cost: Quadratic, z: Moments) -> Tensor:
    """At each step, [M, T]."""
    at_mean = cost.constant + ((cost.gradient + apply(cost.hessian, z.mean) / 2) * z.mean).sum(-1)
    return at_mean + _trace(cost.hessian, z.cov) / 2


def kl_divergence(controller: LinearGaussian, reference: LinearGaussian, z: Moments) -> Tensor:
    """KL(controller ‖ reference) at each step [M, T], over the states that the controller visits."""
    n_actions, n_states = controller.gain.shape[-2:]
    x_mean, x_cov = z.mean[..., :n_states], z.cov[..., :n_states, :n_states]
    precision, slope = reference.precision(), reference.gain - controller.gain
    gap = reference.mean(x_mean) - controller.mean(x_mean)
    trace = _trace(precision, controller.cov + slope @ x_cov @ slope.mT)
    quadratic = trace + (gap * apply(precision, gap)).sum(-1)
    return (0.5 * (reference.cov.logdet() - controller.cov.logdet() - n_actions + quadratic)).clamp(min=0)


def solve(
    dynamics: LinearGaussian, cost: Quadratic, reference: LinearGaussian, eta: Tensor
) -> tuple[LinearGaussian, Tensor]:
    """Minimise cost + η·KL(controller ‖ reference), for each condition's η [M].

    Where that has no minimum, η is raised until it has. The η that was used is returned too.
    """
    identity = torch.eye(reference.cov.shape[-1]).to(eta).expand_as(reference.cov)
    deviation = torch.cat([-reference.gain, identity], -1)  # from z to u − gain·x
    pull = deviation.mT @ reference.precision()
    kl_hessian, kl_gradient, used = pull @ deviation, -apply(pull, reference.offset), eta
    for retry in count():
        weight = used[:, None, None]
        hessian = (cost.hessian + weight[..., None] * kl_hessian) / weight[..., None]
        gradient = (cost.gradient + weight * kl_gradient) / weight
        controller, failed = backward_pass(dynamics, cost._replace(hessian=hessian, gradient=gradient))
        if not failed.any():
            break
        used = torch.where(failed, eta + 1e-4 * 2.0**retry, used)
        if not dynamics.gain.isfinite().all():
            raise FloatingPointError("no controller can be found: the fitted dynamics hold NaN")
        if used.max() >= LARGEST_ETA:
            raise FloatingPointError(
                "no controller can be found, though the dynamics are finite: check the cost"
            )
    return controller, used


def constrained_step(
    dynamics: LinearGaussian,
    cost: Quadratic,
    reference: LinearGaussian,
    start: Moments,
    eta: Tensor,
    budget: float,
) -> tuple[LinearGaussian, Tensor, Tensor]:
    """The cheapest controllers whose total KL is within 10% of `budget`, with their η [M] and KL [M].

    The KL falls as η grows, so each condition narrows a bracket on η until it is done.
    """
    best = LinearGaussian(*map(torch.empty_like, reference))
    eta, trial, kl = eta.clone(), eta.clone(), torch.empty_like(eta)
    low, high = torch.full_like(eta, SMALLEST_ETA), torch.full_like(eta, LARGEST_ETA)
    searching = torch.ones_like(eta, dtype=torch.bool)
    for _ in range(SEARCH_ROUNDS):
        moving, near = pick(dynamics, searching), pick(reference, searching)
        found, eta[searching] = solve(moving, pick(cost, searching), near, trial[searching])
        kl[searching] = kl_divergence(found, near, forward_pass(moving, found, pick(start, searching))).sum(1)
        for kept, new in zip(best, found, strict=True):
            kept[searching] = new
        searching = ~((kl - budget).abs() < 0.1 * budget)
        if not searching.any():
            break
        slack = kl < budget
        low, high = low.where(slack, eta), eta.where(slack, high)
        middle = (low * high).sqrt()
        trial = torch.where(slack, middle.maximum(high / 10), middle.minimum(10 * low))
    if (over := searching & ~(kl < budget)).any():
        message = f"conditions {over.nonzero()[:, 0].tolist()} ended above their KL budget of {budget:.3g}"
        warnings.warn(f"{message}, at up to {kl[over].max():.3g}", RuntimeWarning, stacklevel=2)
    return best, eta, kl


def next_multiplier(multiplier: float, predicted: float, actual: float, low: float, high: float) -> float:
    """The KL step's multiplier grows if over half of the predicted improvement came true."""
    factor = min(max(predicted / (2 * max(1e-4, predicted - actual)), 0.1), 5.0)
    return min(max(multiplier * factor, low), high)


def _trace(a: Tensor, symmetric_b: Tensor) -> Tensor:
    return (a * symmetric_b).sum((-2, -1))
