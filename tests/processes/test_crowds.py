"""One identity, one list and one batch, among processes that race and die, on each real store."""

import asyncio
import random

import pytest

from planner_core import Limits, Plan, PlanAndExecuteAgent, Require, tool
from tests.helpers import assert_replays
from tests.processes.crowd import Crowd
from tests.services import store_url


@pytest.fixture(params=["sqlite", "postgres", "mongo"])
def crowd(request, tmp_path):
    return Crowd(store_url(request.param, request, tmp_path), tmp_path)


def payer(member, policy=None, **options):
    async def pay(invoice: str) -> str:
        await asyncio.sleep(random.Random(invoice).uniform(0, 0.01))
        return member.pay(invoice)

    return PlanAndExecuteAgent(
        tools=[tool(pay, **options)], store=member.store, policy=policy, limits=Limits(parallel=16)
    )


def paying(agent, thread_id, invoices):
    plan = Plan.from_code(f"for invoice in {invoices}:\n    pay(invoice)")
    return agent.run("Pay", "u", thread_id=thread_id, turn_id="job", plan=plan)


async def settled(agent, result, crowd):
    """As a person would, from the bank's statement, once no process is left."""
    thread = agent.thread(result.thread_id, user_id="u")
    while result.pending:
        item, invoice = result.pending[0], result.pending[0].args["invoice"]
        said = {"output": f"receipt {invoice}"} if invoice in crowd.paid else {"retry": True}
        result = await thread.settle(item.id, **said)
    await assert_replays(agent, result, "u")
    return result


async def pay_once(member, thread_id, invoice, crowd=None):
    agent = payer(member, identity=("invoice",), once="user")
    result = await paying(agent, thread_id, [invoice])
    return await settled(agent, result, crowd) if crowd else result


@pytest.mark.parametrize("deaths", ["none", "all", "some"])
def test_eight_processes_pay_one_invoice_once(crowd, deaths):
    luck = random.Random(deaths)
    for invoice in ("i1", "i2"):
        threads = [(f"{invoice}-{number}", invoice) for number in range(8)]
        # Steps 6 and 7 are around the claim, 8 and 9 the intent, 10 and 11 the payment, and 12 is before its outcome.
        steps = {"none": [None], "all": range(7, 13), "some": [*range(14), *[None] * 6]}[deaths]
        endings = crowd.race(pay_once, threads, [luck.choice(steps) for _ in threads])

        assert crowd.paid.count(invoice) <= 1
        assert ("killed" in endings) == (deaths != "none")
        calls = [call.status for ending in endings if ending != "killed" for call in ending.calls]
        assert set(calls) <= {"done", "reused", "in_doubt"}
        assert calls.count("done") == 1 or (deaths != "none" and set(calls) <= {"in_doubt", "reused"})
        for thread in threads:
            result = crowd.here(pay_once, *thread, crowd)
            assert (result.ok, [call.output for call in result.calls]) == (True, [f"receipt {invoice}"])
        assert crowd.paid.count(invoice) == 1


async def review(member, thread_id, approvers, digest=None, by=None, strike=()):
    agent = payer(member, lambda calls, context: Require(approvers))
    if digest:
        return await agent.thread(thread_id, user_id="u").approve(digest, by=by, strike=strike)
    result = await paying(agent, thread_id, [f"{thread_id}-a", f"{thread_id}-b"])
    await assert_replays(agent, result, "u")
    return result


def the_winner(endings):
    (winner,) = (number for number, ending in enumerate(endings) if ending != "ThreadBusyError")
    return winner


@pytest.mark.parametrize("names", [("ann", "bob"), ("ann", "ann")])
def test_of_two_approvals_at_once_one_counts_and_the_other_is_told_to_try_again(crowd, names):
    digest = crowd.here(review, "t", 2).pending[0].digest
    winner = names[the_winner(crowd.race(review, [("t", 2, digest, by) for by in names]))]
    assert (crowd.here(review, "t", 2).pending[0].approved_by, crowd.paid) == ([winner], [])
    assert crowd.here(review, "t", 2, digest, "ann" if winner == "bob" else "bob").ok
    assert (crowd.here(review, "t", 2).ok, crowd.paid) == (True, ["t-a", "t-b"])


def test_a_strike_and_a_last_approval_at_once_never_both_count(crowd):
    for thread in ("t0", "t1", "t2", "t3"):
        (item,) = crowd.here(review, thread, 2).pending
        crowd.here(review, thread, 2, item.digest, "ann")
        moves = [(thread, 2, item.digest, "bob"), (thread, 2, item.digest, "cy", [item.calls[0].key])]
        moves = moves if thread in ("t0", "t1") else moves[::-1]
        was_struck = "cy" in moves[the_winner(crowd.race(review, moves))]
        if was_struck:
            (amended,) = crowd.here(review, thread, 2).pending
            assert amended.approved_by == ["cy"] and f"{thread}-b" not in crowd.paid
            crowd.here(review, thread, 2, amended.digest, "bob")
        statuses = [each.status for each in crowd.here(review, thread, 2).items]
        assert statuses == ["struck" if was_struck else "done", "done"]
        assert [crowd.paid.count(f"{thread}-{name}") for name in "ab"] == [not was_struck, 1]


INVOICES = [f"i{number}" for number in range(100)]


async def pay_all(member, crowd):
    agent = payer(member, parallel=16)
    result = await paying(agent, "t", INVOICES)
    is_paid = {item.label: item.label in crowd.paid for item in result.items}
    assert all(is_paid[item.label] == (item.status == "done") for item in result.items if item.status != "in_doubt")
    return await settled(agent, result, crowd)


def test_a_batch_with_16_in_flight_is_killed_again_and_again_and_pays_each_invoice_once(crowd):
    luck = random.Random(1)
    for _ in range(5):
        assert crowd.race(pay_all, [(crowd,)], [luck.randrange(10, 40)]) == ["killed"]
        assert len(set(crowd.paid)) == len(crowd.paid)
    assert crowd.paid
    result = crowd.here(pay_all, crowd)
    assert (result.ok, [(item.label, item.status) for item in result.items]) == (True, [(i, "done") for i in INVOICES])
    assert sorted(crowd.paid) == sorted(INVOICES)
