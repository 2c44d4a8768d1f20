"""Slips that the oracle tests must catch. `make mutations` plants them."""

from tests.mutations import Slip

SLIPS = [
    Slip("bootstraps from the online critic", "self.critic_target(obs_next,", "self.critic(obs_next,"),
    Slip(
        "leaves α·KL out of the target",
        "q_next, kl_next, alpha, self.gamma",
        "q_next, kl_next, 0.0, self.gamma",
    ),
    Slip("reverses the KL", "(prior, actor) if self.config", "(prior, actor) if not self.config"),
    Slip(
        "uses the first β, not the tuned one",
        "beta=self.beta(),\n            prior",
        "beta=self.config.beta or self.beta(),\n            prior",
    ),
    Slip(
        "validates on noisy states",
        "self._loss(flat, act, act, sample=False)",
        "self._loss(self._with_noise(flat, act)[0], act, act, sample=False)",
    ),
    Slip("steers further along the noise", "act - noise @ self.gains", "act + noise @ self.gains"),
    Slip(
        "corrects actions that move nothing",
        "is_best & (explained.minimum(stepwise) > LEAST_EXPLAINED)",
        "is_best",
    ),
    Slip(
        "hides numbers that never rest", "(spread[0] < SMALL * std) & (moving < RARELY) &", "(moving < 2) &"
    ),
    Slip("adds the noise in standard units", "scales * input_noise(", "input_noise("),
    Slip("fits the prior at a window's last state", "self.prior(obs[:, 0])", "self.prior(obs[:, -1])"),
    Slip("lets the prior's loss train the posterior", "kl_from(posterior.detach())", "kl_from(posterior)"),
    Slip(
        "decodes the posterior's mean", "posterior.sample() if sample else posterior.mean", "posterior.mean"
    ),
    Slip(
        "trains the critics at the actor's skill",
        "self.critic(obs, act)",
        "self.critic(obs, self._bound(actor.sample()).detach())",
    ),
    Slip("stops bootstrapping at a time limit", "rew, batch.terminated", "rew, batch.done"),
    Slip(
        "never samples an episode's last window",
        "len(act) - length + 1 for",
        "max(len(act) - length, 1) for",
        "tianshou_ext/data",
    ),
    Slip(
        "takes a new skill when any environment does",
        "plan[running] = state.plan[running]",
        "pass",
        "tianshou_ext/core",
    ),
    Slip("gives a mixture's weights no gradient", "values + advantages *", "values + 0 *", "tianshou_ext/nn"),
    Slip(
        "leaves a mixture's weights out of its KL",
        "(within + self.log_weights - other.log_weights)",
        "within",
        "tianshou_ext/nn",
    ),
    Slip("seeks novelty for ever", "self.novelty = 0.0", "pass", "tianshou_ext/core"),
    Slip("discounts a skill that was cut short as a whole one", "gamma**duration", "gamma"),
    Slip(
        "leaves the target critics in the old unit",
        "in (self.critic, self.critic_target)",
        "in (self.critic,)",
    ),
    Slip("leaves α in the old unit", "self.alpha.rescale(factor)", "pass"),
    Slip("lets one outlier set the scale", "10 * float(self.second))", "math.inf)", "tianshou_ext/nn"),
    Slip("does not clip observations", ".clamp(-self.clip, self.clip)", "", "tianshou_ext/nn"),
    Slip(
        "loads a subclass as its parent",
        "None if known in (type(self), Learner) else type(self).__name__",
        "None",
        "tianshou_ext/core",
        "core/test_contract.py::test_a_subclass_is_asked_for_and_never_loads_as_its_parent",
    ),
    Slip(
        "stops the prior's gradient at the clamp",
        "self.skill_size, Gaussian.to_fit)",
        "self.skill_size)",
        test="skills/test_collapse.py::test_a_standard_deviation_beyond_its_clamp_comes_back",
    ),
    Slip(
        "doubles the skills' effect",
        "(2 * self.action_variance)",
        "self.action_variance",
        test="skills/test_collapse.py::test_skills_reach_the_linear_optimum_and_do_not_warn",
    ),
]
