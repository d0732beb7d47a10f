import json
from datetime import date

import pytest

from examples.nightly_reminders import Office, build, run_job
from planner_core import ProviderError, RefusedError
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays

TONIGHT = date(2026, 4, 1)
INVOICES = """\
id,email,due,paid
i1,c1@example.com,2026-03-01,no
i2,c2@example.com,2026-03-01,yes
i3,c3@example.com,2026-03-31,no
i4,c4@example.com,2026-04-01,no
"""


@pytest.fixture
def office(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "invoices.csv").write_text(INVOICES)
    return Office(tmp_path / "invoices.csv")


def mailed(office):
    return [json.loads(line)["invoice"] for line in office.outbox.read_text().splitlines()]


async def night(office, *replies, today=TONIGHT):
    async with build(ScriptedModel(replies)) as agent:
        result = await run_job(agent, office, today)
        await assert_replays(agent, result, "billing")
    return result


async def test_a_rerun_sends_nothing_and_the_next_night_only_what_is_new(office):
    first = await night(office, "Two sent.")
    assert (first.ok, first.usage.calls, mailed(office)) == (True, 1, ["i1", "i3"])
    assert (await night(office), mailed(office)) == (first, ["i1", "i3"])
    await night(office, "One sent.", today=date(2026, 4, 2))
    assert (await night(office, "None.", today=date(2026, 4, 3))).ok and mailed(office) == ["i1", "i3", "i4"]


async def test_a_rerun_after_a_fault_only_writes_the_report(office):
    with pytest.raises(ProviderError):
        await night(office, ProviderError("down"))
    assert ((await night(office, "Two sent.")).response, mailed(office)) == ("Two sent.", ["i1", "i3"])


async def test_a_mail_that_timed_out_is_found_and_not_sent_again(office):
    class SlowOffice(Office):
        def send(self, mail):
            super().send(mail)
            raise TimeoutError

    assert ((await night(SlowOffice(office.invoices), "Two sent.")).ok, mailed(office)) == (True, ["i1", "i3"])


async def test_a_mail_that_cannot_be_found_is_put_to_a_person(office):
    class SilentOffice(Office):
        def send(self, mail):
            raise TimeoutError

    await night(SilentOffice(office.invoices))
    result = await night(office)
    assert (result.status, office.outbox.exists()) == ("in_doubt", False)
    async with build(ScriptedModel(["Two sent."])) as agent:
        thread = agent.thread(result.thread_id, user_id="billing", deps=office)
        assert (await thread.settle(result.pending[0].id, retry=True)).ok and mailed(office) == ["i1", "i3"]


async def test_a_rerun_after_a_missing_file_tries_again(office):
    office.invoices.unlink()
    assert not (await night(office, "No file.")).ok
    office.invoices.write_text(INVOICES)
    second = await night(office, "Two sent.")
    assert (second.ok, await night(office), mailed(office)) == (True, second, ["i1", "i3"])


async def test_a_rerun_after_a_refused_mail_sends_only_the_rest(office):
    class FullOffice(Office):
        def send(self, mail):
            if mail["invoice"] == "i3":
                raise RefusedError("The mailbox is full.")
            super().send(mail)

    assert not (await night(FullOffice(office.invoices), "One sent.")).ok
    assert (await night(office, "One more sent.")).ok and mailed(office) == ["i1", "i3"]
