"""The walk that pays for a search finds just what Python's engine finds, so the engine does no unpaid work."""

import random
import re

import pytest

from planner_core.program import ProgramError, patterns
from planner_core.program.run import Allowance, Execution, World
from tests.program.harness import NOW, Host

ATOMS = ["a", "b", "A", ".", r"\w", r"\s", "[^a]", "[a-c]", "^", "$", r"\b", "", "(?<=a)", "(?<!b.)"]
FORMS = ["{}{}", "{}{}{}", "({})", "(?:{}|{})", "(?={})", "(?!a{})", "(?i:{})"]
FORMS += [f"(?:{{}}){times}{lazy}" for times in ("*", "+", "?", "{{2}}", "{{1,3}}") for lazy in ("", "?")]


def pattern(pick, depth):
    return pick.choice(FORMS).format(*(pattern(pick, depth - 1) for _ in "abc")) if depth else pick.choice(ATOMS)


async def compare(seed):
    pick, world = random.Random(seed), World({}, NOW, 10**7)
    run, source, flags = (
        Execution(world, None, Allowance(world, None)),
        pattern(pick, pick.randint(1, 4)),
        pick.choice([0, 2, 24]),
    )
    try:
        compiled, ways = patterns._compiled(run, (source, frozenset()), (flags, frozenset()))
    except ProgramError:
        return False
    for text in ("".join(pick.choices("aabA \n", k=pick.randrange(9))) for _ in range(6)):
        for name in ("search", "match", "fullmatch", "finditer"):
            found = getattr(compiled, name)(text)
            theirs = [each.span() for each in ([found] if isinstance(found, re.Match) else found or [])]
            assert await patterns.spans(run, name, ways, text) == theirs, (source, flags, text, name)
    return True


async def test_generated_patterns():
    assert sum([await compare(seed) for seed in range(600)]) > 300


@pytest.mark.parametrize("call", [r"re.match(r'(a)\1', 'aa')", "re.match('(', 'a')", "re.compile('a').match('ba', 1)"])
async def test_what_is_not_walked_is_refused_and_not_caught(call):
    with pytest.raises(ProgramError, match="NotAvailable"):
        await Host().run(f"try: {call}\nexcept Exception: pass")
