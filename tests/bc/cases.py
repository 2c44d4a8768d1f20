"""This family's small policy for the contract suite, and a tiny command for its recipe."""

import tianshou_ext as ext
from tests.cases import PolicyCase, spaces_of, with_small_sizes
from tests.commands import LINE, SHORT
from tests.tasks import Line


@with_small_sizes
def new_bc(kind=Line, **options):
    return ext.BCPolicy(**spaces_of(kind) | {"width": 32, "validation": 0.1} | options)


CASES = [PolicyCase("BCPolicy", new_bc, frames=1)]
SMALL = "--policy.width 32 --policy.validation 0.1"
RUNS = {"bc": f"bc {LINE} {SHORT} --data data.npz --steps 25 --eval-every 5 {SMALL}"}
