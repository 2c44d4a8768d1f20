"""Each rule and loop against its oracle, which is torch, for any sizes and layouts."""

import math

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from tianshou_ext.nn.optim import adam, gradient_step
from tianshou_ext.tape import Tape, loops, passes
from tianshou_ext.tape.formulas import View
from tianshou_ext.tape.steps import Call

few = settings(max_examples=3, report_multiple_bugs=False)
shapes = st.lists(st.integers(1, 7) | st.integers(15, 40), min_size=2, max_size=3).map(tuple)


def steps_of(tape):
    (history,) = tape._histories.values()
    return history.recordings[0].program.steps


def assert_replays(function, *shapes, in_loops=True):
    """On other numbers than it was recorded with."""
    tape = Tape()
    torch.manual_seed(0)
    for _ in range(2):
        inputs = [torch.randn(shape) for shape in shapes]
        ours, theirs = tape(function, *inputs), function(*inputs)
    assert tape.obstacle == ""
    assert not in_loops or not [step.function for step in steps_of(tape) if isinstance(step, Call)]
    for actual, expected in zip(ours, theirs, strict=True):
        largest = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.is_floating_point() else 0
        torch.testing.assert_close(
            actual, expected.detach(), rtol=1e-4, atol=1e-5 * largest + 2e-6, equal_nan=True
        )
    return tape


def with_gradients(*functions):
    def all_of(x, y, seed):
        results = []
        for function in functions:
            inputs = [one.detach().requires_grad_() for one in (x, y)]
            results.append(output := function(*inputs))
            if output.requires_grad:
                total = (output * seed.flatten()[0] + output.square() / 8).sum()
                results += [x for x in torch.autograd.grad(total, inputs, allow_unused=True) if x is not None]
        return results

    return all_of


GROUPS = {
    "arithmetic": [
        lambda x, y: 2 - x.add(y, alpha=3) * x.sub(y, alpha=0.5) / (1.5 + y.abs()),
        lambda x, y: x.addcmul(x, y, value=-2).addcdiv(x, y.square() + 1, value=3).neg(),
        lambda x, y: x.lerp(y, 0.3) + x.lerp(y, 0.8) * x.lerp(y, y.detach().sigmoid()),
        lambda x, y: (x**2 + 1).sqrt() + (y**2 + 1).reciprocal() + x**3 + (x.detach().abs() + 1).rsqrt(),
        lambda x, y: x.exp() * (y.abs() + 0.1).log(),
        lambda x, y: x * 0.7 ** torch.arange(x.shape[-1], dtype=x.dtype),
    ],
    "masks": [
        lambda x, y: x.maximum(y) - 2 * x.minimum(y),
        lambda x, y: x.clamp(-0.5, 0.2) + y.clamp(min=0.1) - y.clamp(max=-0.1),
        lambda x, y: x.where((x > y) & ~(y >= 1) | (x < -1), 2 * y).masked_fill(y <= 0, 3),
        lambda x, y: (x > 0) != (y > 0),
        lambda x, y: (x > y).sum(0),
    ],
    "activations": [
        lambda x, y: x.relu() + F.leaky_relu(y, 0.2) + F.hardtanh(y, -0.3, 0.6),
        lambda x, y: x.tanh() * y.sigmoid() + F.softplus(9 * x, beta=2) / 9,
        lambda x, y: F.silu(x) + F.gelu(y, approximate="tanh") + F.elu(x, 0.7) + F.elu(y + 0, inplace=True),
    ],
    "losses": [
        lambda x, y: F.huber_loss(x, y.detach(), delta=0.7) + F.huber_loss(y, x.detach(), reduction="none"),
        lambda x, y: F.binary_cross_entropy_with_logits(x, y.detach().sigmoid(), y.detach().abs()),
        lambda x, y: x.softmax(0) + y.log_softmax(-1),
    ],
    "reductions": [
        lambda x, y: x.sum(0) + y.mean((0, -1), keepdim=True)[0] + x.mean(),
        lambda x, y: x.amax(-1) - y.amin(-1) + x.detach().max() * y.detach().min() + y.detach().norm(),
        lambda x, y: x.flatten().dot(y.flatten()) / x.numel(),
    ],
    "layer norm": [
        lambda x, y: F.layer_norm(x, x.shape[-1:], eps=0.1) * y,
        lambda x, y: F.layer_norm(x, x.shape[1:], y[0], y[-1], eps=0.1),
    ],
    "layouts": [
        lambda x, y: torch.cat([x, y[..., ::2], x[..., :0]], -1).transpose(0, -1).contiguous(),
        lambda x, y: torch.stack([x[0], y[-1]], -1) * x[0, ..., :1, None],
        lambda x, y: x[None, :, None] * y[:2, None, None],
    ],
}


