"""Real signals, to the agent's process and to the database's."""

import signal

import pytest

from tests.services import Mongod

ONCE = {"planner": 1, "total": 1, "pay": 1, "mail": 1, "replanner": 1}


def assert_finished(actor, result, **options):
    assert (result["status"], result["response"]) == ("done", "Paid.")
    assert [step["output"] for step in result["steps"]] == [40, "paid 40", "sent: paid 40"]
    assert actor.do("replay", **options) == result


def test_killed_after_a_payment_acted_it_is_in_doubt_and_paid_once(stage):
    first, second = stage.actor(), stage.actor()
    first.hold("after paying")
    first.kill()
    assert stage.statuses() == {"t": "running"}
    assert second.do("run", text="Anything new?")["status"] == "ThreadBusyError"

    paused = second.do("resume")
    assert [(item["kind"], item["tool"], item["args"]) for item in paused["pending"]] == [
        ("in_doubt", "pay", {"amount": 40})
    ]
    assert second.do("resume") == paused
    assert (stage.statuses(), stage.counts()) == ({"t": "in_doubt"}, {"planner": 1, "total": 1, "pay": 1})

    assert_finished(second, second.do("settle", id=paused["pending"][0]["id"], output="paid 40"))
    assert stage.counts() == ONCE


@pytest.mark.parametrize(("point", "again"), [("in total", {"total": 2}), ("between steps", {})])
def test_killed_elsewhere_the_same_request_finishes_the_turn(stage, point, again):
    first, second = stage.actor(), stage.actor()
    first.hold(point, turn_id="job")
    first.kill()
    assert_finished(second, second.do("run", turn_id="job"))
    assert stage.counts() == ONCE | again


def test_an_approval_and_the_conversation_outlive_their_processes(stage):
    first, second, third = stage.actor(), stage.actor(), stage.actor()
    digest = first.do("run", approval="plan", text="Pay bill 77.")["pending"][0]["digest"]
    first.kill()
    assert (stage.statuses(), stage.counts()) == ({"t": "needs_approval"}, {"planner": 1})
    second.hold("between steps", "approve", digest=digest)
    second.kill()
    assert third.do("approve", digest=digest)["status"] == "ApprovalError"
    assert_finished(third, third.do("resume"), approval="plan")
    assert stage.counts() == ONCE
    prompt = stage.actor().do("run", text="What did I ask?")["response"]
    assert "Pay bill 77." in prompt
    assert "Paid." in prompt


@pytest.mark.parametrize(("point", "resumed"), [("in total", "done"), ("after paying", "in_doubt")])
def test_ctrl_c_is_recorded_and_raised(stage, point, resumed):
    first, second = stage.actor(), stage.actor()
    first.hold(point)
    first.process.send_signal(signal.SIGINT)
    assert first.receive()["status"] == "KeyboardInterrupt"
    assert stage.statuses() == {"t": "cancelled"}
    assert stage.counts()["mail"] == 0
    assert second.do("resume")["status"] == resumed
    assert stage.counts()["pay"] == 1


@pytest.fixture
def own_mongod(tmp_path_factory):
    server = Mongod(tmp_path_factory.mktemp("mongod")).start()
    yield server
    server.kill()


def test_a_turn_rides_out_a_restart_of_mongod(new_stage, own_mongod):
    stage = new_stage(own_mongod.url)
    actor = stage.actor()
    actor.hold("after paying")
    own_mongod.kill()
    actor.release()
    own_mongod.start()
    assert_finished(actor, actor.receive())
    assert stage.counts() == ONCE


def test_while_mongod_is_down_no_tool_starts_and_the_turn_resumes_later(new_stage, own_mongod):
    stage = new_stage(f"{own_mongod.url}/?serverSelectionTimeoutMS=5000")
    actor = stage.actor()
    actor.hold("between steps")
    own_mongod.kill()
    actor.release()
    assert actor.receive()["error"].startswith("Cannot reach MongoDB")
    assert stage.counts() == {"planner": 1, "total": 1}
    own_mongod.start()
    assert_finished(actor, actor.do("resume"))
    assert stage.counts() == ONCE
