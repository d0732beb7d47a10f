"""Loops that call the outside. The host runs the passes of a batch as items, and passes overlap if nothing can tell.

An item that runs beside others has a copy of the scope, and changes nothing that they share. What it would add to a
list, to a total or to what is printed is kept in `run.later`, and is applied in the items' order when all have ended.
"""

import itertools
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from planner_core.core.sources import NONE, join
from planner_core.program.boundary import Item, Outside, ProgramError, Refused, Sourced, Struck, Undecidable
from planner_core.program.compiler import Compiler
from planner_core.program.containers import Container, DefaultDict, Iter, List, inside
from planner_core.program.describing import label
from planner_core.program.facts import Facts
from planner_core.program.pulling import Cursor, cursor, drain, pull
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import NOTHING, Answered, Function, NotKnown, Op, Scope, Value, spelled

_SHARED = "its items share something that changes"
_RESTLESS = (Iter, DefaultDict)  # reading one changes it


class Sharing:
    """What the passes of a loop share, and whether that lets them overlap."""

    def __init__(self, c: Compiler, facts: Facts, leaves: bool, line: int) -> None:
        facts.local_calls |= facts.calls & set().union(*c.scopes)
        self.c, self.line, self.own, self.adds = c, line, sorted(facts.assigns), facts.adds or set()
        self.whole = whole = c.reach.through(facts)
        tools = [c.reach.outside[name] for name in sorted(c.reach.outside_calls(whole))]
        self.calls_out, self.acts = bool(tools), any(tool.kind in ("effect", "worker") for tool in tools)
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
        grown = [self.c.holder(name)(run, scope).get(name, NOTHING)[0] for name in self.adds]
        if any(data is None or (isinstance(data, Container) and type(data) is not List) for data in grown):
            return _SHARED
        lists = {id(data) for data in (*grown, into) if isinstance(data, list | dict)}
        names, top = sorted(self.uses), run.variables
        waiting = [it[name][0] for name in names for it in (self.c.holder(name)(run, scope), top) if name in it]
        followed = {id(top[name][0]) for name in names if name in top}  # the code of these is in `whole`
        sources = [source[0]]
        for data in sources:  # an iterator that runs no code can be taken whole, if it reads nothing that grows
            if type(data) is Iter and not data.calm:
                return "it goes through a generator"
            parts = [it for it in data if it and type(it) in (Iter, tuple)] if type(data) is Iter else []
            sources += [it[0] if type(it) is tuple else it for it in parts]
        waiting += [data for data in sources if type(data) is not Iter]
        seen, budget = set(), 1_000 + 100 * sum(len(data) for data in sources if isinstance(data, list | dict | str))
        for data in itertools.islice(waiting, budget):
            is_followed = id(data) in followed and "" not in getattr(data, "scope", ())
            if id(data) in lists or isinstance(data, _RESTLESS if is_followed else (*_RESTLESS, Function, Outside)):
                return _SHARED
            if id(data) not in seen:
                seen.add(id(data))
                held = inside(data.bound if type(data) is Function else data)
                waiting += [part for part, _ in itertools.islice(held, max(0, budget + 1 - len(waiting)))]
        return "it reads too much to show that it does not read what it adds to" if lists and waiting[budget:] else None


