"""ICVF's update at the original's size, as a share of the machine's matrix-product rate on one thread."""

import gymnasium as gym
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import in_turns
from tianshou_ext import ICVFPolicy, load_episodes
from tianshou_ext.recipes.presets import policy_options

N_OBS, BATCH, SIDE = 29, 256, 1024


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    policy = ICVFPolicy(observation_space=gym.spaces.Box(-9, 9, (N_OBS,)), **policy_options("icvf", "paper"))
    walks = {"obs": rng.normal(size=(100_000, N_OBS)).astype(np.float32)}
    buffer = policy.process_buffer(load_episodes(walks, episode_length=1000))
    policy.is_within_training_step = True
    matrix, product = torch.randn(SIDE, SIDE), torch.empty(SIDE, SIDE)
    rivals = {
        "update": lambda: policy.update(sample_size=BATCH, buffer=buffer),
        "product": lambda: torch.mm(matrix, matrix, out=product),
    }
    with FlopCounterMode(display=False) as counter:
        rivals["update"]()
    work, seconds = counter.get_total_flops() / 1e9, in_turns(rivals)
    rate, peak = work / seconds["update"], 2 * SIDE**3 / 1e9 / seconds["product"]
    print(
        f"ICVF update, sampling included: {work:.2f} GFLOP in {1000 * seconds['update']:.1f} ms, "
        f"{rate / peak:.0%} of the {peak:.0f} GFLOP/s of a {SIDE} x {SIDE} product"
    )


if __name__ == "__main__":
    main()
