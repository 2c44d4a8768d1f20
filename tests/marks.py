"""Which of a test's cases `make test` runs."""

import pytest


def slow_except(cases, quick):
    """`cases` as parameters, with all but those in `quick` marked slow."""
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]
