"""`Thread`: one user's conversation, and what can be done to its last turn."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, cast

from planner_core.agents import decisions, keeping, turns
from planner_core.agents.following import follow
from planner_core.agents.member import Member
from planner_core.agents.outcome import conclude, screened
from planner_core.agents.replay import replay
from planner_core.agents.runner import Runner
from planner_core.agents.streaming import observed
from planner_core.core.checks import checked
from planner_core.core.conversions import as_body
from planner_core.core.errors import ApprovalError, ConfigError, ThreadAccessError, ThreadBusyError
from planner_core.core.messages import Message
from planner_core.core.values import Object, as_text, to_value
from planner_core.events import Event, Listener
from planner_core.journal import kinds
from planner_core.journal.endings import result_of
from planner_core.journal.log import from_store
from planner_core.journal.memory import messages_of
from planner_core.journal.waits import pending_of, wait_at
from planner_core.plan.graph import Plan
from planner_core.result import Output, Pending, Result
from planner_core.runtime.halts import Unrecorded


class Overview(NamedTuple):
    """A turn's request, its approvals and questions, who settled its doubts, and its result unless it is running."""

    request: str
    reviews: list[Pending]
    settled_by: list[str]
    result: Result[Any] | None
    effects: set[str]  # the keys of the calls that were sent as effects, undos aside


