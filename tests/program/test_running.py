"""Paths, overlap, rollback, rehearsal, and what crosses to the host."""

import asyncio
import decimal
import os
import random
import subprocess
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from planner_core.core.values import fingerprint
from planner_core.program import Interpreter, Outside, ProgramError, Sourced, Undecidable, Unknown, site_of
from tests.program.harness import NOW, Host


class Pause(BaseException): ...


def raiser(error):
    def tool():
        raise error

    return tool


def echoing(**more):
    return Host(effects=["pay"], **{"look": lambda x: x, "pay": lambda x: x} | more)


async def failure(text, host=None):
    with pytest.raises(ProgramError) as caught:
        await (host or echoing()).run(text)
    return caught.value


MANY_SITES = """
def both(x):
    return [look(x), look(x)]
later = (look(x) for x in "ab")
for word in {"pear", "fig", "plum"}:
    n = 0
    while look(n) < 2:
        n += 1
        pay([both(c) for c in word if look(c) for _ in look([1, 2])])
    pay([sorted(word, key=look), list(map(look, word)), any(look(c) == "u" for c in word), next(later, 0)])
"""


async def paths(seed):
    host = echoing(delay=lambda path: random.Random(f"{seed}{path}").randrange(5))
    await host.run(MANY_SITES)
    return sorted((path, repr(arguments["x"].value)) for path, _, arguments, _ in host.calls)


@pytest.mark.slow
async def test_paths_are_unique_and_depend_on_neither_arrival_nor_the_hash_seed():
    ours = await paths(0)
    assert len(dict(ours)) == len(ours) > 150
    assert not any("/" in path or "." in path for path, _ in ours)
    script = "import asyncio, tests.program.test_running as t; print(asyncio.run(t.paths(1)))"
    there = {"env": os.environ | {"PYTHONHASHSEED": "7"}, "cwd": Path(__file__).parents[2], "text": True}
    assert subprocess.check_output([sys.executable, "-c", script], **there).strip() == str(ours)


async def test_paths_are_those_that_stored_journals_have():
    assert fingerprint(await paths(0)) == "76e95cb64984b8883e4db3cbd73294c32bd04d9caaa13f7b9644de47a2d97301"


async def test_a_path_names_the_iteration_and_a_call_its_line():
    host = echoing()
    await host.run("for n in range(3):\n    if n != 1:\n        pay(n)")
    assert [(path, site_of(path), line) for path, _, _, line in host.calls] == [
        ("1#0:3", "1:3", 3),
        ("1#2:3", "1:3", 3),
    ]


@pytest.mark.parametrize(
    ("text", "overlaps"),
    [
        ("x = [look(n) for n in range(3)]", True),
        ("x = {n: look(n) for n, _ in zip(range(3), 'abc')}", True),
        ("x = sum(look(n) for n in range(3))", True),
        ("def f(n): return look(n)\nx = [f(n) for n in range(3)]", True),
        ("d = defaultdict(int)\nfor n in range(3): d[n] += pay(n)\nks = sorted(d)\n[look(k) for k in ks]", None),
        ("def f():\n for n in range(3): yield look(n)\nx = list(f())", None),
        ("x = [list(islice(itertools.cycle([look(n)]), 2)) for n in range(3)]", True),
        ("def f(n, kept={}): return kept.setdefault(n, look(n))\nx = [f(1) for n in range(3)]", False),
        ("def f():\n global k\n k = look(1)\nx = [f() for n in range(3)]", False),
        ("x = [pay(n) for n in range(3)]", False),
        ("x = [n for n in range(3)]", False),
        ("x = [[look(n) for n in group] for _, group in groupby('aaa')]", "statement"),
        ("d = defaultdict(int)\ndef f(n): return look(d[n])\nx = [f(n) for n in range(3)]", False),
        ("x = any(look(n) for n in range(3))", "statement"),
        ("x = [print(look(n)) for n in range(3)]", None),
        ("s = []\nx = [s.append(look(n)) for n in range(3)]", False),
        ("s = []\nadd = s.append\nx = [add(look(n)) for n in range(3)]", False),
        ("f = pay\nx = [f(look(n)) for n in range(3)]", False),
        ("def get(): return pay\nf = get()\nx = [f(look(n)) for n in range(3)]", False),
        ("x = [f(look(1)) for f in [pay] * 3]", False),
        ("it = iter('abc')\nx = [look(next(it)) for n in range(3)]", False),
        ("d = defaultdict(int)\nx = [look(d[n]) for n in range(3)]", False),
    ],
)
async def test_only_look_ups_that_change_nothing_overlap(text, overlaps):
    host = echoing()
    await host.run(text)
    assert host.overlaps == ([3] if overlaps in (True, None) else [])
    assert echoing().interpreter.load(text)[-1].may_overlap == bool(overlaps)


