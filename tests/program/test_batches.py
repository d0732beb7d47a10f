"""Loops as batches: their items, when those overlap, a failure that is skipped, and a call that is struck."""

import pytest

from planner_core.program import ProgramError, Struck, Undecidable, Unknown
from tests.program.harness import Host


def shop(parallel=("pay", "look"), **more):
    tools = {"look": lambda x: x, "pay": lambda x: x} | more
    return Host(effects=["pay"], parallel=parallel, delay=lambda path: 9 * ("#0" in path), **tools)


def paid(host):
    return [given["x"].value for _, name, given, _ in host.calls if name == "pay"]


async def test_an_outermost_loop_with_an_effect_is_a_batch_of_labelled_items():
    host = shop(parallel=())
    await host.run("\nfor row in [{'id': 7, 'to': ['a', 'b']}, {'id': 'x' * 99}]:\n for n in (1, 2): pay(look(n))")
    assert host.batches == [("1", 2, "look does not declare `parallel`", 2)]
    assert host.items == {"1#0": ("id: 7, to: a, b", None), "1#1": ("id: " + "x" * 73 + "...", None)}
    assert [path.partition(":")[0] for path, *_ in host.calls] == ["1#0"] * 4 + ["1#1"] * 4


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("[pay(n) for n in range(3) if n]", 3),
        ("{n: pay(n) for n in range(2) for _ in 'ab'}", 2),
        ("sum(pay(n) for n in range(3))", 3),
        ("for n in (look(n) for n in range(3)): pay(n)", 3),
        ("for n in range(9):\n pay(n)\n if n == 1: break", 2),
        ("def f():\n for n in range(9): return pay(n)\nf()", 1),
        ("for n in range(9): answer(pay(n))", 1),
        ("def f():\n for n in range(3): yield pay(n)\nlist(f())", 3),
        ("@dataclasses.dataclass\nclass A:\n def go(self): pay(1)\nfor a in [A(), A()]: a.go()", 2),
        ("for n in range(3): look(n)", 0),
        ("any(pay(n) for n in range(3))", 0),
    ],
)
async def test_which_passes_are_items(text, items):
    host = shop()
    await host.run(text)
    assert len(host.items) == items


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("pay(n)", None),
        ("r = pay(look(n)); out.append(r); total += r; print(r)", None),
        ("if n: r = 1\n else: r = 2\n pay(r)", None),
        ("try: r = pay(n)\n except ValueError: continue\n out.append(r)", None),
        ("if n: r = 1\n pay(n and r)", "`r`"),
        ("pay(total); total += 1", "`total`"),
        ("pay(len(out)); out.append(n)", "`out`"),
        ("pay(len(alias)); out.append(n)", "share"),
        ("pay(len(box['k'])); out.append(n)", "share"),
        ("pay(size()); out.append(n)", "share"),
        ("pay(len(shelf.rows)); out.append(n)", "share"),
        ("pay(shelf.size()); out.append(n)", "share"),
        ("out.append(pay(Plain().one()))", None),
        ("pay(next(letters))", "share"),
        ("pay(counts[n])", "share"),
        ("box[n] = pay(n)", "share"),
        ("if pay(n) > 5: break", "end early"),
        ("pay(slow(n))", "slow does not declare"),
    ],
)
async def test_items_overlap_only_if_nothing_can_tell(body, reason):
    host = shop(slow=lambda x: x)
    start = "out = alias = []; box = {'k': out}; total = 0; letters = iter('abc'); counts = defaultdict(int)"
    start += "\n@dataclasses.dataclass\nclass Shelf:\n rows: list\n def size(self): return len(self.rows)"
    start += "\nshelf = Shelf(out)"
    start += "\n@dataclasses.dataclass\nclass Plain:\n rows: tuple = ()\n def one(self): return 1"
    await host.run(f"{start}\ndef size(of=alias): return len(of)\nfor n in range(3):\n {body}")
    ((_, _, in_order, _),) = host.batches
    assert in_order is None if reason is None else reason in in_order


async def test_overlapping_items_leave_what_running_in_order_would():
    host = shop()
    text = "out, text = [], ''\nfor n in range(3):\n r = pay(look(n)); out.append(r); text += str(r); print(r)\n"
    assert (await host.run(text + "answer([out, text, n, r])")).value == [[0, 1, 2], "012", 2, 2]
    assert (paid(host), [values[0].value for values in host.shown]) == ([1, 2, 0], [0, 1, 2])


async def test_a_batch_whose_failure_would_be_caught_runs_in_order():
    host = shop(pay=lambda x: {0: 0}[x])
    await host.run("try:\n for n in range(3): pay(n)\nexcept KeyError: pass")
    assert paid(host) == [0, 1]


async def test_an_addition_that_must_fail_stops_its_item_before_the_effect():
    host = shop()
    with pytest.raises(ProgramError, match="line 3: TypeError"):
        await host.run("total = 0\nfor n in [1, None]:\n total += n\n pay(n)")
    assert paid(host) == [1]


