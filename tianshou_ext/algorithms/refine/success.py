"""A reward for a task that has none: a detector of the states in which the demonstrations end."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from tianshou_ext.algorithms.refine.trajectories import Trajectory
from tianshou_ext.errors import require
from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.optim import adam, frozen_copy, gradient_step

WIDTHS, LEARNING_RATE, BATCH = [64, 64], 2e-3, 132
UPDATES, REFIT_UPDATES = 1_500, 500
# Times the difference between two last observations, so that it blurs only what those do not agree on.
INPUT_NOISE = 0.15
MIXTURES = 4_096
APPROACH = 1 / 6  # the last share of a demonstration, which shows what is nearly a success
# In logits. The score so pays a little for a near miss, and goes on rising where success is already likely.
SCORE_MIDPOINT, SCORE_SCALE = 3.0, 2.5
SURE = 3.5  # a logit. Nearer to 0, it often sees a success just before there is one
HELD_OUT = 0.2
LEAST_DEMONSTRATIONS = 5


def score_of(logits: Tensor) -> Tensor:
    return ((logits - SCORE_MIDPOINT) / SCORE_SCALE).sigmoid()


class SuccessDetector(nn.Module):
    """Tells the demonstrations' last observations from their earlier ones, and from those of failed episodes.

    It is trained by cross-entropy, with both classes weighted alike, as in VICE (Fu et al. 2018). For
    inputs [N, F] it gives logits [N], which are above 0 where it sees success.
    """

    precision: Tensor
    recall: Tensor

    def __init__(self, n_inputs: int) -> None:
        super().__init__()
        self.network = mlp(n_inputs, WIDTHS, 1, norm="layer")
        self.first_network = frozen_copy(self.network)
        self.register_buffer("precision", torch.zeros(()))
        self.register_buffer("recall", torch.zeros(()))

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)[:, 0]

    @torch.no_grad()
    def first_logits(self, inputs: Tensor) -> Tensor:
        """As they were after `fit`. What it learns from its own verdicts must not feed back into them."""
        return self.first_network(inputs)[:, 0]

    def fit(self, demonstrations: Sequence[Trajectory], failures: Sequence[Trajectory] = ()) -> None:
        """First without a fifth of the episodes, on which `precision` and `recall` are measured."""
        failed = [one.inputs for one in failures]
        shuffled = [demonstrations[i] for i in np.random.permutation(len(demonstrations))]
        n_held_out = math.ceil(HELD_OUT * len(shuffled))
        self._train(shuffled[n_held_out:], failed, UPDATES, mixing=False)
        ends, rest = _ends_and_rest(shuffled[:n_held_out])
        found, false_alarms = ((self(x) > 0).float().mean() for x in (ends, torch.cat(rest)))
        self.recall.copy_(found)
        self.precision.copy_((found / (found + false_alarms)).nan_to_num())
        self._train(shuffled, failed, UPDATES)
        self.first_network.load_state_dict(self.network.state_dict())

    def refit(self, demonstrations: Sequence[Trajectory], episodes: Sequence[Trajectory]) -> None:
        """Of the policy's `episodes`, one that ends in no success fails throughout. A sure end succeeds."""
        verdicts = [(one.inputs, self.first_logits(one.inputs[-1:]).item()) for one in episodes]
        reached = [inputs[-1] for inputs, logit in verdicts if logit > SURE]
        self._train(
            demonstrations, [inputs for inputs, logit in verdicts if logit <= 0], REFIT_UPDATES, reached
        )

    def _train(
        self,
        demonstrations: Sequence[Trajectory],
        failures: list[Tensor],
        updates: int,
        reached: Sequence[Tensor] = (),
        mixing: bool = True,
    ) -> None:
        ends, rest = _ends_and_rest(demonstrations)
        earlier, nearly = torch.cat(rest), torch.cat([one[int((1 - APPROACH) * len(one)) :] for one in rest])
        successes = self._between(ends) if mixing else ends
        own = torch.stack(list(reached)) if reached else successes
        pools = successes, successes, own, nearly, earlier, torch.cat(failures) if failures else earlier
        labels = ends.new_tensor([1, 1, 1, 0, 0, 0]).repeat_interleave(BATCH // len(pools))
        network = copy.deepcopy(self.network)  # so that an interruption leaves no half-trained detector
        optim = adam(network.parameters(), LEARNING_RATE)
        for done in range(updates):
            optim.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / updates)
            inputs = torch.cat([pool[torch.randint(len(pool), (BATCH // len(pools),))] for pool in pools])
            first, second = ends[torch.randint(len(ends), (2, len(inputs)))]
            logits = network(inputs + INPUT_NOISE * (first - second))[:, 0]
            gradient_step(optim, binary_cross_entropy_with_logits(logits, labels))
        self.network.load_state_dict(network.state_dict())

    def _between(self, ends: Tensor) -> Tensor:
        """Points between two `ends`, but none that it takes for a failure, as between two separate goals.

        A demonstration that stops as soon as it succeeds shows only the edge of what counts as a success.
        """
        first, second = ends[torch.randint(len(ends), (2, MIXTURES))]
        mixed = first.lerp(second, torch.rand_like(first[:, :1]))
        return mixed.where(self(mixed)[:, None] > 0, first)


def _ends_and_rest(demonstrations: Sequence[Trajectory]) -> tuple[Tensor, list[Tensor]]:
    """A last observation that was not recorded is a copy of the one before, which is then no negative."""
    ends = torch.stack([one.inputs[-1] for one in demonstrations])
    rest = [one.inputs[(one.inputs != one.inputs[-1]).any(1)] for one in demonstrations]
    require(sum(map(len, rest)), "learned_reward needs demonstrations in which the observation changes")
    return ends, rest