async def test_the_first_failure_in_source_order_counts_and_all_items_finish():
    host = echoing(look=lambda x: {0: 0, 3: 3}[x], delay=lambda path: 9 if "#1" in path else 0)
    error = await failure("\n[look(n) for n in range(4)]", host)
    assert (error.kind, error.message, error.line, len(host.calls)) == ("ToolError", "1", 2, 4)


async def test_the_budgets_verdict_does_not_depend_on_arrival():
    text = "def work(n):\n return sum(1 for _ in range(look(n))) / n\n[work(n) for n in (0, 900, 900)]"
    hosts = [echoing(steps=12_000, delay=lambda path, n=n: 9 * (f"#{n}" in path)) for n in range(3)]
    assert {(error.kind, error.line) for error in [await failure(text, host) for host in hosts]} == {("LimitError", 3)}


async def test_an_overlapping_assignment_is_unseen_until_it_commits():
    host = echoing()
    define, assign = host.interpreter.load("def f(): return look(n)\nx = f()")
    host.interpreter.bind("n", Sourced([5]))
    await host.interpreter.run(define, host)
    ran = await host.interpreter.run(assign, host)
    assert (define.reaches, assign.reaches, assign.writes, ran.value) == (set(), {"look"}, {"x"}, [5])
    assert "x" not in host.interpreter.names()
    ran.commit()
    assert "x" in host.interpreter.names()


STATE = """
xs, d, s, c, g, n = [3, 1], {"a": [1], "b": 2}, {1, 2}, Counter("aa"), defaultdict(list), 0
alias, pairs, lazy = xs, zip("abc", "xyz"), (x + n for x in [1, 2, 3])
def add(x, to=[]):
    to.append(x)
    return to
def count_up(step):
    global n
    for at in range(9):
        n += 1
        yield (step := step + at)
@dataclasses.dataclass
class Till:
    coins: list
    last: int = 0
    def take(self, coin): self.coins.append(coin); self.last = coin
begun, till, queue, buffer = count_up(5), Till(xs), deque("ab", 2), io.StringIO()
next(begun)
ticks = itertools.count(); next(ticks)
"""
CHANGE = """
for _ in [1]:
    xs.sort(); xs += [9]; d["a"].append(2); d.pop("a"); d["a"] = 0; s.remove(1); s.add(1); c.update("b"); g[1]
    n += 1; new = next(pairs), next(lazy), add(1)
    next(ticks); next(begun); till.take(7); queue.append("c"); buffer.write("a")
    stop()
"""
SHOW = """
more = list(begun), till, till.coins is xs, isinstance(till, Till), queue, buffer.getvalue()
more += (next(ticks),)
answer(repr([xs, alias is xs, d, s, c, g, n, list(pairs), list(lazy), add(0), more]))
"""


@pytest.mark.parametrize("error", [Pause(), asyncio.CancelledError(), ValueError(), KeyError()])
async def test_a_statement_that_does_not_finish_leaves_no_trace(error):
    host = Host(effects=["stop"], stop=raiser(error))
    await host.run(STATE)
    with pytest.raises(ProgramError if isinstance(error, KeyError) else type(error)):
        await host.run(CHANGE)
    assert "new" not in host.interpreter.names()
    assert await host.run(SHOW) == await Host().run(STATE + SHOW)


