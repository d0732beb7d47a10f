"""Seeded random programs make CPython's calls, or the first of them and then a refusal."""

import itertools
import json
import random
import re

import pytest

from planner_core.program import ProgramError
from planner_core.program.boundary import Refused
from tests.program.harness import Host


def forms(**kinds):
    return {kind: re.split(r" § |\n *", text.replace("⏎", "\0")) for kind, text in kinds.items()}


# Numbers (N), iterables (I), tests (B) and statements (T). `@` is an indented block. `pay` raises for 3, and gives
# None for 4.
LAZY = forms(
    N="""n § 1 § 2 § 3 § 4 § len(xs) § total
        pay(N) § pay(N) § N + N § sum(I) § max(I) § min(I, key=pay, default=N) § next(iter(I), N) § next(it, 0)
        len(set(I)) § len(sorted(I, key=pay)) § xs[N] § xs.pop() § f(N) § (N if B else N) § (N or N) § d[N]
        reduce(lambda a, b: pay(b), I, 0) § math.prod(I) % 5 § len(dict((k, N) for k in I)) § len(Counter(I))
        len({pay(n) or [] for n in I}) § len(', '.join(str(n) for n in I)) § int(math.fsum(n or 0 for n in I))""",
    I="""xs[:3] § [1, 2, 4] § range(5) § it § [2, 2, 1]
        (pay(n) for n in I) § (N for n in I if B) § (pay(m) for n in I for m in [n, 1]) § map(pay, I) § filter(pay, I)
        accumulate(I) § accumulate(I, lambda a, b: pay(b)) § islice(I, 1, 3) § chain(I, I) § [N for n in I if B]
        (a for a, _ in zip(I, I)) § (k for k, _ in groupby(I, pay)) § (sum(g) for _, g in groupby(I))
        pairs(I) § tried(I) § takewhile(pay, I) § dropwhile(pay, I) § deque(I, 2) § nested(I)
        (a for a, _ in pairwise(I)) § (b for _, b in zip_longest(I, I))
        (a for _, a in enumerate(I)) § islice(cycle(I), 4) § islice(xs, 5) § islice(reversed(xs), 4)""",
    B="""n § total > 2 § n not in xs § n % 2
        N > N § N in I § any(I) § all(I) § B and B § not B § {1}.isdisjoint(list(I))""",
    T="""pay(N) § n = N § total += N § xs.append(N) § xs.extend(I) § xs += I § n, total = I § n, *xs = I § d[N] = N
        it = iter(I) § del xs[N] § d.update((n, len(d)) for n in I) § xs[1:] = I § assert B § answer(N) § JUMP § JUMP
        for n in I:@ § for n in I:@⏎else:@ § if B:@ § if B:@⏎else:@ § while next(it, 0):@ § try:@⏎finally:@
        try:@⏎except ValueError:@ § try:@⏎except (TypeError, LookupError):@⏎else:@⏎finally:@""",
)
# Loops whose passes may or may not be able to overlap. `same` is another name for `xs`, and `box` holds it.
SHARED = forms(
    N="""n § n § n § 1 § 2 § own § own § len(xs) § len(same) § len(box['k']) § total § size() § d[1]
        look(N) § look(N) § pay(N) § N + N § sum(look(m) for m in range(2)) § len([look(m) for m in [n, N]])""",
    I="""[0, 1, 2, 5] § range(3) § [1, 2, 0] § islice(same, 4) § (m for m in [2, 1] if len(xs) < 4)
        (look(m) for m in I) § reversed([1, 2]) § [look(m) for m in I]""",
    B="""n § n % 2 § own
        N > N""",
    T="""pay(N) § pay(N) § own = N § own = N § xs.append(N) § ys.append(N) § same += [N] § total += N § text += str(N)
        print(N) § print(N) § d[1] = N § JUMP § xs.extend(look(len(xs)) for _ in 'ab')
        if B:@ § if B:@⏎else:@ § for m in range(2):@ § try:@⏎except ValueError:@""",
)
START = """import math
from collections import Counter, deque
from functools import reduce
from itertools import accumulate, chain, cycle, dropwhile, groupby, islice, pairwise, takewhile, zip_longest
n, own, total, text, xs, ys, d, it = 1, 0, 0, '', [2, 1], [], {1: 1}, iter([1, 2, 4, 1])
same, box = xs, {'k': xs}
def size(): return len(same)
def pairs(items):
    for m in items:
        if m == 1: continue
        yield pay(m)
        if m == 4: break
        yield m
    else: yield pay(2)
def tried(items):
    for m in items:
        try: paid = pay(m)
        except ValueError: paid = pay(1)
        else: pay(0)
        yield paid
def nested(items):
    at, items = 0, iter(items)
    while (at := at + 1) < 3:
        yield from pairs(islice(items, at))
def f(n):
    try:
        for m in range(n % 3):
            if pay(m + 2): return m
    finally: pay(0)
    return n
"""


def fill(pick, table, kind, depth, in_loop=False):
    usable = [it for it in table[kind] if depth > 0 or not re.search(r"@" if kind == "T" else r"\b[NIB]\b", it)]
    form = pick.choice(usable).replace("JUMP", pick.choice(["break", "continue"]) if in_loop else "pass")
    form = re.sub(r"\b[NIB]\b", lambda hole: f"({fill(pick, table, hole[0], 2 if kind == 'T' else depth - 1)})", form)
    loops = [in_loop or form.startswith(("for", "while"))]

    def block(_):
        inside = loops.pop() if loops else in_loop
        lines = "\n".join(fill(pick, table, "T", depth - 1, inside) for _ in range(pick.randint(1, 3)))
        return "".join(f"\n {line}" for line in lines.split("\n"))

    return re.sub("@", block, form).replace("\0", "\n")


