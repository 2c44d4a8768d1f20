"""Slips that the oracle tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

SLIPS = [
    Slip(
        "fits the dynamics' prior to the new rollouts alone",
        "fitting.transitions(recent,",
        "fitting.transitions(z,",
    ),
    Slip("seeks neighbours of the first rollout alone", "nearest(x.mean(2),", "nearest(x[:, :, 0],"),
    Slip(
        "predicts the reference's states",
        "(dynamics, found, start).mean",
        "(dynamics, reference, start).mean",
    ),
    Slip("starts the model from the second step", "Moments(x[:, 0].mean(1)", "Moments(x[:, 1].mean(1)"),
    Slip("leaves the multiplier out of the budget", "c.kl_step * self.multiplier.item()", "c.kl_step"),
    Slip("predicts the cost of the reference", "model_cost(found)", "model_cost(reference)"),
    Slip(
        "forgets η between iterations", "start, self.eta, budget", "start, torch.ones_like(self.eta), budget"
    ),
    Slip("takes the precision for the policy's variance", "1 / precision.diagonal(", "precision.diagonal("),
    Slip("fits the network without the precision", "errors * apply(precision, errors)", "errors * errors"),
    Slip(
        "explores with the wrong Cholesky factor",
        "else self.variance.diag()), noise)",
        "else self.variance.diag()).mT, noise)",
    ),
]