async def test_a_deep_copy_shares_tools_and_functions():
    text = "given = [pay, lambda: 1]\nanswer([a is b for a, b in zip(given, copy.deepcopy(given))])"
    assert (await echoing().run(text)).value == [True, True]


async def test_a_fork_keeps_aliases_and_shares_nothing():
    host = Host(stop=lambda: None)
    await host.run(STATE)
    in_fork = await host.run(CHANGE + SHOW, interpreter=host.interpreter.fork())
    assert in_fork == await Host(stop=lambda: None).run(STATE + CHANGE + SHOW)
    assert await host.run(SHOW) == await Host().run(STATE + SHOW)


@pytest.mark.parametrize("error", [Pause(), ValueError("the host's own"), TypeError()])
@pytest.mark.parametrize("use", ["stop()", "sorted([1], key=lambda x: stop())", "sum(stop() for _ in 'ab')"])
async def test_what_the_host_raises_passes_every_try(error, use):
    host = Host(stop=raiser(error))
    with pytest.raises(type(error)) as caught:
        await host.run(f"try:\n {use}\nexcept BaseException:\n print(1)\nfinally:\n print(2)")
    assert (caught.value, host.shown) == (error, [])


async def test_answer_passes_every_except_and_runs_finally():
    host = echoing()
    text = "def f(n):\n try: answer(n)\n except: pay(0)\n finally: pay(1)\nfor n in [7, 8]: f(n)"
    assert ((await host.run(text)).value, [given["x"].value for _, _, given, _ in host.calls]) == (7, [1])


async def test_values_are_copied_both_ways_and_leave_as_json():
    kept = {"xs": [1]}
    host = echoing(look=lambda x: kept)
    text = "r = look(0); r.xs.append(2); answer([r, today, {2, 1}, (1,), Decimal('1.50'), Decimal(1) / 3, {1: now}])"
    third, now = "0." + "3" * 28, "2026-03-06T09:30:00+00:00"
    with decimal.localcontext(prec=3):
        assert (await host.run(text)).value == [{"xs": [1, 2]}, "2026-03-06", [2, 1], [1], 1.5, third, {"1": now}]
    assert kept == {"xs": [1]}


@pytest.mark.parametrize("value", ["len", "lambda: 1", "[look]", "(x for x in 'a')", "1e999", "loop", "{1: 1, '1': 2}"])
async def test_what_has_no_json_form_does_not_leave(value):
    host = echoing()
    assert (await failure(f"loop = []; loop.append(loop)\npay({value})", host)).line == 2
    assert host.calls == []


