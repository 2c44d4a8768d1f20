"""Slips that the oracle tests must catch. `make mutations` plants them, and compiles the kernels for each."""

from functools import partial

from tests.mutations import Slip

in_sac, in_ddpg, in_skill_sac = (
    partial(Slip, folder="tianshou_ext/kernels", test=f"kernels/test_oracle.py::test_{name}")
    for name in ("sac", "ddpg", "skill_sac")
)

SLIPS = [
    in_sac("takes the higher critic", "q[member, row, 0] < q[lowest", "q[member, row, 0] > q[lowest"),
    in_sac("leaves the entropy out of the target", " - alpha * penalty[i]", ""),
    in_sac("forgets tanh in the gradient of log π", " + f32(2) * weight * a", ""),
    in_sac("forgets LayerNorm's variance in the gradient", " - normed[i, j] * along", ""),
    in_sac("corrects only Adam's first moment", "np.sqrt(square) * unbias", "np.sqrt(square)"),
    in_ddpg("bootstraps from the online actor", "_squash(actor_target.output[0]", "_squash(actor.output[0]"),
    in_skill_sac("passes the gradient through a clipped skill", "abs(m.skill[i, j]) < m.limit", "True"),
]
