"""The moves on a thread that begin or take up a turn: a new message, an undo, a resume, a cancel."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, cast

from planner_core.agents import decisions
from planner_core.agents.following import POLL_SECONDS
from planner_core.agents.member import Member
from planner_core.agents.runner import Runner
from planner_core.core.attachments import Attachment
from planner_core.core.errors import ApprovalError, ConfigError, ThreadBusyError
from planner_core.core.limits import recorded_limits
from planner_core.core.values import Object, fingerprint
from planner_core.journal import kinds
from planner_core.journal.endings import last_ending, stored_fields, unfinished_before, write_end
from planner_core.journal.files import packed, read_files
from planner_core.journal.log import Journal, from_store
from planner_core.journal.results import reversible
from planner_core.journal.waits import NEXT_MOVES, PAUSED
from planner_core.plan.graph import Plan
from planner_core.result import Result
from planner_core.runtime.halts import Interrupted
from planner_core.version import __version__

_KEPT_FOR_UNDO = ("thread_id", "user_id", "name", "user_prompt", "section", "options", "limits", "lease", "has_deps")


async def begin(
    runner: Runner,
    start: kinds.Start,
    files: Sequence[Attachment],
    *,
    is_new: bool,
    is_anonymous: bool,
    may_reply: bool,
    unfit: ConfigError | None,
) -> Result[Any]:
    """Take a message: as a new turn, as a repeat of one, or as a reply to what is pending.

    `unfit` is why it cannot begin a turn. It may still be a reply: "yes" needs none of the prompt's variables.
    """
    journal = runner.journal
    tag = start["turn_id"] and f"turn:{start['turn_id']}"
    if not is_new:
        await runner.give_way(start["turn_id"])
        # Load first: if the same turn is written after the search, our append then expects the wrong number.
        await journal.load()
        if tag and (seq := await from_store(journal.store.find(journal.thread_id, tag))) is not None:
            if is_anonymous:
                raise ConfigError(
                    "That turn_id has been used, perhaps by another caller. To repeat a turn, give a user_id."
                )
            await journal.load(whole=True, seq=seq)
            _refuse_another_request((await journal.at(seq)).body, start)
            await _wait_for_others(runner)
            return await resume(runner)
    if journal.status in ("needs_approval", "needs_input") and may_reply:
        return await decisions.hear(runner, {"input": start["input"], "turn_id": start["turn_id"]}, tag)
    refuse_if_open(journal)
    if unfit is not None:
        raise unfit
    return await _open(runner, start, tag, files)


def _refuse_another_request(first: Object, start: kinds.Start) -> None:
    """The first one's result would say "Paid" of what was never asked. `first` may be a reply, which is only text."""

    def asked(body: Any) -> Object:
        plan = body.get("plan") and Plan(**body["plan"])
        given = {
            f"set of {name}": fingerprint(body.get(name) or None) for name in ("inputs", "attachments", "variables")
        }
        return {
            "request": body["input"],
            **({"agent": body["name"], "plan": plan and (plan.code or plan), **given} if "prompt" in first else {}),
        }

    if differing := [name for name, value in asked(first).items() if asked(start)[name] != value]:
        raise ConfigError(
            f"The turn_id {start['turn_id']!r} was used with another {differing[0]}. Give this turn its own."
        )


async def _wait_for_others(runner: Runner) -> None:
    """A request that is sent twice waits for its first runner. A takeover would put a slow payment in doubt."""
    journal = runner.journal
    if not journal.ended and (rivals := runner.rivals()):
        runner.under_way.set()
        await asyncio.wait(rivals)
        await journal.catch_up()
    while journal.status == "running" and not await runner.lease.take_if_abandoned(journal.start.body):
        runner.under_way.set()
        await asyncio.sleep(POLL_SECONDS)
        await journal.catch_up()