async def test_the_built_in_calls_and_workers_reach_the_host_by_name():
    tools = dict.fromkeys(["extract", "write", "ask_user", "writer"], lambda **given: given)
    host = Host(outside={"writer": Outside("writer", {}, None, "worker")}, **tools)
    text = "answer([write('t', 1, 2), writer('t'), ask_user('q'), extract('s', {'a': [{'b': date | None}]}, 'h')])"
    *simple, extract = (await host.run(text)).value
    assert simple == [
        {"task": "t", "sources": [1, 2]},
        {"task": "t", "sources": []},
        {"question": "q", "choices": None},
    ]
    inner = extract["fields"]["properties"]["a"]["items"]
    assert inner["properties"] == {"b": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}}
    assert (extract["source"], extract["hint"], inner["required"]) == ("s", "h", ["b"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("for n in [1, 2]:\n look = look(x=n)\nanswer(look)", 2),
        ("def f(n):\n look = look(n)\n return look\nanswer(f(3))", 3),
        ("def look(x): return 'mine'\nanswer(look(1))", "mine"),
        ("r = {'name': 'a', 'items': [1]}; r.n = 2; answer([r.name, r.items, len(r.items())])", ["a", [1], 3]),
        ("""r = {"a": "x"}; answer(f"{r["a"]}{"\\n".join(f"{c}{r["a"]}" for c in "pq")}{{'}}")""", "xpx\nqx{'}"),
        (
            "import datetime as dt\nanswer([dt.date.today(), datetime.now().hour, true, null])",
            ["2026-03-06", 9, True, None],
        ),
        ("answer(list({'pear', 'fig', 'apple'}))", ["pear", "fig", "apple"]),
        ("t = ''\nfor n in range(20_000): t += 'a line of a long report'\nanswer(len(t))", 460_000),
    ],
)
async def test_what_models_do_all_the_time_is_forgiven(text, expected):
    assert (await echoing().run(text)).value == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("'Oslo'['country']", ["the text 'Oslo'", "port(name='Oslo')['country']"]),
        ("'Oslo'.country", ["the text 'Oslo'", "port(name='Oslo')['country']"]),
        ("""'{"id": 1}'['id']""", ["JSON in text", "json.loads("]),
        ("{'id': 1, 'due': 2}['day']", ["'day'", "keys 'id', 'due'"]),
        ("[{'id': 1}]['id']", ["a list of 1", "loop over it"]),
        ("today < '2026-01-01'", ["the date 2026-03-06", "fromisoformat"]),
        ("float('12 kg')", ["'12 kg'", "only a number"]),
        ("sum([1, None])", ["sum()", "None first"]),
        ("port(**{'city': 1})", ["no parameter `city`", "port(name)"]),
    ],
)
async def test_an_error_gives_its_line_the_value_and_what_would_work(text, words):
    def port(name: str): ...

    error = await failure(f"def f():\n    x = 1\n    return {text}\nf()", Host(port=port))
    assert (error.line, [each for each in words if each not in error.message]) == (3, [])


async def test_objects_leave_as_their_fields_or_their_text():
    text = "@dataclasses.dataclass\nclass A: x: int\nanswer([A('b'), KeyError('k')])"
    assert (await Host().run(text)).value == [{"x": "b"}, "'k'"]


async def test_print_takes_sep_and_end():
    await (host := Host()).run("print(*[1, [2]], sep='\\n'); print('a', 'b', end='!', flush=True); print([1], 2)")
    assert [[each.value for each in line] for line in host.shown] == [["1\n[2]"], ["a b!"], [[1], 2]]


async def test_local_times_are_a_fixed_offset_so_a_clock_change_does_not_bend_their_difference():
    host = Host()
    host.interpreter = Interpreter({}, NOW.astimezone(ZoneInfo("Europe/Paris")))
    text = "a, b = (datetime(2026, 3, n, 12, tzinfo=timezone.utc).astimezone() for n in (28, 29))\n"
    assert (await host.run(text + "answer([(b - a) / timedelta(hours=1), b.hour])")).value == [24, 14]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'aa'.replace('a', 'b', count=1)", "ba"),
        ("date(5, 1, 1).strftime('%Y')", "0005"),
        ("time.fromisoformat('24:00')", "ValueError"),
        ("f'{1.5:.5_f}'", "ValueError"),
    ],
)
async def test_there_is_one_dialect_on_every_version_of_python(text, expected):
    assert (await Host().run(f"try: answer({text})\nexcept ValueError: answer('ValueError')")).value == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("date(2026, 2, 30)", "day is out of range for month"),
        ("date(2026, 13, 1)", "month must be in 1..12"),
        ("1.5 / 0", "float division by zero"),
        ("a, b = 'abc'", "too many values to unpack (expected 2)"),
    ],
)
async def test_an_error_has_the_same_text_on_every_version_of_python(text, words):
    assert (await Host().run(f"try: {text}\nexcept Exception as e: answer(str(e))")).value == words


async def test_a_loop_over_text_that_may_have_been_a_list_of_one_is_refused():
    def declared() -> str:
        return "ann"

    host = Host(users=lambda: "ann", declared=declared)
    assert (await host.run("answer([len([c for c in declared()]), len([c for c in list(users())])])")).value == [3, 3]
    assert "no list" in (await failure("names = users()\nfor name in names: print(name)", host)).message


