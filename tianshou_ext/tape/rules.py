"""Torch's operations as formulas, by their names in ATen. Any other is left to torch.

A rule takes the operation's arguments, with views for tensors, and serves its in-place form too. It raises
`NotImplementedError` for arguments that it does not cover.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tianshou_ext.tape.formulas import Formula, View

Assignments = Iterator[tuple[View, Any]]

TINY = 1e-30  # a dead unit's moments would decay into denormal numbers, on which some processors crawl
NARROW = 4  # a product with fewer rows or columns is a sum over elements
SHORT = 16  # shorter rows leave lanes of a vector idle

where, equal, maximum, minimum, sqrt, exp, expm1, log = (
    partial(Formula, name) for name in ("where", "==", "maximum", "minimum", "sqrt", "exp", "expm1", "log")
)


def _only_if(condition: Any) -> None:
    if not condition:
        raise NotImplementedError


def clamp(x: Formula, low: Any = None, high: Any = None) -> Formula:
    x = x if low is None else where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def sigmoid(x: Formula) -> Formula:
    return 1 / (1 + exp(-x))


def tanh(x: Formula) -> Formula:
    grown = expm1(2 * clamp(x, None, 10))
    return grown / (grown + 2)


def softplus(x: Formula) -> Formula:
    small = exp(-abs(x))
    rounded = (1 + small) - 1  # the quotient takes the rounding of the sum out of its logarithm
    return clamp(x, 0) + where(rounded > 0, log(1 + small) * small / rounded, small)


def power(x: Any, exponent: Any) -> Formula:
    if not isinstance(x, Formula):
        _only_if(0 < x < math.inf and x != 1)
        return exp(exponent * math.log(x))
    _only_if(exponent in (1, 2, 3, -1, 0.5))
    return {1: x, 2: x * x, 3: x * x * x, -1: 1 / x, 0.5: sqrt(x)}[exponent]


def divide(x: Formula, y: Any, rounding_mode: str | None = None) -> Formula:
    _only_if(rounding_mode is None)
    return x / y


def lerp(start: Formula, end: Formula, weight: Any) -> Formula:
    return where(
        Formula("<", weight, 0.5), start + weight * (end - start), end - (end - start) * (1 - weight)
    )


def product(left: View, right: View) -> Formula:
    """Of two matrices, or of two stacks of them."""
    (*members, height, depth), width = left.shape, right.shape[-1]
    _only_if(depth)
    if width >= NARROW and (height >= NARROW or right.strides[-1] == 1):
        return Formula("product", left, right, shape=(*members, height, width))
    *outer, down, along = left.strides
    left = left.strided((depth, *members, height, 1), (along, *outer, down, 0))
    *outer, along, across = right.strides
    return (left * right.strided((depth, *members, 1, width), (along, *outer, 0, across))).sum([0])


def add_product(bias: View, left: View, right: View, beta: float = 1, alpha: float = 1) -> Formula:
    _only_if(beta)
    return product(left, right) * alpha + bias * beta


def silu_backward(grad: View, x: View) -> Formula:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _gelu_gate(x: View, approximate: str) -> Formula:
    _only_if(approximate == "tanh")
    return sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def gelu_backward(grad: View, x: View, approximate: str = "none") -> Formula:
    gate = _gelu_gate(x, approximate)
    return grad * gate * (1 + x * (1 - gate) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * x * x))


def elu_backward(grad: View, alpha: float, scale: float, gain: float, is_result: bool, x: View) -> Formula:
    _only_if(scale == gain == 1)
    return where(x <= 0, grad * (x + alpha if is_result else alpha * exp(x)), grad)


def _reduced(losses: Formula, reduction: int) -> Formula:
    return (losses, losses.mean(), losses.sum())[reduction]


def huber(x: View, target: View, reduction: int = 1, delta: float = 1.0) -> Formula:
    error = abs(x - target)
    return _reduced(where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)), reduction)


def cross_entropy(x: View, target: View, weight: Any = None, positive: Any = None, reduction: int = 1) -> Any:
    _only_if(positive is None)
    return _reduced(((1 - target) * x + softplus(-x)) * (weight or 1), reduction)


def norm(x: View, order: float = 2, axes: Any = None, keepdim: bool = False, dtype: Any = None) -> Formula:
    _only_if(order == 2)
    return sqrt((x * x).sum(axes))


def log_softmax(x: View, axis: int, _: bool) -> Formula:
    shifted = x - x.reduce("amax", [axis])
    return shifted - log(exp(shifted).sum([axis]))


def softmax(x: View, axis: int, _: bool) -> Formula:
    weights = exp(x - x.reduce("amax", [axis]))
    return weights / weights.sum([axis])


FORMULAS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero"), lambda *_, **__: 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda *_, **__: 1),
    **dict.fromkeys(("full", "full_like", "new_full", "fill", "scalar_tensor"), lambda *x, **_: x[-1]),
    **dict.fromkeys(("clone", "_to_copy"), lambda x, **_: x),
    "copy": lambda _, source, non_blocking=False: source,
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "mul": lambda x, y: x * y,
    "div": divide,
    "addcmul": lambda x, y, z, value=1: x + y * value * z,
    "addcdiv": lambda x, y, z, value=1: x + y * value / z,
    "lerp": lerp,
    "neg": lambda x: -x,
    "abs": abs,
    **dict.fromkeys(("sgn", "sign"), lambda x: (x > 0) - (x < 0)),
    "reciprocal": lambda x: 1 / x,
    "pow": power,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1 / sqrt(x),
    "exp": exp,
    "log": log,
    "maximum": maximum,
    "minimum": minimum,
    **dict.fromkeys(("clamp", "clamp_min"), clamp),
    "clamp_max": lambda x, high: clamp(x, None, high),
    # Masks
    "lt": lambda x, y: x < y,
    "le": lambda x, y: x <= y,
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "eq": equal,
    "ne": lambda x, y: 1 - equal(x, y),
    "isnan": lambda x: 1 - equal(x, x),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda x, y: where(x, y, 0)),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda x, y: where(x, 1, y)),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda x: equal(x, 0)),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    # Activations and losses
    "relu": lambda x: clamp(x, 0),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, _: where(x > 0, grad, grad * slope),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high),
    "hardtanh_backward": lambda grad, x, low, high: where(x <= low, 0, where(x >= high, 0, grad)),
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "tanh": tanh,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "silu": lambda x: x / (1 + exp(-x)),
    "silu_backward": silu_backward,
    "gelu": lambda x, approximate="none": x * _gelu_gate(x, approximate),
    "gelu_backward": gelu_backward,
    "elu": lambda x, alpha=1, scale=1, gain=1: where(x > 0, x, expm1(x * gain) * alpha) * scale,
    "elu_backward": elu_backward,
    "softplus": lambda x, beta=1, limit=20: where(x * beta > limit, x, softplus(x * beta) / beta),
    "softplus_backward": lambda grad, x, beta, limit: where(x * beta > limit, grad, grad * sigmoid(x * beta)),
    "_softmax": softmax,
    "_softmax_backward_data": lambda grad, y, axis, _: y * (grad - (grad * y).sum([axis])),
    "_log_softmax": log_softmax,
    "_log_softmax_backward_data": lambda grad, y, axis, _: grad - exp(y) * grad.sum([axis]),
    "huber_loss": huber,
    "huber_loss_backward": lambda grad, x, target, reduction, delta: (
        grad * clamp(x - target, -delta, delta) * (1 / x.size if reduction == 1 else 1)
    ),
    "binary_cross_entropy_with_logits": cross_entropy,
    # Reductions and products
    "sum": lambda x, axes=None, keepdim=False, dtype=None: x.sum(axes),
    "mean": lambda x, axes=None, keepdim=False, dtype=None: x.mean(axes),
    **dict.fromkeys(("amax", "max.default"), lambda x, axes=None, keepdim=False: x.reduce("amax", axes)),
    **dict.fromkeys(("amin", "min.default"), lambda x, axes=None, keepdim=False: x.reduce("amin", axes)),
    "linalg_vector_norm": norm,
    "dot": lambda x, y: (x * y).sum(),
    "mv": lambda x, y: (x * y).sum([1]),
    **dict.fromkeys(("addmm", "baddbmm"), add_product),
}


# Operations of several steps. Each is given its result first, and yields what to assign, in order.


def multiply_matrices(out: View, left: View, right: View) -> Assignments:
    if left.strides[-2] == 1 and out.shape[-1] < min(out.shape[-2], SHORT):  # as a first layer's gradient is
        out, left, right = (view.transposed() for view in (out, right, left))
    yield out, product(left, right)


def concatenate(out: View, parts: Sequence[View], axis: int = 0) -> Assignments:
    start = 0
    for part in (part for part in parts if part.size):
        yield out.sliced(axis, slice(start, start + part.shape[axis])), part
        start += part.shape[axis]


def stack(out: View, parts: Sequence[View], axis: int = 0) -> Assignments:
    for index, part in enumerate(parts):
        yield out.sliced(axis, slice(index, index + 1)).with_ones(part.shape), part


def slice_backward(out: View, grad: View, _: Any, axis: int, *part: int) -> Assignments:
    yield out, 0
    yield out.sliced(axis, slice(*part)), grad


def select_backward(out: View, grad: View, _: Any, axis: int, index: int) -> Assignments:
    yield out, 0
    yield out.sliced(axis, slice(index, index + 1 or None)).with_ones(grad.shape), grad


def layer_norm(outs: Any, x: View, shape: Any, weight: Any, bias: Any, eps: float) -> Assignments:
    (out, mean, scale), axes = outs, range(-len(shape), 0)
    yield mean, x.mean(axes)
    centred = x - mean
    yield scale, 1 / sqrt((centred * centred).mean(axes) + eps)
    normed = centred * scale * (weight or 1)
    yield out, normed + bias if bias else normed


def layer_norm_backward(
    outs: Any, grad: View, x: View, shape: Any, mean: View, scale: View, weight: Any, *_: Any
) -> Assignments:
    axes, rows = range(-len(shape), 0), range(len(x.shape) - len(shape))
    _only_if(rows)
    normed, inner = (x - mean) * scale, grad * (weight or 1)
    of_input = (inner - inner.mean(axes) - normed * (inner * normed).mean(axes)) * scale
    formulas = of_input, (grad * normed).sum(rows), grad.sum(rows)
    return ((out, formula) for out, formula in zip(outs, formulas, strict=True) if out)


def adam(
    _: None, *tensors: Sequence[View], lr: Any, beta1: float, beta2: float, eps: float, **options: Any
) -> Assignments:
    decay = options.pop("weight_decay")
    _only_if(beta1 and beta2 and not any(options.values()))
    for weight, grad, mean, square, step in zip(*tensors[:4], tensors[5], strict=True):
        slope = grad + decay * weight if decay else grad
        for moment, target, beta in ((mean, slope, beta1), (square, slope * slope, beta2)):
            moved = moment + (1 - beta) * (target - moment)
            yield moment, where(abs(moved) < TINY, 0, moved)
        size, unbias = lr / -expm1(step * math.log(beta1)), 1 / sqrt(-expm1(step * math.log(beta2)))
        yield weight, weight - size * mean / (sqrt(square) * unbias + eps)


def for_each(name: str, outs: Any, firsts: Sequence[View], *others: Any, **options: Any) -> Assignments:
    for k, first in enumerate(firsts):
        arguments = (other[k] if isinstance(other, list) else other for other in others)
        yield (outs or firsts)[k], FORMULAS[name](first, *arguments, **options)


STEPS: dict[str, Callable[..., Assignments]] = {
    **dict.fromkeys(("mm", "bmm"), multiply_matrices),
    "cat": concatenate,
    "stack": stack,
    "slice_backward": slice_backward,
    "select_backward": select_backward,
    "native_layer_norm": layer_norm,
    "native_layer_norm_backward": layer_norm_backward,
    "_fused_adam": adam,
    "_foreach_norm": partial(for_each, "linalg_vector_norm"),
    **{f"_foreach_{name}": partial(for_each, name) for name in ("add", "mul", "lerp")},
}
