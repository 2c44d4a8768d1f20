"""Slips that the oracle tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

SLIPS = [
    Slip(
        "takes the higher of the twin critics",
        "action.act).amin(0)",
        "action.act).amax(0)",
    ),
    Slip("bootstraps from the online critics", "soft_value(self.critics_target,", "soft_value(self.critics,"),
    Slip(
        "samples the next action at the current state",
        "obs_next, self.actor(obs_next))",
        "obs_next, self.actor(obs))",
    ),
    Slip("subtracts the entropy bonus", "log_prob, value=-1)", "log_prob, value=1)"),
    Slip("negates the target entropy", "- self.target_entropy", "+ self.target_entropy"),
    Slip("bootstraps from the online V", "self.values_target(obs_next)", "self.values(obs_next)"),
    Slip(
        "takes DDPG's next action from the online actor",
        "self.actor_target(obs_next)",
        "self.actor(obs_next)",
    ),
    Slip(
        "ends every sub-task with the main task",
        "[terminated, batch.terminated]",
        "[terminated | batch.terminated[:, None], batch.terminated]",
    ),
    Slip("lets the compound's loss train the heads", "composition, means.detach(),", "composition, means,"),
    Slip("keeps the wrong share of the exploration noise", "(1 - c.theta) *", "c.theta *"),
]
