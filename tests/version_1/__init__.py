"""A small checkpoint of each policy in format version 1, and what each answered. Never write them anew."""

from pathlib import Path

import tianshou_ext as ext

FIXTURES = Path(__file__).parent


def answer(policy, subject):
    """One number that passes through the normalisers, the networks and the action's scaling."""
    obs = subject.kind().reset(seed=0)[0]
    if not subject.acts:
        return float(policy.value(obs, 2 * obs))
    if hasattr(policy, "planner"):  # whose samples differ between releases of torch
        policy.config.act_with = "actor"
    return ext.Agent(policy, deterministic=True).act(obs).item()