async def undo(runner: Runner, by: str | None) -> Result[Any]:
    """Reverse the last turn's effects, as a new turn."""
    journal = runner.journal
    refuse_if_open(journal)
    runner.check(ConfigError, runs=False)
    runner.require_deps(ConfigError)
    effects, last = reversible(journal), journal.start.body
    if not journal.ended and any(effect.keys().isdisjoint(("output", "left")) for effect in effects):
        raise ThreadBusyError("A call of the last turn is in doubt. Call resume(), settle() it, and then undo().")
    kept: Object = {name: value for name, value in last.items() if name in _KEPT_FOR_UNDO}
    said = "Undo the last turn."
    start = kept | {"version": __version__, "turn_id": None, "temporary": False, "input": said, "prompt": said}
    start |= {"instructions": None, "history": [], "plan": None, "without_model": True, "undo": effects, "by": by}
    start["unfinished"] = [*unfinished_before(journal), journal.start.seq]  # whatever is left stands without it
    files = list((await read_files(journal)).values())  # an undo gets the arguments that were sent
    return await _open(runner, cast(kinds.Start, start), None, files)


def refuse_if_open(journal: Journal) -> None:
    if journal.status in NEXT_MOVES:
        raise ThreadBusyError(
            f"The last turn of thread '{journal.thread_id}' is open ({journal.status}). If nothing else is running it, "
            f"call {NEXT_MOVES[str(journal.status)]} or cancel() on agent.thread(...)."
        )


async def _open(runner: Runner, start: kinds.Start, tag: str | None, files: Sequence[Attachment]) -> Result[Any]:
    journal = runner.journal
    runner.agent._check(recorded_limits(**start["limits"]), start["section"], needs_model="without_model" not in start)
    if journal.last is not None and not journal.ended:
        await write_end(journal, stored_fields(journal), checked=last_ending(journal).get("checked"))
    before = journal.last.body["result"] if journal.last else {}
    start["agent"], start["way"] = before.get("agent"), before.get("way", [])
    if files:
        start["attached"] = packed(journal, files)
    manifests = [] if start["temporary"] else _describe_team(runner.agent, start)  # nobody replays what is dropped
    await runner.take_over(kinds.TURN, "", start, tag)
    for manifest in manifests:
        await runner.turn.store_blob(manifest["id"], manifest["value"])
    return await runner.finish()


def _describe_team(agent: Member, start: kinds.Start) -> list[kinds.Blob]:
    """Have the turn name each agent's manifest, and return those."""
    team = agent._team()
    try:
        manifests = [member._manifest for member in team]
    except ValueError:  # a schema holds what JSON cannot express, so a replay will need the code
        return []
    start["team"] = []
    for member, manifest in zip(team, manifests, strict=True):
        row = kinds.Teammate(manifest=manifest["id"], colleagues=[*map(team.index, member._colleagues())])
        start["team"].append(row if member._available(start["section"]) else {**row, "disabled": True})
    return manifests


async def resume(runner: Runner) -> Result[Any]:
    if not await _claim(runner, {}, unless=PAUSED):
        return await decisions.expire(runner) or runner.last_result()
    return await go_on(runner)


async def go_on(runner: Runner) -> Result[Any]:
    report = await runner.retrace()
    if any("cancel" in claim.body for claim in runner.journal.all(kinds.CLAIM)):  # even if its process has died since
        return await runner.record(replace(report, halt=Interrupted()), final=True)
    return await (runner.record(report) if isinstance(report.halt, Exception) else runner.finish())


async def cancel(runner: Runner, by: str | None, head: str | None) -> Result[Any]:
    if not await _claim(runner, {"cancel": True, "by": by}, head=head):
        return runner.last_result()
    return await go_on(runner)


async def _claim(runner: Runner, body: kinds.Claim, unless: Collection[str] = (), head: str | None = None) -> bool:
    """Become the turn's only writer, unless it needs none: the earlier runner's next append then fails."""
    journal = runner.journal
    while not journal.ended and journal.status not in unless:
        if head not in (None, journal.records[-1].hash):
            raise ApprovalError("The turn has moved on since that head. See thread.result() for where it stands.")
        if "cancel" not in body:
            runner.check(ConfigError)
        try:
            await runner.take_over(kinds.CLAIM, "", body)
            return True
        except ThreadBusyError:
            await journal.catch_up()
    return False