@pytest.mark.parametrize("parallel", [(), ("pay", "look")])
@pytest.mark.parametrize(
    "body",
    [
        "out.append(n); total += n; print(n); r = pay(n); look(n)",
        "total += 1; pay(total); look(n)",
        "pay(queue.popleft()); look(n)",
        "pay(todo.pop()); look(n)",
        "next(payments); look(n)",
        "fee('once'); look(n + 1)",
        "if not seen: seen['a'] = pay(0)\n  look(n + 1)",
    ],
)
async def test_skipping_an_item_is_try_and_continue_around_it(body, parallel):
    start = "out, total, r, seen, queue, todo = [], 0, 0, {}, deque('abcd'), list('abcd')\n"
    start += "payments = (pay(it) for it in 'abcd')\n"
    start += "def fee(name, kept={}): return kept.get(name) or kept.setdefault(name, pay(name))\n"
    ends = []
    for around in ("if True:\n  {}", "try:\n  {}\n except Exception: continue"):
        host = shop(parallel, look=lambda x: {1: 1, 3: 3}[x])
        host.skip = "try" not in around
        left = await host.run(f"{start}for n in [1, 2, 3, 4]:\n {around.format(body)}\nanswer([out, total, n, r])")
        ends.append((left.value, sorted(paid(host)), [values[0].value for values in host.shown]))
        assert any(error for _, error in host.items.values()) == host.skip
    assert ends[0] == ends[1]


async def test_a_refusal_is_not_skipped_and_rolls_back_the_items_before_it():
    host = shop(parallel=())
    host.skip = True
    await host.run("out = [0] * 99")
    with pytest.raises(ProgramError, match="LimitError"):
        await host.run("for n in [1, 10 ** 9]:\n out.append(pay(n)); 'a' * n")
    assert (await host.run("answer(len(out))")).value == 99


def striking(x):
    if x == 1:
        raise Struck
    return x


@pytest.mark.parametrize("parallel", [(), ("pay",)])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("for n in range(3):\n try: out.append(pay(n))\n except BaseException: out.append(9)", [0, 2]),
        ("for n in range(3):\n try: pay(n)\n finally: out.append(n)\n out.append(5)", [0, 5, 1, 2, 5]),
        ("for m in 'a':\n for n in range(3): out.append(pay(n))\n out.append(m)", [0, 2, "a"]),
        ("def f(n): return pay(n)\nout = [f(n) for n in range(3)]", [0, 2]),
        ("for r in (pay(n) for n in range(3)): out.append(r)", [0, 2]),
        ("n = 0\nwhile n < 3:\n n += 1\n out.append(pay(n))", [2, 3]),
    ],
)
async def test_a_struck_call_acts_as_continue(text, expected, parallel):
    assert (await shop(parallel, pay=striking).run(f"out = []\n{text}\nanswer(out)")).value == expected


async def test_a_struck_call_inside_a_built_in_iterator_does_not_end_it_in_silence():
    with pytest.raises(ProgramError, match="use a for loop"):
        await shop(pay=striking).run("for _ in 'ab':\n for a, b in zip('xyz', map(pay, range(3))): pay(a)")


@pytest.mark.parametrize(
    "text",
    ["s.write(pay(1))", "csv.writer(s).writerow([pay(1)])", "if pay(1): w.writerow('a')", "if pay(1): next(it)"],
)
async def test_a_rehearsal_stops_where_a_buffer_or_an_iterator_becomes_unknown(text):
    with pytest.raises(Undecidable):
        await shop(pay=lambda x: Unknown("p")).run(f"s = io.StringIO(); w = csv.writer(s); it = iter('ab')\n{text}")


async def test_outside_a_loop_a_struck_call_ends_the_statement():
    with pytest.raises(Struck):
        await shop(pay=striking).run("try: pay(1)\nexcept Exception: pass")


async def test_a_rehearsal_goes_through_overlapping_items():
    host = shop(pay=lambda x: Unknown("p"))
    await host.run("out, t = [], 0\nfor n in (1, 2):\n if pay(n).ok:\n  out.append(n); t += 1\npay(len(out)); pay(t)")
    assert (host.batches[0][2], paid(host)) == (None, [1, 2, Unknown(None), Unknown(None)])
    with pytest.raises(Undecidable):
        await host.run("[pay(n) for n in (1, 2) if pay(n)]")


@pytest.mark.slow
async def test_calls_earn_the_steps_for_the_work_around_them():
    row = {"id": 1, "vendor": "v", "amount": 5, "due": "2026-01-01"}
    host = Host(effects=["pay"], steps=400_000, look=lambda x: row, pay=lambda x: x)
    text = "rows = [look(n) for n in range(5_000)]\nfor r in rows: pay(f'{look(r.id).vendor}: {r.amount:.2f}')"
    await host.run(text)
    assert len(host.calls) == 15_000