class Passes:
    """One run of a loop that calls the outside."""

    def __init__(self, sharing: Sharing, site: int, rounds: Op, take: Any) -> None:
        self.sharing, self.site, self.rounds, self.take = sharing, site, rounds, take
        self.jump: Any = None
        self.endings: dict[int, BaseException] = {}  # what items have raised
        self.apart: dict[int, tuple[Any, Any, Any]] = {}  # each one's additions, its elements and its own variables

    async def go(self, run: Execution, scope: Scope, source: Value, chosen: Container, into: Container | None) -> Any:
        self.run, self.scope, self.path, is_batch = run, scope, run.path, self.sharing.acts and not run.in_batch
        self.in_order = self.sharing.in_order(run, scope, source, into)
        if self.in_order and not is_batch:
            return await self.rounds(run, scope, cursor(run, source), self.take)
        source = source if self.in_order else await drain(run, source)
        items, chosen.extent = cursor(run, source), join(chosen.extent, run.seen)
        run.control, in_batch, run.in_batch = join(run.control, run.seen), run.in_batch, run.in_batch or is_batch
        size = None if isinstance(items, Iter) else run.length(source)
        if not self.in_order:
            run.room_for_items(size or 0)
            run.spend(8 * ITEM * (size or 0))
        try:
            if is_batch:
                path = spelled((run.path, self.site, None))
                await run.host.batch(path, self.sharing.line, self.items(path, items, chosen), self.in_order, size)
            else:
                await run.host.together([partial(self.one, *each, False, raises=False) for each in enumerate(items)])
        except (ProgramError, Undecidable) as error:
            if error not in self.endings.values():
                raise
        finally:
            run.in_batch = in_batch
        return self.finish(run, scope)

    async def items(self, path: str, items: Cursor, chosen: Container) -> AsyncIterator[Item]:
        run = self.run
        for count in itertools.count():
            # After a failure the host starts no more items, but it accounts for them. To pull one could run code.
            has_failed = all(type(ending) not in (NotKnown, Answered, Struck) for ending in self.endings.values())
            if self.in_order and (self.jump or (self.endings and (isinstance(items, Iter) or not has_failed))):
                return
            try:
                item = await pull(run, items, chosen) if isinstance(items, Iter) else next(items, None)
            except (NotKnown, Answered, Struck) as ending:  # these are not for the host to see
                item, self.endings[count] = None, ending
            if item is None:
                return
            run.control = join(run.control, chosen.extent)
            yield Item(f"{path}#{count}", Sourced(*label(item)), partial(self.one, count, item))

    async def one(self, count: int, item: Value, skip_failure: bool, raises: bool = True) -> Any:
        """Run one item. Whether it `raises` its failure or not, `finish` raises the first."""
        run, scope, take, undo = self.run, self.scope, self.take, self.run.undo
        later: list[Any] = []
        taken: list[Value] = []
        if not self.in_order:
            run, scope = run.part(later), scope.copy()
            for name in self.sharing.own:
                scope.pop(name, None)
            run.variables = scope if self.scope is run.variables else run.variables
            take = take and taken.append
        elif skip_failure:
            run.undo = {}
            run.touch(scope)
            run.touch(run.variables)
        run.path, run.seen, control = self.path, NONE, run.control
        try:
            self.jump = await self.rounds(run, scope, iter([item]), take, count)
        except (NotKnown, Answered) as ending:
            self.endings[count] = ending
        except (ProgramError, Undecidable) as error:
            if isinstance(error, ProgramError):
                error.line, error.sources = error.line or self.sharing.line, join(error.sources, self.sharing.c.literal)
            if not skip_failure or isinstance(error, Refused | Undecidable):
                self.endings[count] = error
                if raises:
                    raise
                return None
            if self.in_order:
                run.roll_back()
            else:  # only what it printed stands
                later, taken, scope = [it for it in later if it[1] is None], [], {}
            run.control = control
            return error
        finally:
            if not self.in_order:
                self.apart[count] = later, taken, [(it, scope[it]) for it in self.sharing.own if it in scope]
            elif run.undo is not undo:
                undo.update({name: entry for name, entry in run.undo.items() if name not in undo})
                run.undo = undo
        return None

    def finish(self, run: Execution, scope: Scope) -> Any:
        """Leave all as the passes would have, had they run in order, up to the first that failed."""
        run.spend(0)  # if the budget ran out, which item noticed is chance, so none of them is blamed
        control, last = run.control, min(self.endings, default=len(self.apart))
        for later, taken, own in (self.apart[count] for count in sorted(self.apart) if count <= last):
            for action, under in later:
                run.control = under or control
                action(run, scope)
            for value in taken:
                self.take(value)
            scope.update(own)
        run.control = control
        if self.endings:
            raise self.endings[last]
        return self.jump