@pytest.mark.parametrize("group", GROUPS)
@few
@example((3, 35))
@given(shapes)
def test_rules_and_their_gradients(group, shape):
    assert_replays(with_gradients(*GROUPS[group]), shape, shape, (1,))


sizes = st.integers(1, 5) | st.integers(6, 70)


@settings(max_examples=12, report_multiple_bugs=False)
@example(2, 50, 9, 70, False, True)
@given(st.integers(1, 3), sizes, sizes, sizes, st.booleans(), st.booleans())
def test_products_of_any_size_and_layout(members, height, depth, width, flip_left, flip_right):
    def products(left, right, bias):
        left, right = left.mT if flip_left else left, right.mT if flip_right else right
        return (
            torch.baddbmm(bias, left, right, beta=2, alpha=0.5).relu_(),
            left[0] @ right[-1],
            left[0] @ right[0, :, 0],
        )

    left = (members, depth, height) if flip_left else (members, height, depth)
    right = (members, width, depth) if flip_right else (members, depth, width)
    assert_replays(products, left, right, (width,))


@pytest.mark.parametrize("is_wide", [False, True])
def test_the_tiles_of_any_processor(is_wide, monkeypatch):
    monkeypatch.setattr(loops, "has_avx512", lambda: is_wide)
    assert_replays(lambda x, y: [x @ y.mT, x.mT @ x[..., :5]], (2, 13, 35), (2, 150, 35))


