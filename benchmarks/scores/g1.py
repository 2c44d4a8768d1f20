"""Skills on a real robot's recordings, beside repeating its last action, on the held-out episodes."""

import argparse
import json
from pathlib import Path

import numpy as np

import tianshou_ext as ext
from tianshou_ext.config.merging import parse_flags
from tianshou_ext.data.episodes.validation import with_unit_actions


def errors(skills: ext.SkillVAEPolicy, episodes: list[ext.Episode]) -> dict[str, float]:
    """Mean squared errors of actions in [-1, 1], over every window that has an action before it."""
    squares: dict[str, list[np.ndarray]] = {}
    for episode in episodes:
        rows = np.arange(1, len(episode.act) - skills.horizon + 1)[:, None] + np.arange(skills.horizon)
        obs, act = episode.obs[rows], episode.act[rows]
        guesses = {"held": episode.act[rows[:, :1] - 1], "previous": episode.act[rows - 1]}
        for name, skill in (
            ("posterior", skills.encode(obs, act)),
            ("prior", skills.deterministic_action(obs[:, 0])),
        ):
            steps = [skills.decode(obs[:, t], skills.tensor(skill)).detach() for t in range(skills.horizon)]
            guesses[name] = np.concatenate(steps, 1).clip(-1, 1)
        for name, guess in guesses.items():
            squares.setdefault(name, []).append((guess - act) ** 2)
    return {f"{name}_mse_e3": 1000 * float(np.concatenate(parts).mean()) for name, parts in squares.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args, options = parser.parse_known_args()
    data = ext.load_episodes(args.data, out_of_bounds="clip")  # the bounds are those of the training episodes
    held_out = np.random.default_rng(args.seed).choice(len(data), 2, replace=False)
    ext.Episodes(one for i, one in enumerate(data) if i not in held_out).save(args.out / "training.npz")
    options += [f"--data={args.out}/training.npz", f"--out={args.out}/skills", f"--seed={args.seed}"]
    ext.train("skills", **parse_flags("skills", ["--policy.validation=0", *options]))
    skills = ext.load(args.out / "skills")
    tests = with_unit_actions(data.with_episodes(data[i] for i in held_out), skills.action_space)
    (args.out / "result.json").write_text(json.dumps(errors(skills, tests)))
