"""Slips that the oracle tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

SLIPS = [
    Slip("bootstraps from the online critics", "q_next = self.critics_target(", "q_next = model.critics("),
    Slip(
        "takes the latent target from the online encoder",
        "self.encoder_target(obs[size:])",
        "model.encoder(obs[size:])",
    ),
    Slip("trains the actor past a termination", "valid * (1 - terminated)])", "valid])"),
    Slip("sums rewards past an episode's end", "valid)[:-1] * valid[1:]", "valid)[:-1]"),
    Slip("decodes with no regard to padding", "(squares[1:] * steps).sum(0)", "squares[1:].sum(0)"),
    Slip("does not divide the gradient by the horizon", "model_loss / len(valid)", "model_loss"),
    Slip(
        "cuts the gradient between unrolled steps", "[latents[-1], act[t]]", "[latents[-1].detach(), act[t]]"
    ),
    Slip("does not clip the model's gradient", "len(valid), MAX_GRAD_NORM)", "len(valid))"),
    Slip("takes the KL at imagined latents", "obs, encoded, ongoing)", "obs, imagined, ongoing)"),
    Slip(
        "reverses the KL to the prior",
        "self.actor.mixture(output).kl(prior)",
        "prior.kl(self.actor.mixture(output))",
    ),
    Slip("warm-starts from a plan that was not moved on", "state.plan[warm, 1:]", "state.plan[warm, :-1]"),
    Slip("plans with the higher critic", "q.amin(0, keepdim=True)", "q.amax(0, keepdim=True)"),
    Slip("discounts an action that was cut short as a whole one", " ** self.durations(windows.info)", ""),
    Slip("distils a pre-trained planner again", " and not self.is_pretrained", ""),
    Slip(
        "pre-trains towards the online encoder", "policy.encoder_target(policy", "self.model.encoder(policy"
    ),
    Slip("pre-trains one step at a time", "[z := dynamics(", "[dynamics("),
    Slip("leaves the reward head in the old unit", "in (self.model.reward, ", "in ("),
]