@pytest.mark.parametrize(("height", "width", "threads"), [(4, 520, 1), (130, 260, 2)])
def test_a_large_product_goes_to_blas(height, width, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    tape = assert_replays(
        lambda x, y: [F.linear(x, y, y[:, 0]).relu()], (height, width), (width, width), in_loops=False
    )
    assert [step.function for step in steps_of(tape) if isinstance(step, Call)] == [passes._blas_product]


@pytest.mark.skipif(not loops.has_bfloat16(), reason="this processor does not multiply bfloat16")
@settings(max_examples=6, report_multiple_bugs=False)
@example(2, 70, 64, 70, True, True)
@example(1, 9, 5, 33, False, False)
@given(st.integers(1, 2), *[st.integers(4, 70)] * 3, st.booleans(), st.booleans())
def test_bfloat16_rounds_the_factors_alone(members, height, half, width, flip_left, flip_right):
    def layer(left, right, bias):
        return torch.baddbmm(bias, left.mT if flip_left else left, right.mT if flip_right else right).relu_()

    left = torch.randn((members, 2 * half, height) if flip_left else (members, height, 2 * half))
    right = torch.randn((members, width, 2 * half) if flip_right else (members, 2 * half, width))
    for factor in (left, right):
        factor.view(torch.int32).bitwise_or_(1)  # torch breaks a tie in another way
    bias, tape = torch.randn(width), Tape(bfloat16_from=4)
    expected = layer(left.bfloat16().float(), right.bfloat16().float(), bias)
    torch.testing.assert_close(tape(layer, left, right, bias), expected, rtol=1e-5, atol=1e-4)
    assert tape(layer, left * math.nan, right, bias).isnan().all()


@pytest.mark.parametrize(("depth", "least", "is_native"), [(8, 9, True), (9, 8, True), (8, 8, False)])
def test_any_other_product_stays_in_float32(depth, least, is_native, monkeypatch):
    monkeypatch.setattr(passes, "has_bfloat16", lambda: is_native)
    factors = torch.randn(20, depth), torch.randn(depth, 20)
    assert torch.equal(Tape(bfloat16_from=least)(torch.mm, *factors), Tape()(torch.mm, *factors))


def test_loops_are_fused_and_dead_ones_dropped():
    def layer(x, weight):
        x.exp()
        doubled, other = 2 * (x @ weight), x + 1
        return [doubled.relu_(), other]

    assert len(steps_of(assert_replays(layer, (64, 8), (8, 64)))) == 2


def test_a_factor_is_transposed_once_until_it_changes():
    def thrice(x, weight):
        weight = weight + 1
        return [x @ weight.T @ weight.T, x @ weight.mul_(2).T]

    steps = steps_of(assert_replays(thrice, (9, 20), (20, 20)))
    assert sum(isinstance(step.formula, View) for step in steps) == 2


def test_factors_that_would_crowd_the_cache_are_padded():
    *copies, product = steps_of(assert_replays(lambda x, y: [x.T @ y], (128, 128), (128, 256)))
    assert len(copies) == 2 and [factor.strides for factor in product.formula.operands] == [
        (144, 1),
        (272, 1),
    ]


def test_fusing_keeps_what_is_read_again():
    def chain(x, y):
        first = x + 1
        second = first * first.T
        third = (second - y).tanh()
        moved = x.clone()
        moved[1:] = moved[:-1] * 2
        early = moved * 3
        moved += 1
        return (
            second * first,
            third.sum(0),
            (third > 0).float() * 3,
            early - moved,
            (x * y).amax(1),
            (y + 2) @ x,
        )

    assert_replays(chain, (50, 50), (50, 50))


def test_an_operation_without_a_loop_is_left_to_torch():
    def mixed(x, y):
        order = x[:, 0].argsort()
        return x.sin().cumsum(0) * y, y[order] + 1, order + 1, x.double().sum().float() * 2, *x.min(1)

    assert_replays(mixed, (9, 4), (9, 4), in_loops=False)


def test_functions_are_right_to_rounding_and_at_their_ends():
    ends = [0, -0.0, math.inf, -math.inf, math.nan, 100, -100, 1e30, -1e30]
    spread = torch.logspace(-20, 1.9, 500)
    x, tape = torch.cat([torch.tensor(ends), spread, -spread]), Tape()
    functions = torch.exp, torch.log, torch.tanh, torch.sigmoid, F.softplus, F.elu, torch.relu, torch.amax

    def each(x):
        return [function(x) for function in functions]

    for ours, theirs in zip(tape(each, x), each(x.double()), strict=True):
        torch.testing.assert_close(ours, theirs.float(), rtol=1e-6, atol=1e-37, equal_nan=True)
    assert tape.obstacle == ""


@few
@given(st.sampled_from([0.0, 0.1]), st.sampled_from([None, 0.05]), st.integers(1, 40))
@example(0.1, 0.05, 20)
def test_adam(decay, max_norm, width):
    def trained(backend):
        torch.manual_seed(0)
        network, tape = nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 2)), Tape(backend)
        optim = adam(network.parameters(), 0.01, weight_decay=decay, betas=(0.8, 0.99))

        def update(x):
            gradient_step(optim, (network(x) - 1 + torch.randn(2)).square().mean(), max_norm)

        for step in range(6):
            optim.param_groups[0]["lr"] = 0.01 * (1 + step)
            tape(update, np.float32([[step, 1, -2]] * 5))
        assert not tape.obstacle
        return [network.state_dict(), optim.state_dict()["state"], torch.rand(1)]

    torch.testing.assert_close(trained("auto"), trained("torch"), rtol=1e-4, atol=1e-6)
