"""A host with tools that are plain functions, and CPython as the oracle."""

import asyncio
import datetime
import inspect

from planner_core.core.conversions import to_recorded
from planner_core.program import CallFailed, Interpreter, Outside, Source, Sourced, Unknown, join, site_of
from planner_core.program.boundary import Refused

NOW = datetime.datetime(2026, 3, 6, 9, 30, tzinfo=datetime.UTC)


def declare(tools, effects=(), parallel=()):
    def outside(name, function):
        parameters = inspect.signature(function).parameters.values()
        types = {str: {"type": "string"}, int: {"type": "integer"}}
        schema = {
            "properties": {each.name: types.get(each.annotation, {}) for each in parameters},
            "required": [each.name for each in parameters if each.default is each.empty],
        }
        returns = types.get(inspect.signature(function).return_annotation)
        return Outside(name, schema, returns, "effect" if name in effects else "lookup", None, name in parallel)

    built_in = ("extract", "write", "ask_user")
    return {name: outside(name, function) for name, function in tools.items() if name not in built_in}


class Host:
    """Runs programs. A tool that raises one of `fails` has failed; `delay` gives each call turns of the event loop."""

    fails, skip, most_calls = LookupError, False, 10**9

    def __init__(self, effects=(), delay=lambda path: 0, steps=None, outside=None, parallel=(), **tools):
        self.tools, self.delay = tools, delay
        self.outside = declare(tools, effects, parallel) | (outside or {})
        self.interpreter = Interpreter(self.outside, NOW, **({"steps": steps} if steps else {}))
        self.calls, self.shown, self.overlaps, self.batches, self.items = [], [], [], [], {}

    async def call(self, path, name, args, each_from, line, again):
        arguments = {name: Sourced(value, each_from[name]) for name, value in args.items()}
        self.calls.append((path, name, arguments, line))
        if len(self.calls) > self.most_calls:
            raise Refused("the engine's limit of calls")
        sources = frozenset({Source(name, site_of(path), path, False)})
        for argument in arguments.values():
            sources = join(sources, argument.sources)
        for _ in range(self.delay(path)):
            await asyncio.sleep(0)
        try:
            result = self.tools[name](**{key: each.value for key, each in arguments.items()})
        except self.fails as error:
            raise CallFailed(str(error), sources, [kind.__name__ for kind in type(error).__mro__]) from None
        value, types = (result, None) if isinstance(result, Unknown) else to_recorded(result)
        return Sourced(value, sources, types)

    async def together(self, path, jobs):
        self.overlaps.append(len(jobs))
        await side_by_side(job() for job in jobs)

    async def batch(self, path, line, items, in_order, size):
        async def run(item):
            self.items[item.path] = item.label, await item.run(self.skip)

        self.batches.append((path, line, in_order, size))
        if in_order is None:
            await side_by_side([run(item) async for item in items])
        else:
            async for item in items:
                await run(item)

    def show(self, values):
        self.shown.append(values)

    async def run(self, text, literal=frozenset(), interpreter=None):
        """The program's answer, if it gives one."""
        interpreter = interpreter or self.interpreter
        for compiled in interpreter.load(text, literal):
            ran = await interpreter.run(compiled, self)
            ran.commit()
            if ran.answer:
                return ran.answer
        return None


async def side_by_side(jobs):
    for outcome in reversed(await asyncio.gather(*jobs, return_exceptions=True)):
        if outcome:
            raise outcome


def names(sourced):
    return {source.name for source in sourced.sources}
