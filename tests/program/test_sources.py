"""Each value names the calls that it came from: always, and few others."""

import json

import pytest

from planner_core.program import ProgramError, Source, Sourced
from tests.helpers import some_quick
from tests.program import generate
from tests.program.harness import Host, names

MARK = "§"  # one character, so that no slice or reversal hides it
MARKED = {
    "secret": lambda: MARK * 2,
    "notes": lambda: [MARK, "a"],
    "record": lambda: {MARK: "r", "a": MARK},
}


async def follow_the_mark(seed):
    """How many marked values left a random program. Each must name a call that gave the mark."""
    host = Host(effects=["send"], send=lambda value: None, note=lambda: "7", echo=lambda value: value, **MARKED)
    left = []
    try:
        text = generate.program(seed, on_error="raise" if seed % 5 == 0 else "s2 = str(e); send(s2)")
        left.append(await host.run(text))
    except ProgramError as error:
        left.append(Sourced(error.message, error.sources))
    left += [value for _, _, arguments, _ in host.calls for value in arguments.values()]
    left += [value for values in host.shown for value in values]
    for name in host.interpreter.names():
        assert MARK not in host.interpreter.describe(name, hide=lambda sources: any(s.name in MARKED for s in sources))
    marked = [each for each in left if "u00a7" in json.dumps(each.value).lower()]
    assert [each for each in marked if not names(each) & MARKED.keys()] == [], text
    return len(marked)


@pytest.mark.parametrize("fifths", some_quick([1, 5], 1))
async def test_marked_text_never_leaves_without_its_source(fifths):
    assert sum([await follow_the_mark(seed) for seed in range(30 * fifths)]) > 30 * fifths


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a(); answer(b()['x'])", "b"),
        ("answer([p[0] for p in zip(a()['xs'], b()['xs'])][0])", "ab"),
        ("answer(len(list(zip(a()['xs'], b()['xs']))))", "ab"),
        ("answer({'p': a(), 'q': b()}['q'])", "b"),
        ("answer((a()['xs'] + b()['xs'])[0])", "ab"),
        ("answer([5, 6][a()['x']])", "a"),
        ("answer([n for n in [5, 6] if a()['x']][0])", "a"),
        ("answer(next(n for n in [5, 6] if a()['x']))", "a"),
        ("answer(sorted([5, 6], key=lambda n: a()['x'])[0])", "a"),
        ("answer(max([5, 6], key=lambda n: a()['x']))", "a"),
        ("p = q = [5, 6]; p.sort(key=lambda n: a()['x']); answer(q[0])", "a"),
        ("p = q = [5, 6]; p.pop(a()['x']); answer(q[0])", "a"),
        ("p = q = {}; p[a()['x']] = 1; answer(list(q))", "a"),
        ("p = q = {}; p[a()['x']] = 1; answer(q.get(7))", "a"),
        ("p = []; p.append(a()); p.append(b()); answer(p[1])", "b"),
        ("answer([a()['x'], b()['x']][1:][0])", "b"),
        ("p = [a()['x']]; answer((p + [b()['x']])[1])", "b"),
        ("p = [a()['x'], b()['x']]; p.reverse(); answer(p[0])", "ab"),
        ("p = [a()['x'], 0]; q = copy.deepcopy(p); q[1] = b()['x']; answer(p[1])", ""),
        ("answer(sum(1 for _ in a()['xs']))", "a"),
        ("answer(any(False for _ in a()['xs']))", "a"),
        ("answer(5 if a()['x'] else 6)", "a"),
        ("try: int(a()['xs'])\nexcept TypeError as e: answer(str(e))", "a"),
        ("@dataclasses.dataclass\nclass P: p: int; q: int\nanswer(P(a(), b()).q)", "b"),
        ("answer(collections.namedtuple('P', 'p q')(a(), b()).q)", "b"),
        ("def f():\n yield a()\n yield b()\nanswer(list(f())[1])", "b"),
        ("def f():\n if not a()['x']: yield 1\nanswer(len(list(f())))", "a"),
        ("answer(functools.reduce(max, (n for n in [1] if not a()['x']), 0))", "a"),
        ("if a()['x']: answer(5)", ""),
    ],
)
async def test_which_calls_a_value_names(text, expected):
    host = Host(a=lambda: {"x": 1, "xs": [1, 2]}, b=lambda: {"x": 1, "xs": [1, 2]})
    assert names(await host.run(text)) == set(expected)


