"""How an MDGPS iteration, rollouts included, grows with the conditions and the horizon, on one thread."""

import copy
from collections.abc import Callable

import torch
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv
from tianshou.utils import LazyLogger

import tianshou_ext as ext
from benchmarks import point_mass
from benchmarks.timing import in_turns
from tianshou_ext.host import epochs

CONDITIONS, HORIZON, ROLLOUTS = 4, 50, 5


def first_iteration(n_conditions: int, horizon: int) -> Callable[[], object]:
    """The network's fit costs the same at any size and would flatter the ratios, so it is cut to one step."""
    env, rows = point_mass.make(), n_conditions * horizon * ROLLOUTS
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    fresh = ext.MDGPSPolicy(
        **spaces, cost=point_mass.cost, n_conditions=n_conditions, horizon=horizon, fit_updates=1
    )

    def call() -> None:
        envs = DummyVectorEnv(
            [lambda: ext.Conditions(point_mass.make(horizon), range(n_conditions))] * ROLLOUTS
        )
        policy = copy.deepcopy(fresh)
        collector = Collector(policy, envs, ext.UniformVectorReplayBuffer(rows, ROLLOUTS))
        collector.reset()
        next(epochs(policy, collector, steps=rows, batch_size=64, logger=LazyLogger()))

    return call


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rivals = {"usual": first_iteration(CONDITIONS, HORIZON)}
    for factor in (3, 10):
        rivals[f"{factor} x the conditions"] = first_iteration(factor * CONDITIONS, HORIZON)
        rivals[f"{factor} x the horizon"] = first_iteration(CONDITIONS, factor * HORIZON)
    seconds = in_turns(rivals, turns=3, calls=1)
    usual = seconds.pop("usual")
    ratios = ", ".join(f"{name} {time / usual:.1f}" for name, time in seconds.items())
    print(
        f"MDGPS iteration, {CONDITIONS} conditions of {HORIZON} steps: {usual:.2f} s. Times as long: {ratios}"
    )


if __name__ == "__main__":
    main()
