"""Slips that the tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

RUN, GATE = "refine/test_gate.py", "tianshou_ext/core"
SLIPS = [
    Slip("bootstraps from where it stands", "logit(sample.inputs_next)", "logit(sample.inputs)"),
    Slip("fits the value to the higher critic", ".sigmoid().mean(0)", ".sigmoid().amax(0)"),
    Slip("takes a lower expectile", "expectile, 1 - expectile)", "1 - expectile, expectile)"),
    Slip("leaves out the floor", "torch.maximum(bootstrapped, floor)", "bootstrapped"),
    Slip("bootstraps past a termination", "discount *= ~(terminated & (following == last))", "pass"),
    Slip("takes a time limit for a termination", "to_end * (not terminated)", "to_end * 0"),
    Slip("follows the logit's gradient", "logits.sigmoid().sum()", "logits.sum()"),
    Slip("edits against the gradient", "edit / 2 - direction", "edit / 2 + direction"),
    Slip("blurs the critics that the editor follows", "input_noise * (not explores)", "input_noise"),
    Slip("chooses without agreement", "logits[..., :1]).amin(0)", "logits[..., :1]).amax(0)"),
    Slip("clones the worst episodes back", "shortfalls.argsort()", "(-shortfalls).argsort()"),
    Slip("clones a weak flow back from full noise", "spread * torch.randn_like", "torch.randn_like"),
    Slip("clones the worst logs back", "argsort(-excess[group]", "argsort(excess[group]"),
    Slip("prefers steps with a disadvantage", "(SHARPNESS * standard)", "(-SHARPNESS * standard)"),
    Slip("edits in units of the variance", "action_variance.sqrt()", "action_variance"),
    Slip(
        "acts as the learner behind the gate",
        "or not self.trials else self.incumbent",
        "or self.trials else self.incumbent",
    ),
    Slip("reuses the gate's first starts", "played), first + played)", "played), first)", test=RUN),
    Slip(
        "repeats its starts in a run's trials",
        "i, self.counts[i]]",
        "i, self.counts[i] % 5]",
        "tianshou_ext/envs",
        RUN,
    ),
    Slip("lets a tie replace the incumbent", "on_incumbent.sum() > 0", "on_incumbent.sum() >= 0", GATE, RUN),
    Slip(
        "plays a stale chunk after a take-over",
        "np.where(taken_over, 0, state.step)",
        "state.step",
        "tianshou_ext/core",
        "refine/test_robot.py::test_the_policy_plans_anew_after_a_takeover",
    ),
    Slip(
        "ends on the starts of earlier evaluations",
        "evaluator(config.final_episodes, config.final_seed)",
        "evaluator(config.final_episodes, config.eval_seed)",
        "tianshou_ext/runs",
        RUN,
    ),
]
