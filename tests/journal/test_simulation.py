from collections import Counter

import pytest

from tests.journal.simulation import simulate


@pytest.mark.parametrize("batch", range(6))
@pytest.mark.slow
async def test_each_effect_happens_once_or_the_turn_says_that_it_does_not_know(batch):
    seen = sum([await simulate(seed) for seed in range(batch * 50, batch * 50 + 50)], Counter())
    assert all(seen[what] for what in ("payments", "programs", "replans", "store faults", "ok"))
    assert all(seen[pause] for pause in ("in_doubt", "tool", "plan", "effects"))