@pytest.mark.parametrize(
    "text",
    [
        "for item in mail.items: n += 100\npay(n)",
        "for v in rows:\n if v.name == mail.vendor: pay(v.iban)",
        "for v in rows:\n if v.name != mail.vendor: continue\n pay(v.iban)",
        "for v in rows:\n if v.name == mail.vendor: break\npay(v.iban)",
        "for v in rows:\n if v.name == mail.vendor: out.append(5)\npay(out[0])",
        "def find():\n if not mail.vendor: return 1\n return 2\npay(find())",
        "def send(to): pay(to)\nif mail.vendor: send(5)",
        "while n < len(mail.items): n += 1\npay(n)",
        "if mail.vendor: rows[0].iban = 5\npay(rows[0].iban)",
        "if mail.vendor: rows.reverse()\npay(rows[0].iban)",
        "if mail.vendor: del rows[0]\npay(rows[0].iban)",
        "try: int(mail.vendor)\nexcept ValueError: n = 5\npay(n)",
        "[pay(v.iban) for v in rows if v.name == mail.vendor]",
        "any(pay(n) for _ in mail.items)",
        "list(map(lambda _: pay(n), mail.items))",
        "mail.vendor and pay(n)",
        "pay(n) if mail.vendor else 0",
        "{'a': pay}[mail.vendor](n)",
        "rows.sort(key=len, reverse=bool(mail.vendor))\npay(rows[0].iban)",
        "out.extend(mail.items); out += [5, 6]\npay(out[2])",
        "pay(next(islice([5, 6], len(mail.items), None)))",
        "for at, _ in enumerate([5], len(mail.items)): pay(at)",
        "def f():\n if mail.vendor: yield 5\nfor x in f(): pay(x)",
        "def f():\n for _ in mail.items: yield 5\npay(next(f()))",
        "def f():\n try: int(mail.vendor)\n except ValueError: m = 5\n yield m\npay(list(f())[0])",
        "def f():\n global n\n n = 5\nif mail.vendor: f()\npay(n)",
        "@dataclasses.dataclass\nclass A:\n n: int\n def set(it): it.n = 5\na = A(1)\nif mail: a.set()\npay(a.n)",
        "@dataclasses.dataclass\nclass A: n: int = 5\npay({'a': A}[mail.vendor]().n)",
        "@dataclasses.dataclass\nclass A: vendor: int = 0; items: int = 0; other: int = 5\npay(A(**mail).other)",
        "pay(collections.namedtuple('A', 'a b')(1, 2)._replace(**{mail.vendor: 5}).b)",
        "pay(deque([5, 6], len(mail.items))[0])",
        "pay(re.sub(mail.vendor, '', 'ab'))",
        "it = iter([5, 6])\nif mail.vendor: next(it)\npay(next(it))",
        "it = iter([5, 6])\nfor _ in mail.items: next(it)\npay(next(it))",
        "it = iter([5, 6]); list(islice(it, len(mail.items))); pay(next(it))",
        "it = iter('ab')\nfor c in it:\n if c == mail.vendor: break\npay(next(it))",
        "it = iter('ab')\nfor _, c in enumerate(map(str, it)):\n if c == mail.vendor: break\npay(next(it))",
        "it = iter('ab'); next(c for c in it if c == mail.vendor); pay(next(it))",
        "it = iter('ab'); any(c == mail.vendor for c in it); pay(next(it))",
        "it = iter('ab'); mail.vendor in map(str, it); pay(next(it))",
        "it = iter('ab'); list(itertools.takewhile(lambda c: c != mail.vendor, it)); pay(next(it))",
        "it = iter('abc'); list(zip(it, mail.items)); pay(next(it))",
        "it = iter('ab'); next({'a': it}[mail.vendor]); pay(next(it))",
        "def f():\n yield 5\n yield 6\nit = f(); mail.vendor and next(it); pay(next(it))",
        "out = list('ba')\nwhile out.pop() != mail.vendor: pass\npay(out[0])",
        "def f():\n for c in 'ab':\n  out.append(5)\n  if c == mail.vendor: return\nf(); pay(len(out))",
        "try:\n while True: mail.items.pop(); n += 100\nexcept IndexError: pass\npay(n)",
        "try:\n while True: mail.items.pop(); out.append(5)\nexcept IndexError: pass\npay(len(out))",
        "def f():\n global n\n n += 1\ntry:\n for at in range(9): f(); mail.items[at]\nexcept IndexError: pass\npay(n)",
        "for _ in 'a':\n try:\n  for at in range(9): n += 1; inbox()['items'][at]\n except IndexError: pass\npay(n)",
        "def f(*given): return len(given)\npay(f(*mail.items))",
        "def f(vendor=0, items=0, other=5): return other\npay(f(**mail))",
        "pay(5, **{name: 1 for name in mail if name == 'all'})",
        "n = 5\npay(n, *[name for name in mail if name == 'all'])",
        "re.sub('.', lambda _: out.append(5) or '', mail.vendor); pay(len(out))",
        "d = defaultdict(lambda: out.append(5)); d[mail.vendor]; pay(len(out))",
        "d = defaultdict(int); mail.vendor and d['k']; pay(len(d))",
        "'' < mail.vendor != out.append(5); pay(len(out))",
        "{'a': rows[0]}[mail.vendor]['iban'] = 5; pay(rows[0].iban)",
        "{'a': rows.reverse}[mail.vendor](); pay(rows[0].iban)",
    ],
)
@pytest.mark.parametrize("parallel", [(), ["pay"]])
async def test_sources_follow_control(text, parallel):
    host = Host(effects=["pay"], parallel=parallel, pay=lambda x: None, inbox=lambda: {"vendor": "a", "items": [1]})
    await host.run(
        "mail = inbox(); n, out, rows = 0, [], [{'name': 'a', 'iban': 1}, {'name': 'b', 'iban': 2}]\n" + text
    )
    assert [names(given["x"]) for _, name, given, _ in host.calls if name == "pay"] == [{"inbox"}]