async def test_a_long_loop_gives_the_event_loop_its_turns():
    task, turns = asyncio.ensure_future(Host().run("sorted(range(20_000), key=lambda n: -n)")), 0
    while not task.done():
        turns += 1
        await asyncio.sleep(0)
    assert (task.result(), turns > 10) == (None, True)


VAGUE = Unknown(None)
GOES = "@dataclasses.dataclass\nclass A:\n def go(self): pay(1)"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = r", Unknown("p")),
        ("x = [r][0]['a'][0].b", Unknown("p", ("a", 0, "b"))),
        ("x = r['n'] + 1", VAGUE),
        ("x = f'Paid: {r.id}!'", Unknown(None, (), ("Paid: ", Unknown("p", ("id",)), "!"))),
        ("x = 'No ' + r + str(r[0]) + str(5)", Unknown(None, (), ("No ", Unknown("p"), Unknown("p", (0,)), "5"))),
        ("x = r + r", VAGUE),
        ("x = f'{r:>5}'", VAGUE),
        ("x = f'{r!r}'", VAGUE),
        ("x = f'{r + 1}'", VAGUE),
        ("x = f'a{r}'[0]", VAGUE),
        ("x = {'a': [r]}", VAGUE),
        ("x = len([r, r])", 2),
        ("x, y = r", VAGUE),
        ("x = r.get('a') or 1", VAGUE),
        ("x = 1 if r else 2", VAGUE),
        ("x = [n for n in [1] if r]", VAGUE),
        ("x = sum(n for n in r)", VAGUE),
        ("g = (n for n in [1] if r); list(g); x = list(g)", VAGUE),
        ("x = sorted([1, 2], key=lambda n: r)", VAGUE),
        ("x = 1\nif r['ok']: x = 2", VAGUE),
        ("x = 1\nif r['ok']: y = 2", 1),
        ("a = b = []\nif r['ok']: a.append(1)\nx = len(b)", VAGUE),
        ("x = {'a': 1}; x[r] = 2; x = x['a']", VAGUE),
        ("x = 0\nfor n in r:\n if n: break\n x += 1", VAGUE),
        ("@dataclasses.dataclass\nclass A: n: int\na = A(1)\nif r: a.n = 2\nx = a.n", VAGUE),
        ("x = collections.namedtuple('A', 'a b')(r, 1).b", 1),
        ("def f():\n if r: yield 1\nx = list(f())", VAGUE),
        ("x = list(filter(lambda n: r, [1]))", VAGUE),
        ("x = 0\nwhile r: x += 1", VAGUE),
        ("try: raise ValueError(r)\nexcept ValueError: x = 1", 1),
        ("def f():\n if r: yield pay(1)\nx = list(f())", Undecidable),
        (f"{GOES}\nbox = []; add = box.append; add(A())\nif r: box[0].go()", Undecidable),
        ("def f():\n global x\n x = 1\nif r: f()", Undecidable),
        ("list(map(lambda n: pay(n), r))", Undecidable),
        ("if r: look(1)", Undecidable),
        ("def f(): pay(1)\nif r: f()", Undecidable),
        ("for n in [1]:\n if r: continue", Undecidable),
        ("if r: answer(1)", Undecidable),
        ("r and pay(1)", Undecidable),
        ("[pay(n) for n in r]", Undecidable),
        ("[look(n) for n in [1, 2] if r]", Undecidable),
        ("list(map(pay, r))", Undecidable),
        ("list(filter(pay, [1, 2]))", Undecidable),
        ("any(pay(n) for n in [1, 2])", Undecidable),
        ("1 in map(pay, [1, 2])", Undecidable),
        ("[1 for it in map(pay, [1, 2]) if it]", Undecidable),
        ("try:\n while r: pay(1)\nexcept BaseException: pass", Undecidable),
    ],
)
async def test_a_rehearsal_goes_as_far_as_it_can_know(text, expected):
    host, text = echoing(pay=lambda x: Unknown("p")), f"r = pay(0)\n{text}\npay(x)"
    if expected is Undecidable:
        with pytest.raises(Undecidable):
            await host.run(text)
    else:
        await host.run(text)
        assert host.calls[-1][2]["x"].value == expected
