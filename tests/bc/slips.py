"""Slips that the oracle tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

NN, DATA, CORE = "tianshou_ext/nn", "tianshou_ext/data", "tianshou_ext/core"
SLIPS = [
    Slip("trains without input noise", "inputs + self.input_noise *", "inputs + 0 *"),
    Slip("learns a chunk relative to its first observation", "ize(numbers, act)", "ize(numbers[:, :1], act)"),
    Slip("drops units without making up for them", ">= rate) / (1 - rate)", ">= rate)", NN),
    Slip("samples with the variance", "self.action_variance.sqrt()", "self.action_variance", NN),
    Slip("samples choices with the wrong sign", "return -(-uniform", "return (-uniform", NN),
    Slip("flows from the actions to the noise", "noise.lerp(target, t)", "target.lerp(noise, t)", NN),
    Slip("learns the actions as the velocity", "(velocity - (target - noise))", "(velocity - target)", NN),
    Slip(
        "starts the flow without its temperature", "sampling.temperature * noise.flatten", "noise.flatten", NN
    ),
    Slip("leaves the flow's scale on its samples", "self.flow_scale * x.reshape", "x.reshape", NN),
    Slip("magnifies white noise", "constant | (step_std", "constant & (step_std", DATA),
    Slip("measures gaps within an episode", "episode == episode[row]", "episode != episode[row]", DATA),
    Slip("forgets to add the position back", "(self._positions(obs) + self.center,", "(self.center,", NN),
    Slip("plans at every step", "flatnonzero(step == 0)", "flatnonzero(step >= 0)", CORE),
]
