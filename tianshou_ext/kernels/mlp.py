"""Forward and backward passes of an MLP, or of an ensemble of K, on a batch of B rows."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tianshou_ext.kernels import layers
from tianshou_ext.kernels.jit import inline, jit


class Mlp(NamedTuple):
    """L hidden layers and a linear one, with room for one pass. `Views.mlp` makes it from a module."""

    weights: np.ndarray  # each layer's matrices, then its biases, in one vector
    grads: np.ndarray  # the same shape
    sizes: np.ndarray  # [L + 2]: the input's, the hidden layers', the output's
    starts: np.ndarray  # [L + 1]: where each layer begins in `weights`
    has_norm: np.ndarray  # [L]
    slope: float  # of the ReLU below 0
    silu: bool  # after a ReLU of slope 1; for forward passes only
    transposed: bool  # matrices are [out, in] as in `nn.Linear`, and not [in, out]
    output: np.ndarray  # [K, B, out]
    output_grad: np.ndarray  # [K, B, out]: the caller fills it before `backward`
    input_grad: np.ndarray  # [K, B, in]
    hidden: np.ndarray  # [K, L, B·width]: each hidden layer's output
    normed: np.ndarray  # [K, L, B·width]: the same before the ReLU, where there is a LayerNorm
    inv_std: np.ndarray  # [K, L, B]
    scratch: np.ndarray  # [2, B·width]


@inline
def _matrix(vector: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return vector[start : start + rows * columns].reshape(rows, columns)


@inline
def _layer(net: Mlp, vector: np.ndarray, member: int, layer: int) -> tuple[np.ndarray, np.ndarray]:
    """One member's matrix and bias, in `vector`, which holds the weights or their gradients."""
    n_in, n_out, start = net.sizes[layer], net.sizes[layer + 1], net.starts[layer]
    rows, columns = (n_out, n_in) if net.transposed else (n_in, n_out)
    bias = start + len(net.output) * n_in * n_out + member * n_out
    return _matrix(vector, start + member * n_in * n_out, rows, columns), vector[bias : bias + n_out]


@partial(jit, _nrt=True)  # `np.dot` compiles only with reference counting
def _matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    np.dot(left, right, out)


@jit
def _product(x: np.ndarray, matrix: np.ndarray, transpose: bool, out: np.ndarray) -> None:
    if transpose:
        _matmul(x, matrix.T, out)
    else:
        _matmul(x, matrix, out)


@jit
def forward(net: Mlp, inputs: np.ndarray) -> None:
    """From `inputs` [B or fewer, in], which all members share, to `net.output`."""
    rows, depth = len(inputs), len(net.has_norm)
    for member in range(len(net.output)):
        x = inputs
        for layer in range(depth):
            matrix, bias = _layer(net, net.weights, member, layer)
            output = _matrix(net.hidden[member, layer], 0, rows, len(bias))
            if net.has_norm[layer]:
                z = _matrix(net.normed[member, layer], 0, rows, len(bias))
                _product(x, matrix, net.transposed, z)
                layers.norm_relu(z, bias, net.slope, output, net.inv_std[member, layer])
            else:
                _product(x, matrix, net.transposed, output)
                layers.relu(output, bias, net.slope)
            if net.silu:
                layers.silu(output)
            x = output
        matrix, bias = _layer(net, net.weights, member, depth)
        _product(x, matrix, net.transposed, net.output[member, :rows])
        layers.add_bias(net.output[member, :rows], bias)


@jit
def _backward(net: Mlp, inputs: np.ndarray, for_weights: np.bool_) -> None:
    rows, depth = len(inputs), len(net.has_norm)
    for member in range(len(net.output)):
        grad = net.output_grad[member]
        for layer in range(depth, -1, -1):
            n_in, (matrix, _) = net.sizes[layer], _layer(net, net.weights, member, layer)
            x = _matrix(net.hidden[member, layer - 1], 0, rows, n_in) if layer else inputs
            if for_weights:
                matrix_grad, bias_grad = _layer(net, net.grads, member, layer)
                left, right = (grad, x) if net.transposed else (x, grad)
                _matmul(left.T, right, matrix_grad)
                layers.bias_backward(grad, bias_grad)
                if layer == 0:
                    break
            below = _matrix(net.scratch[layer % 2], 0, rows, n_in) if layer else net.input_grad[member]
            _product(grad, matrix, not net.transposed, below)
            grad = below
            if layer:
                layers.relu_backward(grad, x, net.slope)
                if net.has_norm[layer - 1]:
                    normed = _matrix(net.normed[member, layer - 1], 0, rows, n_in)
                    layers.norm_backward(grad, normed, net.inv_std[member, layer - 1])


@inline
def backward(net: Mlp, inputs: np.ndarray) -> None:
    """After `forward` on `inputs`, from `net.output_grad` to the weights' gradients, `net.grads`."""
    _backward(net, inputs, np.bool_(True))


@inline
def backward_to_inputs(net: Mlp, inputs: np.ndarray) -> None:
    """As `backward`, but to each member's gradient in its inputs, `net.input_grad`."""
    _backward(net, inputs, np.bool_(False))


@jit
def predict(net: Mlp, inputs: np.ndarray, outputs: np.ndarray) -> None:
    """Any number of `inputs` [N, in] to `outputs` [K, N, out], B rows at a time, which stay in the cache."""
    members, block, n_out = net.output.shape
    for first in range(0, len(inputs), block):
        rows = inputs[first : first + block]
        forward(net, rows)
        for member in range(members):
            for i in range(len(rows)):
                for j in range(n_out):
                    outputs[member, first + i, j] = net.output[member, i, j]