class Ended(BaseException): ...


def tools(calls, fails):
    def pay(x):
        calls.append(x)
        if fails and x == 3:
            raise ValueError("three")
        return None if fails and x == 4 else x

    return {"pay": pay, "look": lambda x: x}


async def both(text, fails, **options):
    """The calls, the prints and the ending, in CPython and here. Nothing, for a program that does not end."""
    theirs, ours, printed = [], [], []

    def answer(value):
        raise Ended(json.loads(json.dumps(value)))

    def counted_next(*given):
        if next(rounds) > 200:
            raise Ended
        return next(*given)

    rounds = itertools.count()
    try:
        exec(text, {**tools(theirs, fails), "answer": answer, "print": printed.append, "next": counted_next})
    except (Ended, Exception) as error:
        expected = error.args if isinstance(error, Ended) else type(error).__name__
    if next(rounds) > 200:
        return None
    host = Host(effects=["pay"], steps=10**6, **options, **tools(ours, fails))
    host.fails = ValueError
    try:
        ending = ((await host.run(text)).value,)
    except ProgramError as error:
        ending = Refused if isinstance(error, Refused) else error.kind.replace("ToolError", "ValueError")
    return (theirs, printed, expected), (ours, [values[0].value for values in host.shown], ending), host


async def compare_effects(seed):
    pick = random.Random(seed)
    parts = [fill(pick, LAZY, "T", 2).replace("\n", "\n ") for _ in range(4)]
    text = START + "".join(f"try:\n {part}\nexcept Exception as e:\n print(type(e).__name__)\n" for part in parts)
    if not (ran := await both(text + "answer([n, total, xs, sorted(d, key=str)])", fails=True)):
        return False
    theirs, ours, _ = ran
    assert ours[0] == theirs[0][: len(ours[0])] if ours[2] is Refused else ours == theirs, text
    return ours[2] is not Refused


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::SyntaxWarning")  # for `break` under `finally`
@pytest.mark.parametrize("fifths", [1, 5])
async def test_generated_programs_make_cpythons_calls(fifths):
    assert sum([await compare_effects(seed) for seed in range(60 * fifths)]) > 40 * fifths


async def compare_overlap(seed):
    pick = random.Random(seed)
    body = "\n".join(fill(pick, SHARED, "T", 1, in_loop=True) for _ in range(pick.randint(1, 3))).replace("\n", "\n ")
    text = f"{START}for n in {fill(pick, SHARED, 'I', 1)}:\n {'own = look(n)' if seed % 2 else 'pass'}\n {body}\n"
    options = {"parallel": ["pay", "look"], "delay": lambda path: pick.randrange(6)}
    theirs, ours, host = await both(text + "answer([n, own, total, text, xs, ys, d[1]])", fails=False, **options)
    assert (sorted(ours[0]), *ours[1:]) == (sorted(theirs[0]), *theirs[1:]), text
    return any(in_order is None for _, _, in_order, _ in host.batches) or bool(host.overlaps)


@pytest.mark.slow
@pytest.mark.parametrize("fifths", [1, 5])
async def test_generated_loops_overlap_with_the_result_of_running_in_order(fifths):
    assert sum([await compare_overlap(seed) for seed in range(80 * fifths)]) > 20 * fifths


@pytest.mark.parametrize(
    "lack",
    [
        "datetime.strptime('9 UTC', '%H %Z')",
        "today.ctime()",
        "'a'.encode('utf-16')",
        "{1}.symmetric_difference_update([1])",
        "today.timetuple()",
        "pow(2, 3, 5)",
        "json.loads('1', strict=False)",
        "f'{1:n}'",
        "today.strftime('%s')",
        "str(n for n in 'a')",
        "str(hashlib.md5())",
        "{1: 2}.values() == {2}",
        "date.replace(now)",
        "dict.update(Counter('a'), a=1)",
        "pay(len)",
        "d = {'a': 1}; [d.update({k + 'x': d.pop(k)}) for k in d]",
        "d = {'a': 1, 'b': 2}; keys = iter(d); d['c'] = d.pop('b'); list(keys)",
        "it = map(int, 'a1')\n  try: next(it)\n  except ValueError: pass\n  next(it)",
        "statistics.mean(pay(n) for n in 'ab')",
        "f = io.StringIO('a\\nb'); next(csv.reader(f)); next(f)",
        "q = deque('ab'); [q.popleft() for _ in q]",
        "q = deque('ab'); it = iter(q); q.pop(); next(it)",
        "0\n  @dataclasses.dataclass\n  class A: rows: list = []\n  0",
        "copy.copy(Counter('a').items())",
        "Counter(a='b')",
        "copy.copy(iter('a'))",
        "list(next(iter([])) for _ in 'a')",
        "list(map(next, [iter([])]))",
        "collections.namedtuple('Row', 'from to')",
        "collections.namedtuple('Row', 'a')(1)._fields",
        "0\n  @dataclasses.dataclass\n  class A: x: int = 1; y: int\n  0",
        "0\n  @dataclasses.dataclass\n  class A: x: int\n  A(1).y = 2",
        "0\n  @dataclasses.dataclass(frozen=True)\n  class A: x: int\n  A(1).x = 2",
        "0\n  @dataclasses.dataclass\n  class A: x: int\n  dataclasses.field(default=1)",
    ],
)
async def test_what_the_interpreter_lacks_is_not_caught_so_a_retry_does_not_pay_again(lack):
    host = Host(effects=["pay"], pay=lambda x: x)
    with pytest.raises(Refused):
        await host.run(f"for attempt in range(3):\n try:\n  pay(1); {lack}; break\n except Exception: pass")
    assert len(host.calls) == 1
