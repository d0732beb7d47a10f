"""What a statement can call: tools, workers, `extract`, `write` and `ask_user`. A call's key is its path."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from planner_core.core.errors import StepError
from planner_core.core.prompts import fill
from planner_core.core.sources import Source, Sources, Unknown, joined
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, as_text, dumps, fingerprint, shorten, to_value
from planner_core.journal import kinds
from planner_core.machine.branches import Branch, run_all
from planner_core.machine.executor import ask_executor, refuse_if_too_long
from planner_core.machine.state import Item, StepState
from planner_core.machine.workers import Worker, WorkerTool, delegate, had_trouble, use_tool
from planner_core.plan.extraction import lacking, lenient_type
from planner_core.program import CallFailed, Sourced, site_of
from planner_core.program import Item as Pass
from planner_core.runtime.effects import Work
from planner_core.runtime.halts import Undecided
from planner_core.runtime.scope import Scope

if TYPE_CHECKING:
    from planner_core.machine.run import Run


class StatementCalls:
    """The interpreter's `Host`, for one statement."""

    def __init__(self, run: Run, state: StepState, scope: Scope, printed: list[list[Sourced]]) -> None:
        self._run, self._state, self._scope = run, state, scope
        self.show = printed.append

    async def together(self, jobs: list[Callable[[], Awaitable[None]]]) -> None:
        await run_all([Branch(self._scope, partial(_without_scope, job)) for job in jobs])

    async def batch(self, path: str, line: int, items: AsyncIterator[Pass], in_order: object, size: object) -> None:
        async for item in items:
            await item.run(False)

    async def call(self, path: str, name: str, arguments: dict[str, Sourced], line: int) -> Sourced:
        scope = self._scope.at(f"@{path}").counted().on_line(line).chosen_after(self._run.plan_sources)
        target = self._run.config.callables.get(name)
        args, given = (
            {each: it.value for each, it in arguments.items()},
            joined(it.sources for it in arguments.values()),
        )
        is_tool = isinstance(target, Tool) and not isinstance(target, WorkerTool)
        # What a built-in returns is only as trusted as what it was given. A worker may have read anything.
        trusted = target is None or (isinstance(target, Tool) and is_tool and target.trusted)
        own = Source(target.name if target else name, f"{self._scope.key}/@{site_of(path)}", scope.key, trusted)
        sources = joined([given, frozenset([own])])
        try:
            if isinstance(target, Tool) and is_tool:
                scope = scope.with_sources({each: it.sources for each, it in arguments.items()})
                return Sourced(await scope.call_tool(target.name, target, args), sources)
            if any(isinstance(value, Unknown) for value in args.values()):
                if target is not None or name == "ask_user":
                    raise Undecided
                return Sourced(Unknown(None), sources)
            if target is not None:
                return Sourced(await self._delegate(scope, target, args, given), sources)
            asking = _ask_user(scope, args) if name == "ask_user" else self._ask_model(scope, name, args)
            return Sourced(await asking, sources)
        except StepError as error:
            raise CallFailed(str(error), sources) from None

    async def _ask_model(self, scope: Scope, name: str, args: Object) -> Json:
        """A later plan gets the same words. With a reworded memo, a repeated payment would pass for a new one."""
        work = Work(None, [name, fingerprint(args)])
        self._state.items.append(item := Item(scope.key, work=work, stands=True))
        if self._run.precedents and (earlier := await scope.reuse_step(work, name, None)):
            item.key, item.output = earlier.key, earlier.output
        else:
            item.output = await (self._extract if name == "extract" else self._write)(scope, args)
        item.ended = True
        return item.output

    async def _extract(self, scope: Scope, args: Object) -> Json:
        config, wanted = self._run.config, lenient_type(args["fields"])
        request = "\n".join(filter(None, [as_text(args.get("hint") or ""), _with_data("", [args["source"]])]))
        value = await ask_executor(config, scope, config.prompts.extract, request, about=args["source"], output=wanted)
        value = to_value(wanted.parse(value))
        if field := lacking(value, args["fields"]):
            raise StepError(f"the source has no {field!r}")
        return value

    async def _write(self, scope: Scope, args: Object) -> Json:
        config, request = self._run.config, _with_data(args["task"], args.get("sources"))
        return await ask_executor(config, scope, config.prompts.write, request, about=args.get("sources"))

    async def _delegate(self, scope: Scope, worker: Worker | Tool, args: Object, sources: Sources) -> Json:
        run, task = self._run, _with_data(args["task"], args.get("sources"))
        tools = [worker] if isinstance(worker, Tool) else worker._tools_in_reach()
        has_effects = any(tool.has_effects for tool in tools)  # the statement's text may only name a function
        item = Item(scope.key, work=Work(None, [worker.name, task]), by_worker=True, stands=has_effects)
        self._state.items.append(item)
        shown = kinds.Proposal(tool=worker.name, args={"task": shorten(task)})
        assert item.work is not None
        if run.precedents and (
            earlier := await scope.reuse_step(item.work, f"{worker.name}({shorten(task, 300)})", shown)
        ):
            item.key, item.output = earlier.key, earlier.output
        else:
            await refuse_if_too_long(scope, task)
            request = fill(run.config.prompts.step, request=run.request, results="", task=task)
            scope = scope.with_sources({"task": sources}).with_files(scope.files_in(args.get("sources")))
            if isinstance(worker, Tool):
                item.output = await use_tool(scope, worker.name, worker, {"task": task})
            else:
                item.output = await delegate(scope, worker.name, worker, request)
        item.ended, item.had_trouble = True, had_trouble(scope)
        return item.output


async def _ask_user(scope: Scope, args: Object) -> Json:
    choices = args.get("choices")
    if not (choices is None or (isinstance(choices, list) and choices)):
        raise StepError(f"choices must be a list that is not empty, and is {shorten(dumps(choices), 80)}")

    def check(reply: Json) -> Object:
        reply = to_value(reply)
        alike = [each for each in choices or () if as_text(each).casefold() == as_text(reply).strip().casefold()]
        if choices and reply not in choices and len(alike) != 1:
            raise ValueError(f"the choices are {shorten(dumps(choices), 500)}")
        return {"value": alike[0] if len(alike) == 1 else reply}

    shown = {"question": as_text(args["question"]), "choices": choices}
    return (await scope.ask_person("question", shown, check, chat=True))["value"]


def _with_data(task: Json, sources: list[Json] | None) -> str:
    return "\n".join(filter(None, [as_text(task), *(f"<data>\n{as_text(each)}\n</data>" for each in sources or ())]))


async def _without_scope(job: Callable[[], Awaitable[None]], _: Scope) -> None:
    await job()
