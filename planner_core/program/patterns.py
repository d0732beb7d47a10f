"""`re`. Python's own engine gives every result, but it can run for ever, and no clock may decide when to stop it.

So each search is first walked here, trying the same ways in the same order, and paying steps for each. Only a search
that has ended within the budget is given to the engine. What the walk could read differently is refused.
"""

import re
import warnings
from collections.abc import Container
from functools import partial
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from planner_core.core.sources import NONE
from planner_core.program.calls import for_python, over
from planner_core.program.run import ITEM, Execution
from planner_core.program.values import Op, Value

FLAGS = {name: int(re.RegexFlag[name]) for name in ("IGNORECASE", "MULTILINE", "DOTALL", "VERBOSE", "ASCII", "UNICODE")}
FLAGS |= dict(zip("IMSXAU", FLAGS.values(), strict=True))
_ZERO: Value = (0, NONE)
_END: Any = "end", None, None
_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")


def _compiled(run: Execution, pattern: Value, flags: Value) -> tuple[re.Pattern[str], Any]:
    """A pattern, and the ways through it."""
    source, bits = run.read(pattern), run.read(flags)
    if type(source) is re.Pattern and bits == 0:
        source, bits = source.pattern, source.flags
    if type(source) is not str or type(bits) is not int or bits & ~sum(set(FLAGS.values())):
        raise run.refuse("re takes a pattern and the flags I, M, S, X and A, and no positions: not {}", pattern)
    if (source, bits) not in run.world.prepared:
        if len(source) > 5_000 or source.count("(") > 100 or re.search(r"(?<!\\)(\\\\)*\\[zB]", source):
            raise run.refuse("a pattern may have 5,000 characters and 100 groups at most, and no \\z or \\B")
        run.spend(300 * len(source))
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = _parser.parse(source, bits)
                ways = _ways(run, tree, tree.state.flags, None)
                run.world.prepared[source, bits] = re.compile(source, bits), ways
        except (re.error, OverflowError, ValueError):
            raise run.refuse("{} is not a valid pattern", pattern) from None
    return run.world.prepared[source, bits]  # type: ignore[no-any-return]


def _ways(run: Execution, items: Any, flags: int, rest: Any) -> Any:
    """A chain of nodes, each `(kind, what it holds, the rest)`, which ends with None."""
    for code, held in reversed(items):
        is_repeat = code.name in ("MAX_REPEAT", "MIN_REPEAT")
        is_run = code.name == "MAX_REPEAT" and len(held[2]) == 1 and held[2][0][0].name in _ONE_CHARACTER
        if is_run or code.name in (*_ONE_CHARACTER, "AT"):  # the engine reads these, so they mean just what it says
            kind, members = held[2][0] if is_run else (code, held)
            ranges = [it for part, it in members if part.name == "RANGE"] if kind.name == "IN" else []
            run.spend(sum(4 * min(high - low, 2**16) for low, high in ranges))
            match = _compiler.compile(_parser.SubPattern(_parser.State(), [(code, held)]), flags).match
            rest = "take", (match, held[0] if is_run else None), rest
        elif code.name == "SUBPATTERN" and not (held[1] | held[2]) & (re.ASCII | re.UNICODE):
            rest = _ways(run, held[3], (flags | held[1]) & ~held[2], rest)
        elif code.name == "BRANCH":
            rest = "either", [_ways(run, each, flags, rest) for each in reversed(held[1])], None
        elif is_repeat and (held[1] <= 1 or held[2].getwidth()[0]):
            rest = "repeat", (*held[:2], code.name == "MAX_REPEAT", _ways(run, held[2], flags, None)), rest
        elif code.name in ("ASSERT", "ASSERT_NOT"):
            back = held[1].getwidth()[0] if held[0] < 0 else 0
            rest = "look", (_ways(run, held[1], flags, None), back, code.name == "ASSERT"), rest
        else:
            raise run.refuse("a pattern may not refer back to a group, be possessive, or repeat what can be empty")
    return rest