class Thread(Generic[Output]):
    """A handle from `agent.thread(...)`. It holds no state: each method reads the journal afresh."""

    def __init__(
        self,
        agent: Member,
        thread_id: str,
        user_id: str | None,
        deps: Any,
        nodes: Mapping[str, Any] | None,
        on_event: Listener | None,
        earlier: int | None = None,
    ) -> None:
        self.thread_id = thread_id
        self.user_id = user_id
        self._agent = agent
        self._deps = deps
        self._nodes = nodes
        self._on_event = on_event
        self._earlier = earlier  # if `start` repeated a turn that is not the last, the number of its first record

    async def approve(
        self,
        digest: str,
        *,
        by: str | None = None,
        plan: Plan | Object | None = None,
        args: Object | None = None,
        strike: Sequence[str] = (),
        edits: Mapping[str, Object] | None = None,
        check: Callable[[Pending], object] | None = None,
    ) -> Result[Output]:
        """Approve one pending item, and go on once it has enough approvers.

        `plan` edits a plan, and `args` a guarded call. `strike` and `edits` name the calls of a list by their keys.
        `check` is given the item as it would be approved, with its edits validated, and raises to leave it pending.
        """

        async def move(runner: Runner) -> Result[Output]:
            wait, edit = decisions.awaiting(runner.journal, digest), cast(Any, plan)
            has_plan, has_args = plan is not None, args is not None
            misplaced = {"plan": strike or edits or has_args, "tool": has_plan, "effects": has_plan or has_args}
            if misplaced[wait.kind]:
                raise ApprovalError(
                    "A plan is edited with plan=, a tool call with args=, and a list with strike= and edits=. "
                    "It is still pending."
                )
            if strike or edits or args is not None:
                edit = {"strike": strike, "edits": edits or {} if args is None else {wait.key: args}}
            return await decisions.decide(runner, wait, {"approved": True, "by": by}, edit, check=check)

        return await self._do(move)

    async def reject(self, digest: str, *, by: str | None = None, feedback: str | None = None) -> Result[Output]:
        """Reject one pending item and go on. With `feedback`, a rejected plan is followed by a new proposal."""
        feedback = feedback and await checked(self._agent._check_input, feedback)
        said = {"approved": False, "by": by, "feedback": feedback}
        return await self._do(lambda runner: decisions.decide(runner, decisions.awaiting(runner.journal, digest), said))

    async def reply(self, value: Any, *, by: str | None = None, digest: str | None = None) -> Result[Output]:
        """Answer the question that a program has asked with `ask_user`, and go on.

        With the question's `digest`, a reply that is sent twice cannot answer the next question too.
        """
        if isinstance(value, str):
            value = await checked(self._agent._check_input, value)

        async def move(runner: Runner) -> Result[Output]:
            questions = [item for item in decisions.open_waits(runner.journal) if item.kind == "question"]
            if not questions:
                raise ApprovalError("No question is pending. See thread.result() for what the turn waits for.")
            if not (questions := [item for item in questions if digest in (None, item.name)]):
                raise ApprovalError("No pending question has that digest. Take it from thread.result().pending.")
            said = {"approved": True, "by": by, "input": as_text(to_value(value))}
            return await decisions.decide(runner, questions[0], said, value)

        return await self._do(move)

    async def undo(self, *, by: str | None = None) -> Result[Output]:
        """Reverse the last turn's effects, the last first, as a new turn. It is `ok` if all that were done are."""
        return await self._do(lambda runner: turns.undo(self._existing(runner), to_value(by)))

    async def settle(
        self, id: str, *, output: Any = ..., error: str | None = None, retry: bool = False, by: str | None = None
    ) -> Result[Output]:
        """Say what became of a call in doubt, and go on: it gave `output`, it failed with `error`, or `retry` it.

        A takeover fences the earlier runner's writes, not its tool. Retry only once that tool cannot still be running.
        """
        if (output is not ...) + (error is not None) + bool(retry) != 1:
            raise ConfigError("settle takes exactly one of output=..., error='...' and retry=True.")
        try:
            said = (
                {} if retry else as_body("output", output) if error is None else {"error": str(error) or "It failed."}
            )
            body = to_value({**said, "by": by})
        except ValueError as fault:
            raise ConfigError(f"That output cannot be stored: {fault}.") from None
        return await self._do(lambda runner: decisions.settle(runner, id, body))

    async def resume(self) -> Result[Output]:
        """Finish the last turn, taking it over from any other runner. One that needs no work returns its result."""
        return await self._do(lambda runner: turns.resume(self._existing(runner)))

    async def cancel(self, *, by: str | None = None, head: str | None = None) -> Result[Output]:
        """Abandon the last turn for good, if it is unfinished. With a `Result.head`, only if it still stands there."""
        return await self._do(lambda runner: turns.cancel(self._existing(runner), to_value(by), head), waits=False)

    async def reviews(self) -> list[Pending]:
        """Every approval and question of the last turn, the decided ones too. They are read from the records alone."""
        return (await self.overview()).reviews

    async def overview(self) -> Overview:
        """What a screen shows of the last turn, from one reading of its records."""
        runner = self._runner()
        await runner.journal.load(whole=True, seq=self._earlier)
        journal = self._existing(runner).journal
        result = None if journal.status == "running" else self._agent._typed(runner.last_result())
        made = {each.digest: each for each in result.pending} if result else {}  # a long list is slow to make twice
        waits = (wait_at(journal, key) for key in dict.fromkeys(ask.key for ask in journal.all(kinds.ASK)))
        reviews = [made.get(wait.name) or pending_of(journal, wait) for wait in waits if wait]
        said: list[Any] = [each.body for each in journal.records if each.kind in (kinds.OUTCOME, kinds.RETRY)]
        said += [each.body["outcome"] for each in journal.all(kinds.SETTLED)]
        settled_by = list(dict.fromkeys(each["by"] for each in said if each.get("by")))
        sent = (call for call in journal.calls.values() if call.intent and call.is_effect)
        effects = {call.key for call in sent if "undoes" not in call.proposal}
        return Overview(journal.start.body["input"], reviews, settled_by, result, effects)

    async def result(self, *, renew: bool = False) -> Result[Output]:
        """The last turn's result so far. Nothing is run, except that `renew` replaces a list that has expired."""
        runner = self._runner()
        await runner.journal.load(whole=True, seq=self._earlier)
        if renew and any(wait.has_expired(self._agent._clock.time()) for wait in decisions.open_waits(runner.journal)):
            try:
                return await self.resume()
            except ThreadBusyError:  # someone else is replacing it
                return await self.result()
        if self._existing(runner).journal.status != "running":
            return self._agent._typed(runner.last_result())
        so_far = conclude(runner.journal, replace(await runner.retrace(), halt=Unrecorded(kinds.END, "")))
        return result_of(runner.journal, (await screened(so_far, self._agent._output_check(so_far["agent"])))[0])

    async def follow(self, after: int = 0) -> AsyncGenerator[Event, None]:
        """The last turn's events, from any process, ending with its `Result`. Leaving does not cancel the turn.

        The events are the same for every follower. One who has had some passes their number as `after`.
        """
        if type(after) is not int or after < 0:
            raise ConfigError(f"after is the number of events to skip, got {after!r:.80}.")
        runner = self._runner()
        await runner.journal.load(whole=True, seq=self._earlier)
        async for event in follow(self._existing(runner).journal, after):
            yield event
        yield self._agent._typed(runner.last_result())

    async def history(self) -> list[Message]:
        """Every message of the user and the agent, unsummarized."""
        return messages_of(await self._runner().journal.read_all())

    async def delete(self) -> None:
        journal = self._runner().journal
        if not await keeping.is_erased(journal.store, self.thread_id):
            await journal.load()  # only the owner may
            if journal.status in ("running", "in_doubt"):  # or a payment under way could be made again
                turns.refuse_if_open(journal)
        else:
            own = await from_store(journal.store.threads({"user_id": self.user_id or ""}))
            if all(info.thread_id != self.thread_id for info in own):
                raise ThreadAccessError(f"Thread '{self.thread_id}' belongs to another user.")
        if not await keeping.delete(journal.store, self.thread_id, journal.last.seq + 1 if journal.last else None):
            raise ThreadBusyError(f"Thread '{self.thread_id}' has just been written to, and was not deleted.")

    async def erase(self) -> None:
        """Destroy the thread's key in an `EncryptedStore`: its contents are gone, and its chain still verifies."""
        runner = self._runner()
        store = runner.journal.store
        if not hasattr(store, "erase"):
            raise ConfigError("erase() needs a storage.EncryptedStore. In any other store, use delete().")
        if not await keeping.is_erased(store, self.thread_id):
            await runner.journal.load()
            turns.refuse_if_open(self._existing(runner).journal)  # or a payment under way would lose its receipt
            await from_store(store.erase(self.thread_id))

    async def replay(self, turn: int = -1, *, strict: bool = True) -> Result[Output]:
        """Recompute a turn's result from its records, with no model or tool call. `strict` compares the prompts too."""
        runner = self._runner()
        records = await runner.journal.read_all()
        return self._agent._typed(await replay(self._existing(runner), records, turn, strict=strict))

    def _runner(self) -> Runner:
        return Runner(self._agent, self.thread_id, self.user_id, self._deps, self._nodes)

    def _existing(self, runner: Runner) -> Runner:
        if runner.journal.last is None:
            raise ConfigError(
                f"There is no thread '{self.thread_id}'. Check the id and the store; without a store, "
                "a turn that was given no thread_id is dropped when it ends."
            )
        return runner

    async def _do(self, move: Callable[[Runner], Awaitable[Result[Output]]], *, waits: bool = True) -> Result[Output]:
        if self._earlier is not None:
            raise ConfigError("That turn has ended, and others have followed. For the last, use agent.thread(...).")
        runner = self._runner()

        async def load_and_move() -> Result[Output]:
            if waits:
                await runner.give_way()
            await runner.journal.load(whole=True)
            return await move(runner)

        return await runner.supervise(observed(runner, load_and_move, self._on_event))
