"""This family's small policies for the contract suite, and a tiny command for each of its recipes."""

import tianshou_ext as ext
from tests.cases import PolicyCase, spaces_of, with_small_sizes
from tests.commands import LINE
from tests.tasks import Line


@with_small_sizes
def new_icvf(kind=Line, **options):
    spaces = {name: value for name, value in spaces_of(kind).items() if name != "action_space"}
    return ext.ICVFPolicy(**spaces | {"width": [16, 8], "members": 2} | options)


CASES = [
    PolicyCase("ICVFPolicy", new_icvf, acts=False, frames=4),
]
RUNS = {
    "icvf": f"icvf {LINE} --progress false --data data.npz --steps 20 --eval-every 5 --batch-size 16",
}