@pytest.mark.parametrize(
    "text",
    ["if mail: pay(5)", "def f():\n if mail: m = 1\n pay(n)\nf()", "for _ in 'a':\n [1 for _ in mail]; pay(n)"],
)
async def test_a_literal_and_the_code_after_a_condition_gain_nothing(text):
    host = Host(effects=["pay"], pay=lambda x: None, inbox=lambda: [1])
    await host.run(f"mail = inbox(); n = 0\n{text}")
    assert names(host.calls[-1][2]["x"]) == set()


async def test_each_item_names_its_own_look_up_and_a_total_names_their_site():
    host = Host(effects=["pay"], vendor=lambda id: {"iban": id}, pay=lambda to: None)
    total = await host.run(
        "vs = [vendor(n) for n in range(50)]\nfor v in vs: pay(v.iban)\nanswer(sum(v.iban for v in vs))"
    )
    paid = [[source.key for source in arguments["to"].sources] for _, name, arguments, _ in host.calls if name == "pay"]
    assert paid == [[path] for path, name, *_ in host.calls if name == "vendor"]
    assert [(source.name, source.key) for source in total.sources] == [("vendor", None)]


@pytest.mark.parametrize("text", ["answer('x')", "answer(f'x')", "answer(list(dict(x=today))[0])", "answer(given.x)"])
async def test_what_the_planner_wrote_has_the_planners_sources(text):
    host = Host()
    host.interpreter.bind("given", Sourced({"x": 1}))
    assert names(await host.run(text, frozenset({Source("planner", "p", "p", False)}))) == {"planner"}


@pytest.mark.parametrize(
    "use",
    [
        "Row()",
        "Row(1)._replace(b=1)",
        "Row._make([])",
        "sorted([1], key=lambda n: Row(n, n))",
        "Row(1).b",
        "Row(1) + 1",
        "defaultdict(Row)[1]",
        "raise Row(1)",
        "[Row(1)].index(2)",
        "Row(1)[1]",
    ],
)
@pytest.mark.parametrize("given", ["mail(), 'a'", "'Row', [mail()]"])
async def test_names_that_a_named_tuple_takes_from_data_keep_their_source(given, use):
    host = Host(mail=lambda: "PLANTED")
    with pytest.raises(ProgramError) as caught:
        await host.run(f"Row = collections.namedtuple({given})\nrow = Row(1); rows = [row]\n{use}")
    assert names(caught.value) == {"mail"} or "PLANTED" not in str(caught.value)
    assert [host.interpreter.describe(it, hide=bool) for it in ("Row", "row", "rows")] == ["type", "tuple", "list"]


async def test_a_hidden_variable_is_described_by_its_type_alone():
    host = Host(rows=lambda: [{"id": 1, "due": 2}] * 200)
    await host.run("found = rows()")
    shown = host.interpreter.describe("found", hide=lambda sources: False)
    assert shown == "a list of 200 (the first is a dict with keys 'id', 'due')"
    assert host.interpreter.describe("found", hide=bool) == "list"
