"""A short run of each fuzzer. benchmarks/fuzz.py makes long ones."""

import pytest
from support import fuzz


@pytest.mark.parametrize("kind", fuzz.KINDS)
def test_odd_input_is_answered_or_refused(kind):
    accepted = [fuzz.attempt(kind, seed) for seed in range(200)]
    assert 0 < sum(accepted) < len(accepted)
