"""Slips that the oracle tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

SLIPS = [
    Slip(
        "bootstraps from the online network",
        'target_values(self.target["value"]',
        'target_values(self.online["value"]',
    ),
    Slip(
        "encodes the targets with the online encoder",
        'map(self.target["encode"]',
        'map(self.online["encode"]',
    ),
    Slip("swaps the outcome and the intent", "(state, outcome, intent)))", "(state, intent, outcome)))"),
    Slip(
        "judges the intent by the outcome's reward",
        "batch.intent_rew",
        "batch.outcome_rew",
    ),
    Slip(
        "weights by the TD error's sign",
        "(value, target, advantage, config",
        "(value, target, target - value, config",
    ),
    Slip("reverses p_same_goal", "< self.config.p_same_goal", "> self.config.p_same_goal"),
    Slip("rounds later goals down", "np.rint(", "np.floor("),
    Slip(
        "answers with the lowest member",
        "encode(self._intent(goals))).mean(0)",
        "encode(self._intent(goals))).amin(0)",
    ),
    Slip(
        "pays for any termination",
        "after if gamma is None",
        "np.where(terminated, 0, after) if gamma is None",
        "tianshou_ext/envs",
        "icvf/test_icvf.py::test_shaping_pays_for_progress_and_not_for_falling_into_a_pit",
    ),
]
