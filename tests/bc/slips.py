"""Slips that the oracle tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

NN, DATA, CORE = "tianshou_ext/nn", "tianshou_ext/data", "tianshou_ext/core"
SLIPS = [
    Slip("trains without input noise", "features + self.input_noise *", "features + 0 *"),
    Slip("learns a chunk relative to its first observation", "(batch.numbers,", "(batch.numbers[:, :1],"),
    Slip("samples with the variance", "self.action_variance.sqrt()", "self.action_variance"),
    Slip("samples choices with the wrong sign", "else -torch.empty_like", "else torch.empty_like"),
    Slip("magnifies white noise", "constant | (step_std", "constant & (step_std", DATA),
    Slip("measures gaps within an episode", "episode == episode[row]", "episode != episode[row]", DATA),
    Slip("forgets to add the position back", "(self._positions(obs) + self.center", "(self.center", NN),
    Slip("plans at every step", "flatnonzero(step == 0)", "flatnonzero(step >= 0)", CORE),
]
