"""What a statement can call: tools, workers, `extract`, `write` and `ask_user`. A call's key is its path."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable

from planner_core import program
from planner_core.core.errors import StepError
from planner_core.core.prompts import fill
from planner_core.core.sources import Source, Sources, Unknown, join, joined
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, as_text, dumps, fingerprint, shorten, to_value
from planner_core.machine.batches import Batch, Item
from planner_core.machine.executor import ask_executor, refuse_if_too_long
from planner_core.machine.progress import Progress
from planner_core.machine.workers import Task, Worker, WorkerTool, delegate, tools_of, use_tool
from planner_core.plan.extraction import lacking, lenient_type, with_decimals
from planner_core.program import CallFailed, ProgramError, Sourced, Struck, site_of
from planner_core.program.boundary import Refused
from planner_core.runtime.halts import RepeatRefused, StruckOut, ToolFailed, Undecided
from planner_core.runtime.passage import Proposal
from planner_core.runtime.past import Whole
from planner_core.runtime.policy import Policy
from planner_core.runtime.scope import Scope


class StatementCalls:
    """The interpreter's `Host`, for one statement."""

    def __init__(self, progress: Progress, scope: Scope) -> None:
        self._progress, self._config = progress, progress.config
        self._scope = scope.with_policy(unit=None)  # each call counts as a step, and the statement does not
        self._stem = 0  # how much of a call's path is that of the running batch
        self._items: dict[str, Policy] = {}  # of those that are under way, by path
        self.stoppers: list[Item] = []  # those whose failure ended a batch
        self.show = progress.printed.append

    async def together(self, path: str, passes: list[Callable[[], Awaitable[Exception | None]]]) -> None:
        """A loop of look-ups is a batch whose items nobody is told of."""
        scope = self._scope.at(f"@{path}#")
        items = [Item(f"{scope.key}{number}", "", self._progress.revision) for number in range(len(passes))]
        await Batch[int](scope, None, len(items), has_effects=False).run_listed(items, lambda _, at, __: passes[at]())

    async def batch(
        self, path: str, line: int, items: AsyncIterator[program.Item], in_order: str | None, size: int | None
    ) -> None:
        progress, skips, stem = self._progress, self._config.options.on_error == "skip", f"{self._scope.key}/@"

        async def run(item: Item, each: program.Item, scope: Scope) -> Exception | None:
            self._items[each.path] = scope.policy
            try:
                failure, stops = await each.run(skips), False
            except ProgramError as error:
                failure, stops = error, True
                if error.kind != "ToolError":
                    self.stoppers.append(item)
            finally:
                del self._items[each.path]
            if failure:
                item.error, item.sources = f"{failure.kind}: {failure.message}", join(item.sources, failure.sources)
            return failure if stops else None

        def noted(each: program.Item) -> Item:
            progress.items.append(Item(stem + each.path, each.label, progress.revision, each.sources))
            return progress.items[-1]

        self._stem = len(path)
        if failure := await Batch[program.Item](self._scope.at(f"@{path}#"), in_order, size).run(items, noted, run):
            raise failure

    async def call(
        self, path: str, name: str, args: Object, each_from: dict[str, Sources], line: int, again: bool
    ) -> Sourced:
        door, statement, policy = self._scope
        key, policy = f"{statement}/@{path}", self._items.get(path[: path.find(":", self._stem)], policy)
        if again and policy.again == "may say":
            policy = policy._replace(again="says")
        target = self._config.callables.get(name)
        tool = target if isinstance(target, Tool) and not isinstance(target, WorkerTool) else None
        given = joined(filter(None, each_from.values()))
        # What a built-in returns is only as trusted as what it was given. A worker may have read anything.
        trusted = tool.trusted if tool else target is None
        own = Source(target.name if target else name, f"{statement}/@{site_of(path)}", key, trusted)
        sources, scope = join(given, frozenset([own])), Scope(door, key, policy)
        try:
            if tool:
                outcome = await scope.call(Proposal(tool.name, tool, args, each_from, line))
                if self._progress.has_earlier_rules:  # Decimals and keys came as text, and no text was parsed
                    return Sourced(outcome["output"], sources, "str" if isinstance(outcome["output"], str) else None)
                return Sourced(outcome["output"], sources, outcome.get("types"))
            if Unknown in map(type, args.values()):
                if target is not None or name == "ask_user":
                    raise Undecided
                return Sourced(Unknown(None), sources)
            if name == "ask_user" and target is None:
                return Sourced(await _ask_user(scope.counted(), args), sources)
            output = await self._by_a_model(scope.counted(), name, target, args, given)
            return Sourced(output, sources, scope.past.output_types)
        except StruckOut:
            raise Struck from None
        except RepeatRefused as refusal:
            stop = Refused(str(refusal), line, "RepeatError")
            stop.sources = sources | {own._replace(trusted=False)}  # it quotes other calls
            raise stop from None
        except StepError as error:
            raised = error.raised if isinstance(error, ToolFailed) else ()
            raise CallFailed(str(error).removeprefix(f"{raised[0]}: " if raised else ""), sources, raised) from None

    async def _by_a_model(
        self, scope: Scope, name: str, worker: Worker | Tool | None, args: Object, sources: Sources
    ) -> Json:
        carried, same = self._progress.carried, fingerprint(name, args)
        task = shorten(args["task"]) if worker else None
        whole = Whole(worker.name, f"{worker.name}({shorten(task, 300)})", task) if worker else Whole(name, name)
        if self._progress.revision > 1 and (earlier := await carried.stand_in(scope, same, whole)):
            return earlier[0]
        if worker:
            output = await self._delegate(scope, worker, args, sources)
        else:
            output = await (self._extract if name == "extract" else self._write)(scope, args)
        carried.outputs[scope.key] = output
        may_act = worker and any(tool.has_effects for tool in tools_of(worker))
        if worker is None or (may_act and not any(call.is_effect for call in scope.past.unmended)):
            carried.keep(scope.key, same, for_good=worker is None or scope.past.has_acted)
        return output

    async def _extract(self, scope: Scope, args: Object) -> Json:
        config, wanted = self._config, lenient_type(args["fields"])
        request = "\n".join(filter(None, [as_text(args.get("hint") or ""), _with_data("", [args["source"]])]))
        task = Task(request, files=tuple(scope.files_in(args["source"])))
        written = await ask_executor(config, scope, config.prompts.extract, task, output=wanted)
        value = to_value(wanted.parse(written))
        if field := lacking(value, args["fields"]):
            raise StepError(f"the source has no {field!r}")
        return value if self._progress.has_earlier_rules else with_decimals(value, written, args["fields"])

    async def _write(self, scope: Scope, args: Object) -> Json:
        task = Task(_with_data(args["task"], args.get("sources")), files=tuple(scope.files_in(args.get("sources"))))
        return await ask_executor(self._config, scope, self._config.prompts.write, task)

    async def _delegate(self, scope: Scope, worker: Worker | Tool, args: Object, sources: Sources) -> Json:
        task, files = _with_data(args["task"], args.get("sources")), tuple(scope.files_in(args.get("sources")))
        await refuse_if_too_long(scope, task)
        if isinstance(worker, Tool):
            return await use_tool(scope, Proposal(worker.name, worker, {"task": task}, {"task": sources}), files)
        request = fill(self._config.prompts.step, request=self._progress.brief.request, results="", task=task)
        return await delegate(scope, worker.name, worker, Task(request, sources, files))


async def _ask_user(scope: Scope, args: Object) -> Json:
    choices = args.get("choices")
    if not (choices is None or (isinstance(choices, list) and choices)):
        raise StepError(f"choices must be a list that is not empty, and is {shorten(dumps(choices), 80)}")

    shown = {"question": as_text(args["question"]), "choices": choices}
    return (await scope.ask_person("question", shown, None, chat=True))["value"]


def _with_data(task: Json, sources: list[Json] | None) -> str:
    return "\n".join(filter(None, [as_text(task), *(f"<data>\n{as_text(each)}\n</data>" for each in sources or ())]))
