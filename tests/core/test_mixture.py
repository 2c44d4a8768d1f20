"""A mixture of Gaussians, against torch's own and against exact sums."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

from tianshou_ext.nn.gaussian import Gaussian
from tianshou_ext.nn.mixture import Mixture, head_size

SIZE, ROWS = 2, 3
mixtures = given(components=st.integers(1, 5), seed=st.integers(0, 1000))


def random_mixture(components):
    return Mixture.from_head(0.5 * torch.randn(ROWS, head_size(components, SIZE)), SIZE)


def in_torch(mixture):
    mean, log_std = (x.transpose(0, 1) for x in mixture.components)
    weights = Categorical(logits=mixture.log_weights.T)
    return MixtureSameFamily(weights, Independent(Normal(mean, log_std.exp()), 1))


@mixtures
def test_densities_and_samples_are_torchs(components, seed):
    torch.manual_seed(seed)
    mixture = random_mixture(components)
    samples, theirs = mixture.samples(4000), in_torch(mixture)
    torch.testing.assert_close(mixture.nll(samples), -theirs.log_prob(samples))
    assert ((samples.mean(0) - theirs.mean).abs() < 0.1 * theirs.stddev).all()
    assert ((samples.std(0) / theirs.stddev - 1).abs() < 0.15).all()


@mixtures
def test_both_divergences_bound_the_true_one(components, seed):
    torch.manual_seed(seed)
    q, p, single = random_mixture(components), random_mixture(components), random_mixture(1)
    for ours, bound in ((q, q.kl(p)), (single, p.kl_from(Gaussian(*(x[0] for x in single.components))))):
        samples = ours.samples(4000)
        gaps = p.nll(samples) - ours.nll(samples)
        assert (bound > gaps.mean(0) - 0.1 * gaps.std(0)).all()
    assert not q.kl(q).any()


def test_an_expectation_has_the_exact_gradient_on_average():
    head = torch.randn(1, head_size(3, SIZE)).requires_grad_()
    one, many = Mixture.from_head(head, SIZE), Mixture.from_head(head.expand(200_000, -1), SIZE)
    second_moments = (one.components.mean.square() + (2 * one.components.log_std).exp()).sum(-1)
    exact = (one.log_weights.exp() * second_moments).sum()
    estimate = many.expectation(lambda samples: samples.square().sum(-1)).mean()
    assert estimate.item() == pytest.approx(exact.item(), rel=0.02)
    ours, true = (torch.autograd.grad(value, head)[0] for value in (estimate, exact))
    assert (ours - true).norm() < 0.03 * true.norm()


def test_of_equally_heavy_components_the_mode_is_one_and_not_their_mean():
    assert Mixture.from_head(torch.tensor([[-1.0, 0.0, 1.0, 0.0, 0.0]]), 1).mode().abs().item() == 1
