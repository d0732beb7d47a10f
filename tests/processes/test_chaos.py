from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.processes.chaos import Chaos, excuse
from tests.services import Postgres


async def test_kills_stops_and_a_database_crash_double_no_payment_and_take_no_live_turn(tmp_path):
    with closing(Postgres("-c", "fsync=off").start()) as database:  # a slow disk must not hold up the renewals
        figures, broken = await Chaos(database, tmp_path, turns=72, seed=1, lease=2).run(kills=2, stops=2)
    assert broken == []
    assert figures["payments"] == 216 and figures["takeovers: killed"] > 0


@pytest.mark.parametrize(
    ("pid", "since", "until", "verdict"),
    [(1, 101, 106, "stopped"), (2, 101, 106, None), (1, 80, 90, None), (1, 111, 120, None)],
)
def test_only_its_own_trouble_at_that_time_excuses_taking_a_runners_turn(pid, since, until, verdict):
    last, claim = SimpleNamespace(time=100, body={}), SimpleNamespace(time=105)
    troubles = [{"what": "stopped", "pid": pid, "since": since, "until": until}]
    assert excuse("t", last, claim, 1, troubles, lease=3) == verdict
