"""Linear-Gaussian models from a few rollouts, with a prior that supplies what they do not span."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

from tianshou_ext.algorithms.gps.models import LinearGaussian, apply, outer, symmetric
from tianshou_ext.errors import InputError

POINTS_PER_CLUSTER = 40
MOST_POINTS = 2000  # more add little to a prior, and would make long horizons cost more than their share


class Prior(NamedTuple):
    """Normal-inverse-Wishart: a mean [..., Z], a scatter [..., Z, Z], and how many points each is worth."""

    mean: Tensor
    scatter: Tensor
    mean_count: float
    scatter_count: float


def fit_linear_gaussian(points: Tensor, prior: Prior, n_in: int, ridge: Tensor | float) -> LinearGaussian:
    """The law of b given a, from points [..., N, Z] = [a; b]. It passes through the points' own mean."""
    n, mean = points.shape[-2], points.mean(-2)
    centred, pull = points - mean[..., None, :], n * prior.mean_count / (n + prior.mean_count)
    scatter = centred.mT @ centred + prior.scatter + pull * outer(mean - prior.mean)
    joint = symmetric(scatter / (n + prior.scatter_count))
    aa = joint[..., :n_in, :n_in] + ridge * torch.eye(n_in).to(joint)
    gain = torch.cholesky_solve(joint[..., :n_in, n_in:], torch.linalg.cholesky(aa)).mT
    cov = symmetric(joint[..., n_in:, n_in:] - gain @ aa @ gain.mT)
    return LinearGaussian(gain, mean[..., n_in:] - apply(gain, mean[..., :n_in]), cov)


def transitions(z: Tensor, n_states: int) -> Tensor:
    """Rollouts [M, T, N, D] of z = [x; u] to points [M, T − 1, N, D + dX] = [z; next x]."""
    return torch.cat([z[:, :-1], z[:, 1:, :, :n_states]], -1)


def fit_dynamics(z: Tensor, n_states: int, prior: Prior) -> LinearGaussian:
    """The next state given z, from rollouts [M, T, N, D]. The last step has no successor, and is zeros."""
    fitted = fit_linear_gaussian(transitions(z, n_states), prior, z.shape[-1], ridge=1e-6)
    return LinearGaussian(*(torch.cat([part, torch.zeros_like(part[:, :1])], 1) for part in fitted))


def linearize_policy(x: Tensor, mean_action: Tensor, variance: Tensor, prior: Prior) -> LinearGaussian:
    """The global policy near the states x [M, T, N, dX], from its means there and its variance [dU]."""
    ridge = x.new_zeros(x.shape[1], 1, 1)
    ridge[0] = 1e-8  # all rollouts start in one state
    fitted = fit_linear_gaussian(torch.cat([x, mean_action], -1), prior, x.shape[-1], ridge)
    return fitted._replace(cov=fitted.cov + variance.diag())


def constant_prior(n_states: int, n_actions: int, device: torch.device, strength: float = 1e-4) -> Prior:
    """A weak ridge. The gain is 0 in directions that the rollouts do not span."""
    scales = torch.tensor([1.0] * n_states + [1e-5] * n_actions, dtype=torch.float64, device=device)
    return Prior(torch.zeros_like(scales), strength * scales.diag(), 0.0, strength)


def mixture_prior(points: Tensor, pool: Tensor, max_clusters: int) -> Prior:
    """A prior for each step's `points` [M, T, N, Z], from a mixture on each condition's `pool` [M, n, Z]."""
    pool = pool[:, torch.randperm(pool.shape[1])[:MOST_POINTS]]
    count = min(max_clusters, max(2, pool.shape[1] // POINTS_PER_CLUSTER))
    priors = [
        prior_from_clusters(own, *fit_mixture(pooled, count), pool.shape[1])
        for own, pooled in zip(points, pool, strict=True)
    ]
    means, scatters = torch.stack([p.mean for p in priors]), torch.stack([p.scatter for p in priors])
    return priors[0]._replace(mean=means, scatter=scatters)


def fit_mixture(points: Tensor, clusters: int) -> tuple[Tensor, Tensor, Tensor]:
    """The weights [J], means [J, Z] and covariances [J, Z, Z] of a Gaussian mixture on points [n, Z]."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import, and acting does not need it
    from sklearn.mixture import GaussianMixture

    seed = int(torch.randint(2**31, ()))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # a rough fit will do
        try:
            mixture = GaussianMixture(clusters, tol=1e-2, random_state=seed).fit(points.cpu().numpy())
        except ValueError:
            largest = points.abs().max()
            raise InputError(
                f"no mixture fits states or actions as large as {largest:.3g}: scale them down"
            ) from None
    weights, means, covs = map(points.new_tensor, (mixture.weights_, mixture.means_, mixture.covariances_))
    return weights, means, covs


def prior_from_clusters(points: Tensor, weights: Tensor, means: Tensor, covs: Tensor, n_fitted: int) -> Prior:
    """The moments of the clusters that are responsible for points [..., N, Z], worth one point."""
    log_density = MultivariateNormal(means, covs, validate_args=False).log_prob(points[..., None, :])
    shares = (log_density + weights.log()).softmax(-1).mean(-2)
    mean, gaps = shares @ means, means - (shares @ means)[..., None, :]
    cov = torch.einsum("...j,jab->...ab", shares, covs) + (shares[..., None] * gaps).mT @ gaps
    return Prior(mean, cov, 1.0, max(n_fitted - 2 - means.shape[1], 0) / n_fitted)