async def _end(run: Execution, ways: Any, text: str, at: int, ends: Container[int]) -> int | None:
    """Where the first way from `at` stops, among `ends`. A way has what follows the repeats that it is inside."""
    untried: list[Any] = [(ways, at, None)]
    while untried:
        if run.spend(ITEM):
            await run.rest()
        node, at, after = untried.pop()
        if node is None and after is None and at in ends:
            return int(at)
        kind, held, rest = node or _END
        if kind == "take" and (found := held[0](text, at)):
            run.spend((found.end() - at) >> 3)
            untried.append((rest if held[1] is None else ("give back", at + held[1], rest), found.end(), after))
        elif kind == "take":
            run.spend(min(held[1] or 0, len(text) - at) >> 3)
        elif kind == "give back":
            untried += [(node, at - 1, after)] * (at > held) + [(rest, at, after)]
        elif kind == "either":
            untried += [(each, at, after) for each in held]
        elif kind == "repeat":
            least, most, greedy, body = held
            again = [(body, at, (("repeat", (max(least - 1, 0), most - 1, greedy, body), rest), after))] * (most > 0)
            stop = [(rest, at, after)] * (not least)
            untried += stop + again if greedy else again + stop
        elif kind == "look":
            seen = at >= held[1] and await _end(run, held[0], text, at - held[1], range(len(text) + 1)) is not None
            untried += [(rest, at, after)] * (seen == held[2])
        elif after:
            untried.append((after[0], at, after[1]))
    return None


async def spans(run: Execution, name: str, ways: Any, text: str) -> list[tuple[int, int]]:
    """The matches that the engine will find, for the function of that name."""
    found: list[tuple[int, int]] = []
    at = 0
    while at <= len(text) and not (found and name in ("search", "match", "fullmatch")):
        first = len(text) if name == "fullmatch" else at + (found[-1:] == [(at, at)])  # no two empty ones at one place
        if (end := await _end(run, ways, text, at, range(first, len(text) + 1))) is not None:
            found.append((at, end))
        elif name.endswith("match"):
            break
        at = at + 1 if end is None else end
    return found


async def _search(name: str, run: Execution, pattern: Value, string: Value, flags: Value, *more: Value) -> Value:
    compiled, ways = _compiled(run, pattern, flags)
    if type(text := run.read(string)) is not str:
        raise run.fail("TypeError", "re takes a text, and not {}", string)
    run.room_for_items(len(await spans(run, name, ways, text)) * (compiled.groups + 3))
    return run.apply(partial(_result, name, compiled), (string, pattern, *more), f"re.{name}()")


def _result(name: str, compiled: re.Pattern[str], run: Execution, string: Value, pattern: Value, *more: Value) -> Value:
    text, native = run.read(string), getattr(compiled, name)
    given = [for_python(run, it) for it in more]
    if name in ("search", "match", "fullmatch"):
        return run.made(native(text))
    found = list(compiled.finditer(text))
    captured = sum(end - start for each in found for start, end in each.regs)
    template = given[0] if given and isinstance(given[0], str) else ""
    run.room_for_text(len(text) + len(found) * len(template) + captured * (1 + template.count("\\")))
    if name == "finditer":
        return over(run, found)
    return run.made(native(given[0], text, given[1]) if name.startswith("sub") else native(text, *given))


def _find(name: str, run: Execution, /, pattern: Value, string: Value, flags: Value = _ZERO) -> Any:
    return _search(name, run, pattern, string, flags)


def _split(run: Execution, pattern: Value, string: Value, maxsplit: Value = _ZERO, flags: Value = _ZERO) -> Any:
    return _search("split", run, pattern, string, flags, maxsplit)


def _sub(
    name: str, run: Execution, /, pattern: Value, repl: Value, string: Value, count: Value = _ZERO, flags: Value = _ZERO
) -> Any:
    return _search(name, run, pattern, string, flags, repl, count)


METHODS: dict[str, Op] = {it: partial(_find, it) for it in ("search", "match", "fullmatch", "findall", "finditer")}
METHODS |= {"split": _split, "sub": partial(_sub, "sub"), "subn": partial(_sub, "subn")}
FUNCTIONS = METHODS | {"compile": lambda run, pattern, flags=_ZERO: run.made(_compiled(run, pattern, flags)[0])}
