"""Stable-Baselines3's SAC on HalfCheetah-v5 with its default settings, evaluated as our recipe is."""

import argparse
import json
from pathlib import Path

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure

ENV, STEPS, EVAL_EVERY = "HalfCheetah-v5", 50_000, 10_000


def mean_return(model: SAC, episodes: int, seed: int) -> float:
    return float(evaluate_policy(model, make_vec_env(ENV, episodes, seed=seed), episodes)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.set_num_threads(1)
    # Neither of these two changes what it learns, only how fast it runs.
    torch.distributions.Distribution.set_default_validate_args(False)
    model = SAC("MlpPolicy", ENV, seed=args.seed, policy_kwargs={"optimizer_kwargs": {"fused": True}})
    log = configure(str(args.out), ["csv"])
    while model.num_timesteps < STEPS:
        model.learn(EVAL_EVERY, reset_num_timesteps=False)
        log.record("env_steps", model.num_timesteps)
        log.record("eval/return", mean_return(model, 3, 10_000 + args.seed))
        log.dump()
    result = {"env_steps": model.num_timesteps, "return": mean_return(model, 10, 20_000 + args.seed)}
    (args.out / "result.json").write_text(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
