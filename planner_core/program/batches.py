"""Loops that call the outside. The host runs the passes of a batch as items, and passes overlap if nothing can tell.

An item that runs beside others has a copy of the scope, and changes nothing that they share. What it would add to a
list, to a total or to what is printed is kept in `run.later`, and is applied in the items' order when all have ended.
"""

import itertools
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from planner_core.core.sources import join
from planner_core.program.boundary import ACTS, Item, Outside, ProgramError, Refused, Struck, Undecidable
from planner_core.program.calls import drain
from planner_core.program.containers import Container, DefaultDict, Iter, List, Members, Object, inside
from planner_core.program.describing import label
from planner_core.program.expressions import Compiler
from planner_core.program.facts import Facts
from planner_core.program.run import ITEM, Execution, spelled
from planner_core.program.values import NOTHING, Answered, Closure, Function, Method, NotKnown, Scope, Value

_SHARED = "its items share something that changes"
_RESTLESS = (Iter, DefaultDict)  # reading one changes it


class Sharing:
    """What the passes of a loop share, and whether that lets them overlap."""

    def __init__(self, c: Compiler, facts: Facts, leaves: bool, line: int) -> None:
        self.c, self.line, self.own, self.adds = c, line, sorted(facts.assigns), facts.adds or set()
        self.whole = whole = c.through(facts)
        tools = [c.reach.outside[name] for name in sorted(c.reach.outside_calls(whole))]
        self.calls_out, self.acts = bool(tools), any(tool.acts == ACTS for tool in tools)
        self.uses = whole.reads | (whole.calls - c.reach.outside.keys())
        ready = [it for it in tools if it.kind == "model" or (it.parallel if self.acts else it.kind == "lookup")]
        alone = [it.name for it in tools if it not in ready]
        carried = sorted((self.uses & (facts.assigns | self.adds)) | (facts.assigns & self.adds))
        reasons = [
            alone and f"{alone[0]} does not declare `parallel`",
            (leaves or "answer" in self.uses) and "it can end early",
            carried and f"an item may read what another has put in `{carried[0]}`",
            (whole.mutates or whole.opaque or facts.leaves_code) and _SHARED,
        ]
        self.reason = next((it for it in reasons if type(it) is str), None)

    def in_order(self, run: Execution, scope: Scope, source: Value, into: Container | None) -> str | None:
        """Why the passes must take turns this time, if they must. A name says nothing of what else holds its value."""
        if self.reason or (self.acts and (run.tries or run.in_batch)):
            return self.reason or "a failure would end it, and be caught"
        grown = [self.c.holder(run, scope, name).get(name, NOTHING)[0] for name in self.adds]
        if any(
            data is None or (isinstance(data, Container | Closure | Object) and type(data) is not List)
            for data in grown
        ):
            return _SHARED
        lists = {id(data) for data in (*grown, into) if isinstance(data, Container)}
        names, top = sorted(self.uses), run.variables
        waiting = [it[name][0] for name in names for it in (self.c.holder(run, scope, name), top) if name in it]
        followed = {id(top[name][0]) for name in names if name in top}  # the code of these is in `whole`
        reads = source[0].reads if type(source[0]) is Iter else [source]
        if reads is None:  # an iterator that runs no code can be taken whole, if it reads nothing that grows
            return "it goes through a generator"
        waiting += (sources := [data for data, _ in reads])
        seen, budget = (
            set(),
            1_000 + 100 * sum(len(data) for data in sources if isinstance(data, list | dict | str | Members)),
        )
        for data in itertools.islice(waiting, budget):
            is_followed = id(data) in followed and type(data) is not Method and "" not in getattr(data, "scope", ())
            is_code = not is_followed and isinstance(data, Function | Method | Outside)
            if id(data) in lists or is_code or isinstance(data, _RESTLESS):
                return _SHARED
            if id(data) not in seen:
                seen.add(id(data))
                held = [it for it, _ in data.defaults.values()] if type(data) is Function else inside(data)
                waiting += itertools.islice(held, max(0, budget + 1 - len(waiting)))
        return "it reads too much to show that it does not read what it adds to" if lists and waiting[budget:] else None


