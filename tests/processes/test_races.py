"""Two processes on one thread. In even rounds both have read the journal before either writes; odd ones run free."""

import pytest

ROUNDS = [(f"t{n}", n % 2 == 0) for n in range(6)]


@pytest.fixture
def pair(stage):
    actors = stage.actor(), stage.actor()
    for actor in actors:
        actor.do("result", "warm-up")
    return actors


def race(pair, move, thread_id, lined_up, *options):
    for actor, own in zip(pair, options, strict=True):
        actor.send(move, thread_id, hold="first append" if lined_up else None, **own)
    if lined_up:
        assert [actor.receive() for actor in pair] == [{"held": "first append"}] * 2
        for actor in pair:
            actor.release()
    return [actor.receive()["status"] for actor in pair]


def assert_each_effect_once(stage, actor, thread_id, **options):
    """A takeover can leave a call in doubt. Settled as the ledger says, the turn ends with nothing done twice."""
    result = actor.do("result", thread_id)
    if result["status"] == "in_doubt":
        (doubt,) = result["pending"]
        result = actor.do("settle", thread_id, id=doubt["id"], output="it happened")
    assert result["ok"]
    assert (stage.counts(thread_id)["pay"], stage.counts(thread_id)["mail"]) == (1, 1)
    assert actor.do("replay", thread_id, **options) == result


def test_two_approvals(stage, pair):
    for thread_id, lined_up in ROUNDS:
        digest = pair[0].do("run", thread_id, approval="plan")["pending"][0]["digest"]
        statuses = race(pair, "approve", thread_id, lined_up, {"digest": digest}, {"digest": digest})
        assert sorted(statuses) in (["ThreadBusyError", "done"], ["ApprovalError", "done"])
        assert_each_effect_once(stage, pair[0], thread_id, approval="plan")


def test_two_messages_are_each_run_or_refused(stage, pair):
    texts = ["Pay bill 1.", "Pay bill 2."]
    for thread_id, lined_up in ROUNDS:
        statuses = race(pair, "run", thread_id, lined_up, *({"text": text} for text in texts))
        assert sorted(statuses) == ["ThreadBusyError", "done"] or (statuses == ["done", "done"] and not lined_up)
        accepted = [text for text, status in zip(texts, statuses, strict=True) if status == "done"]
        assert sorted(stage.inputs(thread_id)) == accepted
        assert stage.counts(thread_id)["pay"] == len(accepted)


def test_one_turn_id_twice(stage, pair):
    for thread_id, lined_up in ROUNDS:
        statuses = race(pair, "run", thread_id, lined_up, {"turn_id": "job"}, {"turn_id": "job"})
        assert set(statuses) - {"ThreadBusyError"} in ({"done"}, {"in_doubt"})
        assert_each_effect_once(stage, pair[0], thread_id)
        assert pair[0].do("run", thread_id, turn_id="job") == pair[1].do("result", thread_id)
        assert stage.inputs(thread_id) == ["Pay the bill."]


def test_two_resumes(stage, pair):
    victims = [stage.actor() for _ in ROUNDS[:4]]
    for victim, (thread_id, lined_up) in zip(victims, ROUNDS, strict=False):
        victim.hold("between steps", "run", thread_id)
        victim.kill()
        statuses = race(pair, "resume", thread_id, lined_up, {}, {})
        assert set(statuses) - {"ThreadBusyError"} in ({"done"}, {"in_doubt"})
        assert_each_effect_once(stage, pair[0], thread_id)


def test_a_resume_during_a_slow_payment_fences_the_payer_and_does_not_pay(stage, pair):
    first, second = pair
    first.hold("after paying")
    assert second.do("resume")["status"] == "in_doubt"
    first.release()
    assert first.receive()["status"] == "ThreadBusyError"
    assert stage.counts() == {"planner": 1, "total": 1, "pay": 1}
    assert_each_effect_once(stage, second, "t")


def test_a_cancel_from_another_process_stops_the_next_step(stage, pair):
    first, second = pair
    first.hold("between steps")
    assert second.do("cancel")["status"] == "cancelled"
    first.release()
    assert first.receive()["status"] == "ThreadBusyError"
    assert (stage.statuses(), stage.counts()) == ({"t": "cancelled"}, {"planner": 1, "total": 1})
