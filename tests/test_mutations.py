"""`make mutations` is too slow for every change, but its slips must keep up with the source."""

from tests.mutations import matches, slips_by_family


def test_every_slip_matches_the_source_exactly_once():
    counts = {
        f"{family}, {slip.name}": len(matches(slip, family))
        for family, slips in slips_by_family().items()
        for slip in slips
    }
    assert counts
    assert {name: count for name, count in counts.items() if count != 1} == {}
