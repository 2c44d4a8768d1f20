"""How well one thing in the demonstrations predicts another, on episodes that the fit did not see."""

import torch
from torch import Tensor

from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.optim import adam, gradient_step
from tianshou_ext.nn.seeding import seeded
from tianshou_ext.tape import Backend, Tape

HELD_OUT_EVERY = 4  # episodes
UNITS, MOST_ROWS = 256, 8_000
WIDTHS, UPDATES, BATCH, LEARNING_RATE = [64, 64], 400, 128, 1e-2
RIDGES = (1e-5, 1e-3, 1e-1)


def held_out(episode: Tensor) -> Tensor:
    """Which rows are held out, given each one's `episode` [N]. A lone episode gives its last quarter."""
    if episode[-1] == 0:
        return torch.arange(len(episode)) >= len(episode) * (1 - 1 / HELD_OUT_EVERY)
    return episode % HELD_OUT_EVERY == 0


def held_out_errors(inputs: Tensor, targets: Tensor, tested: Tensor) -> Tensor:
    """Predictions minus `targets` [N, T] at the rows `tested`, after a fit to the others.

    The model is a ridge regression on random ReLU features, which takes a moment and has one answer.
    """
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(inputs.shape[1] + 1, UNITS, generator=generator)
    weights[:-1] /= max(inputs.shape[1], 1) ** 0.5

    def features(x: Tensor) -> Tensor:
        x = torch.cat([x, torch.ones(len(x), 1)], 1)
        return torch.cat([x, (x @ weights).relu()], 1).double()

    every = len(inputs) // MOST_ROWS + 1
    x, y = inputs[~tested][::every], targets[~tested][::every].double()
    fitted, unseen = features(x), features(inputs[tested])
    if fitted.shape[1] > 2 * len(fitted):  # the same fit, in a basis of the few rows
        basis = torch.linalg.qr(fitted.T).Q
        fitted, unseen = fitted @ basis, unseen @ basis
    gram, moments = fitted.T @ fitted / len(x), fitted.T @ y / len(x)
    fits = (torch.linalg.solve(gram + ridge * torch.eye(len(gram)), moments) for ridge in RIDGES)
    return min(
        (unseen @ fit - targets[tested] for fit in fits), key=lambda errors: float(errors.square().sum())
    )


def errors_of_networks(
    inputs: Tensor, targets: Tensor, tested: Tensor, noises: Tensor, backend: Backend
) -> Tensor:
    """[K]: the mean squared error at the rows `tested`, of small MLPs trained with the input `noises` [K, F].

    They are slower than the regression, and sharp enough to show what a noise blurs.
    """
    x, y = inputs[~tested], targets[~tested]
    with seeded(0, x.device), torch.enable_grad():
        networks = mlp(x.shape[1], WIDTHS, y.shape[1], members=len(noises))
        optim = adam(networks.parameters(), LEARNING_RATE)
        tape = Tape(backend)

        def update(x: Tensor, y: Tensor, noises: Tensor) -> None:
            predicted = networks(x + noises[:, None] * torch.randn_like(x))
            gradient_step(optim, (predicted - y).square().mean())

        for done in range(UPDATES):
            optim.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / UPDATES)
            rows = torch.randint(len(x), (BATCH,))
            tape(update, x[rows], y[rows], noises)
    return (networks(inputs[tested]).detach() - targets[tested]).square().mean((1, 2))
