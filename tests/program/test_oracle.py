"""A program means what CPython makes of it."""

import json

import pytest

from planner_core.program import ProgramError, check
from tests.helpers import some_quick
from tests.program import corpus, generate
from tests.program.harness import Host

TOOLS = {
    "secret": lambda: "p,q",
    "note": lambda: "7",
    "notes": lambda: ["b", "a"],
    "record": lambda: {"a": "r", "z": "b"},
    "echo": lambda value: value,
}


@pytest.mark.parametrize("text", [f"out = {line}" for line in corpus.EXPRESSIONS] + corpus.PROGRAMS)
async def test_the_corpus(text):
    text, theirs = corpus.PRELUDE + text, {"__name__": "__main__"}
    try:
        exec(text, theirs)
    except Exception as error:
        with pytest.raises(ProgramError) as ours:
            await Host().run(text)
        assert ours.value.kind == type(error).__name__
    else:
        assert check(text, {}, []) == []
        assert (await Host().run(f"{text}\nanswer(repr(out))")).value == repr(theirs["out"])


async def compare(seed):
    text, theirs, ours = generate.program(seed), [], []

    def keep(value):
        theirs.append(json.dumps(value))

    exec(text, {**TOOLS, "send": keep, "print": keep, "answer": keep})
    host = Host(effects=["send"], send=lambda value: ours.append(json.dumps(value)), **TOOLS)
    host.show = lambda values: ours.append(json.dumps(values[0].value))
    assert check(text, host.outside, []) == [], text
    ours.append(json.dumps((await host.run(text)).value))
    assert ours == theirs, text


@pytest.mark.parametrize("batch", some_quick(range(4), 1))
async def test_generated_programs(batch):
    for seed in range(batch * 25, batch * 25 + 25):
        await compare(seed)