class Passes:
    """One run of a `statements.Loop` that calls the outside."""

    def __init__(self, loop: Any, run: Execution, scope: Scope) -> None:
        self.loop, self.run, self.scope, self.path = loop, run, scope, run.path
        self.sharing: Sharing = loop.sharing
        self.jump: Any = None
        self.endings: dict[int, BaseException] = {}  # what items have raised
        self.apart: dict[int, tuple[Any, ...]] = {}  # each one's additions, and then its own variables

    async def go(self, source: Value) -> Any:
        run, loop, sharing, in_batch = self.run, self.loop, self.sharing, self.run.in_batch
        is_batch = sharing.acts and not in_batch
        self.in_order = sharing.in_order(run, self.scope, source, run.making.into if loop.yields else None)
        if self.in_order and not is_batch:
            return await loop.rounds(run, self.scope, loop.items(run, source))
        items = loop.items(run, source := source if self.in_order else await drain(run, source))
        size, run.in_batch = None if isinstance(items, Iter) else run.length(source), in_batch or is_batch
        try:
            if not self.in_order:
                run.room_for_items(size or 0)
                run.spend(8 * ITEM * (size or 0))
            path = spelled((run.path, loop.site, None))
            if is_batch:
                await run.host.batch(path, sharing.line, self.items(path, items), self.in_order, size)
            else:
                await run.host.together(path, [partial(self.one, *each, False, False) for each in enumerate(items)])
        except (ProgramError, Undecidable) as error:
            if error not in self.endings.values():
                raise
        finally:
            run.in_batch = in_batch
        return self.finish(run, self.scope)

    async def items(self, path: str, items: Any) -> AsyncIterator[Item]:
        run, one, endings, is_lazy = self.run, self.one, self.endings, type(items) is Iter
        for count in itertools.count():
            # After a failure the host starts no more items, but it accounts for them. To pull one could run code.
            if (self.jump or endings) and self.in_order:
                has_failed = all(type(it) not in (NotKnown, Answered, Struck) for it in endings.values())
                if self.jump or is_lazy or not has_failed:
                    return
            try:
                item = await self.loop.pull(run, items) if is_lazy else next(items, None)
            except (NotKnown, Answered, Struck) as ending:  # these are not for the host to see
                item, endings[count] = None, ending
            if item is None:
                return
            yield Item(f"{path}#{count}", *label(item), partial(one, count, item))

    async def one(self, count: int, item: Value, skip_failure: bool, raises: bool = True) -> Any:
        """Run one item. Whether it `raises` its failure or not, `finish` raises the first."""
        run, scope = self.run, self.scope
        if not self.in_order:
            run, scope = run.part(), scope.copy()
            for name in self.sharing.own:
                scope.pop(name, None)
            run.variables = scope if self.scope is run.variables else run.variables
        run.path, control, start = self.path, run.control, len(run.changed)
        try:
            self.jump = await self.loop.rounds(run, scope, iter(()), count, item)
        except (NotKnown, Answered) as ending:
            self.endings[count] = ending
        except (ProgramError, Undecidable) as error:
            if isinstance(error, ProgramError):
                error.line, error.sources = error.line or self.sharing.line, join(error.sources, self.sharing.c.literal)
            if not skip_failure or isinstance(error, Refused | Undecidable):
                self.endings[count] = error
                if raises:
                    raise
                return error
            run.control = join(run.control, error.sources)
            run.settle(scope, self.loop.assigns, start)
            run.control = control
            return error
        finally:
            if not self.in_order:
                self.apart[count] = tuple(run.later or ()), *map(scope.get, self.sharing.own)
        return None

    def finish(self, run: Execution, scope: Scope) -> Any:
        """Leave all as the passes would have, had they run in order, up to the first that failed."""
        run.spend(0)  # if the budget ran out, which item noticed is chance, so none of them is blamed
        control, last = run.control, min(self.endings, default=len(self.apart))
        for later, *own in (self.apart[count] for count in sorted(self.apart) if count <= last):
            for action, under, *arguments in later:
                run.control = under
                action(run, scope, *arguments)
            scope.update((name, value) for name, value in zip(self.sharing.own, own, strict=True) if value)
        run.control = control
        if self.endings:
            raise self.endings[last]
        return self.jump
