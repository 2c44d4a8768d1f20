"""How well actions match recorded ones, beside two guesses that need no learning."""

import gymnasium as gym
import numpy as np

from tianshou_ext.host.action_spaces import CHOICES


def action_errors(
    predicted: list[np.ndarray], recorded: list[np.ndarray], space: gym.Space
) -> dict[str, float]:
    """From the actions of each episode, in the environment's units.

    An error is the root mean square, or for discrete actions the share that is wrong. One guess is a
    constant: the mean or the commonest action. The other repeats the previous recorded action.
    """
    act, discrete = np.concatenate(recorded), isinstance(space, CHOICES)
    if discrete:
        values, counts = np.unique(act, axis=0, return_counts=True)
        constant = values[counts.argmax()]
    else:
        constant = act.mean(0)
    previous = np.concatenate([np.insert(one, 0, constant, axis=0)[:-1] for one in recorded])

    def error(guess: np.ndarray) -> float:
        return float(np.mean(guess != act) if discrete else np.sqrt(np.mean(np.square(guess - act))))

    return {
        "action_error": error(np.concatenate(predicted).reshape(act.shape)),
        "constant_action_error": error(constant),
        "previous_action_error": error(previous),
    }
