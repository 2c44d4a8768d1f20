"""Slips that the oracle tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

SLIPS = [
    Slip(
        "bootstraps a cut episode from its own last state",
        "batch.obs_next[open_ended]",
        "batch.obs[open_ended]",
    ),
    Slip(
        "stops bootstrapping at a time limit",
        "value_next, batch.terminated, batch.end",
        "value_next, batch.done, batch.end",
    ),
    Slip(
        "joins one environment's rollout to the next",
        "batch.done | np.isin(indices, buffer.unfinished_index())",
        "batch.done",
    ),
    Slip("leaves stored values in the critic's units", "self.return_scale * value, []", "value, []"),
    Slip(
        "scales by the advantages, not the returns",
        "self.tensor(value + advantage)[:, None]",
        "self.tensor(advantage)[:, None]",
    ),
    Slip("does not shuffle", "np.random.permutation(len(batch))", "np.arange(len(batch))"),
    Slip("does not clip the gradient", "aux_loss, MAX_GRAD_NORM", "aux_loss"),
    Slip("drops the encoder's own loss", "entropy + aux_loss", "entropy"),
    Slip(
        "swaps the categories' networks",
        "route_and_pool(list(self.experts)",
        "route_and_pool(list(self.experts)[::-1]",
        "encoders",
    ),
    Slip(
        "counts pixel noise as unexplained",
        "one[..., 1:] * one[..., :-1]",
        "one * one",
        "encoders",
        "ppo/test_free_objects.py::test_pixel_noise_is_not_something_to_explain",
    ),
    Slip(
        "attends to padding",
        'present.cumsum(1) <= obs["count"]',
        'present.cumsum(1) <= 1 + obs["count"]',
        "encoders",
    ),
]
