"""Slips that the oracle tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

SLIPS = [
    Slip(
        "bootstraps from the online critics",
        "next_logits = self.target_critics(",
        "next_logits = self.critics(",
    ),
    Slip("takes the higher critic", "next_logits.sigmoid().mean(0)", "next_logits.sigmoid().amax(0)"),
    Slip("leaves out the floor", "torch.maximum(bootstrapped, floor)", "bootstrapped"),
    Slip("bootstraps past a termination", "discount * ~(terminated & (following == last))", "discount"),
    Slip("takes a time limit for a termination", "0 if terminated else to_end", "0"),
    Slip("follows the logit's gradient", "logits.sigmoid().sum()", "logits.sum()"),
    Slip("edits against the gradient", "edit / 2 - direction", "edit / 2 + direction"),
    Slip("clones the worst episodes back", "np.argsort(-scores", "np.argsort(scores"),
    Slip(
        "keeps the old clone's chunks",
        "        experience.relabel()\n        return loss.item()",
        "        return loss.item()",
    ),
    Slip("edits in units of the variance", "action_variance.sqrt()", "action_variance"),
    Slip("acts as the candidate behind the gate", "if self._gate is None or self._on_trial:", "if True:"),
]
