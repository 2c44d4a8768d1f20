"""The options of the TD-MPC policies. They are the constructors' keywords and the recipes' `--policy.*`."""

from dataclasses import dataclass
from typing import Literal

from tianshou_ext.errors import check_options, require


@dataclass(kw_only=True)
class LatentPlannerConfig:
    """What both policies share."""

    normalize_obs: bool = True
    """Standardise observations."""
    image_shift: int | None = None
    """Pixels by which images are shifted at random in updates. Default: one for every 21 of their side."""
    latent_size: int = 32
    """Numbers in a latent state."""
    width: int = 128
    """Width of the heads' two hidden layers."""
    encoder_width: int = 128
    """Width of the encoder's hidden layer."""
    activation: Literal["relu", "silu", "elu"] = "relu"
    """Of the hidden layers. With elu, the original's, a layer norm is followed by tanh as it is there."""
    reward_norm: bool = False
    """Give the reward head the layer norm that the critics have."""
    head_gain: float = 0.0
    """Scale of the first weights of the reward head's and the critics' last layers."""
    actor_std: float = 0.05
    """The actor's noise, unless it is learned."""

    horizon: int = 3
    """Steps that the model is unrolled in training."""
    gamma: float | None = None
    """Discount per decision. Default: from the episode limit in a recipe, else 0.99, or 0.97 over skills."""
    rho: float = 0.5
    """Step t of the unrolled model is weighted by rho**t."""
    reward_scale: float | None = None
    """Factor on rewards. Default: such that the largest reward of a decision is reward_peak."""
    reward_peak: float = 4.0
    """See reward_scale."""
    consistency_weight: float = 2.0
    """Weight of the next latent's error."""
    reward_weight: float = 0.5
    """Weight of the reward's error."""
    value_weight: float = 0.1
    """Weight of the critics' errors."""
    termination_weight: float = 1.0
    """Weight of the termination head's loss; with 0 the planner ignores endings."""
    lr: float = 1e-3
    """Learning rate."""
    adam_eps: float = 1e-8
    """Adam's epsilon."""
    max_grad_norm: float = 10.0
    """Gradients are clipped to this norm."""
    tau: float = 0.02
    """Share by which the target networks move."""
    target_interval: int = 1
    """Updates between their moves."""
    mixed_precision: bool = False
    """Run the networks in bfloat16. It pays only on hardware made for it."""

    act_with: Literal["planner", "actor"] = "planner"
    """What chooses the actions."""
    plan_from: Literal["previous", "actor"] = "previous"
    """Start the search wide around the previous plan, or from the spread of the actor's sequences."""
    plan_horizon: int = 3
    """Steps in a plan."""
    iterations: int = 3
    """Rounds of sampling and refitting in a plan."""
    samples: int = 128
    """Action sequences drawn in each round."""
    actor_samples: int = 6
    """Sequences from the actor that compete with them."""
    elites: int = 16
    """The best sequences, to which the search is refitted."""
    temperature: float = 0.5
    """Multiplies the elites' values before their softmax."""
    momentum: float = 0.1
    """Share of the search's mean that a round keeps."""
    min_std: float = 0.05
    """Final floor of the search's deviation."""
    schedule: int = 5_000
    """Decisions in which that floor falls from 0.5 and the plan's horizon grows from 1."""
    exploration: float = 1.0
    """In training, noise of this many times the search's (or actor's) deviation is added to the action."""
    deterministic_eval: bool = False
    """Outside training, take the mean of a search with fixed noise, or the actor's mean."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive="latent_size width encoder_width actor_std horizon reward_scale reward_peak lr adam_eps "
            "max_grad_norm tau target_interval plan_horizon iterations samples elites",
            non_negative="image_shift head_gain consistency_weight reward_weight value_weight "
            "termination_weight actor_samples temperature min_std schedule exploration",
            fraction="gamma rho tau momentum",
        )
        candidates = self.samples + self.actor_samples
        require(self.elites <= candidates, f"{self.elites} elites cannot be chosen from {candidates} samples")
        require(
            self.plan_from != "actor" or self.actor_samples > 1,
            "plan_from actor needs 2 actor_samples or more",
        )


@dataclass(kw_only=True)
class TDMPCConfig(LatentPlannerConfig):
    """TD-MPC on the environment's own actions."""

    obs_keys: list[str] | None = None
    """The parts of a dict observation to use, in order. Default: all."""
    action_repeat: int = 1
    """Environment steps for which each action is held."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive="action_repeat")


@dataclass(kw_only=True)
class TDMPCPriorConfig(LatentPlannerConfig):
    """TD-MPC over skills."""

    latent_size: int = 16
    width: int = 64
    encoder_width: int = 64
    activation: Literal["relu", "silu", "elu"] = "silu"
    reward_peak: float = 10.0
    tau: float = 0.03
    plan_from: Literal["previous", "actor"] = "actor"
    iterations: int = 2
    samples: int = 48
    actor_samples: int = 16
    elites: int = 8
    schedule: int = 0
    exploration: float = 1.7

    skill_range: float | None = None
    """Skills are kept within this bound. Default: the skill model's."""
    learn_std: bool = True
    """A Gaussian actor with a learned deviation; if not, tanh of one with the deviation actor_std."""
    kl_samples: int = 100
    """Draws in the estimate of that second actor's divergence from the prior."""
    prior_samples: int = 8
    """How many of the actor's sequences begin with a draw from the prior instead."""
    distill_updates: int = 1_000
    """Updates that fit the encoder and the actor to the prior, before the first on rewards."""
    alpha: float = 0.05
    """Weight of the divergence from the prior: its first value, or its only one."""
    tune_alpha: bool = True
    """Move alpha so that the divergence meets target_kl."""
    min_alpha: float = 0.01
    """Floor of a tuned alpha."""
    max_alpha: float = 0.2
    """Its ceiling. The actor's copy of the prior may miss by more than target_kl whatever alpha is."""
    alpha_lr: float = 3e-3
    """Learning rate of log alpha."""
    target_kl: float = 1.0
    """The divergence to aim at, in nats."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(
            self,
            positive="skill_range kl_samples max_alpha alpha_lr",
            non_negative="prior_samples distill_updates alpha min_alpha target_kl",
        )
        require(self.alpha or not self.tune_alpha, "a tuned alpha cannot start at 0: set tune_alpha to false")
        require(self.prior_samples <= self.actor_samples, "prior_samples cannot exceed actor_samples")
        require(
            not self.tune_alpha or max(self.alpha, self.min_alpha) <= self.max_alpha,
            f"a tuned alpha cannot start above max_alpha, {self.max_alpha}",
        )
