"""Every entry of the tables, given every sort of value: no Python error gets out, and no mark loses its source."""

import builtins
import random
import re
import warnings

import pytest

from planner_core.program import ProgramError, Sourced
from planner_core.program.boundary import Refused
from planner_core.program.library import BUILT_INS, MODULES
from planner_core.program.methods import METHODS
from tests.helpers import some_quick
from tests.program.harness import Host, names
from tests.program.test_sources import MARK, MARKED

VALUES = """0; -1; 2; 10**30; 2.5; math.nan; math.inf; None; True; ''; 'a'; '%Y'; []; [2, 1]; (1, 2); {}; {1}; range(3)
    len; today; now; time(1); timedelta(1); timezone.utc; Decimal('1.5'); Decimal('nan'); str; secret; lambda *a: a
    secret(); notes(); record(); [record()]; (secret(), 1); [(secret(), 1)]; {secret()}; {secret(): 1}; {1: secret()}
    iter(notes()); record().items(); {secret(): 1}.keys(); Counter(notes()); defaultdict(secret, record())
    ValueError(secret()); Row(secret()); Row([secret()]); Pair(1, secret()); Key(secret()); {Key(secret())}; Row; Pair
    deque(notes(), 2); frozenset(notes()); secret().encode()
    (n for n in notes()); io.StringIO(); string.Template(secret())"""
CLASSES = """
@dataclasses.dataclass
class Row: a: str
@dataclasses.dataclass(frozen=True)
class Key: a: str
Pair = collections.namedtuple("Pair", "a b")
"""
VALUES = [f"({each.strip()})" for each in VALUES.replace("\n", ";").split(";")]
RECEIVERS = [each for each in VALUES if not each[1].isdigit()]
SIGNS = ["+", "-", "*", "/", "//", "%", "**", "|", "&", "^"]
METHOD_NAMES = sorted({name for table in METHODS.values() for name in table})


def use(pick):
    a, b = pick.choices(VALUES, k=2)
    named = pick.choice(["key", "default", "start", "reverse", "sep", "indent"]) + f"={b}"
    given = ", ".join(pick.choices(VALUES, k=pick.choice([0, 1, 1, 1, 2, 2, 3])) + [named] * (pick.random() < 0.15))
    forms = [f"y = {pick.choice(list(BUILT_INS))}({given})"] * 4 + [f"y = x.{pick.choice(METHOD_NAMES)}({given})"] * 6
    forms += [f"y = x {pick.choice([*SIGNS, '<', '==', 'in', 'is'])} {b}", f"x {pick.choice(SIGNS)}= {b}"]
    forms += [
        pick.choice([f"y = x[{b}]", f"x[{b}] = {a}", f"y = x[{b}:]", f"y, *z = {b}", f"y = [*{b}]", f"raise {b}"])
    ]
    forms += [pick.choice(["y = x.a", f"x.a = {b}", "y = x.value", "y = x.args", "y = f'{x:>9}'", "print(x)"])]
    return f"x = alias = {pick.choice(RECEIVERS)}; y = 0\n{pick.choice(forms)}"


async def sweep(seed):
    text = use(random.Random(seed))
    text = CLASSES * bool(re.search("Row|Pair|Key", text)) + text
    for show in ("y", "alias", "list(y)", "list(alias)[0]"):
        host = Host(steps=50_000, **MARKED)
        try:
            left = await host.run(f"{text}\nanswer(str({show}))")
        except ProgramError as error:
            left = Sourced(error.message, error.sources)
        assert MARK not in str(left.value) or names(left), text
        assert " at 0x" not in str(left.value) and "planner_core" not in str(left.value), text
        if str(left.value).endswith("nothing") or "no method" in str(left.value) or "cannot take" in str(left.value):
            break


@pytest.mark.slow
@pytest.mark.parametrize("fifths", [1, 5])
async def test_the_tables_take_any_values(fifths):
    for seed in range(200 * fifths):
        await sweep(seed)


# Sets have one member at most, since their order is ours.
PLAIN = """0; -1; 2; 2.5; None; True; ''; 'a'; 'a b,a'; '12'; '%Y'; '{}'; []; [2, 1]; ['b', 'a']; (1, 2); {}; {'a': 1}
    {1}; [(1, 2)]; range(3); len; str; date(2026, 3, 6); datetime(2026, 3, 6, 9, tzinfo=timezone.utc); timedelta(1)
    Decimal('1.5'); iter([2, 1]); {'a': 1}.items(); Counter('aab'); re.match('(a)', 'a'); re.compile('a')
    deque([1, 2], 3); frozenset([1]); b'a'"""
PLAIN = [f"({each.strip()})" for each in PLAIN.replace("\n", ";").split(";")]
KEYWORDS = "key default start reverse sep indent maxsplit count base ndigits width n strict initial repeat days"
# These are ours alone, read the clock, give code, or take more than CPython 3.11's on purpose.
NOT_PYTHONS = r"again|answer|print|will_use|type|vars|<.*|(datetime\.)?time.*|.*(now|today|timestamp|loads|getter)"
FUNCTIONS = [name for name, it in BUILT_INS.items() if getattr(it, "op", None) and not re.fullmatch(NOT_PYTHONS, name)]
IMPORTS = f"""import {", ".join(MODULES)}
from collections import Counter, defaultdict, deque
from datetime import date, timedelta, timezone
from decimal import Decimal
from itertools import chain
"""


def plain_use(pick):
    given = pick.choices(PLAIN, k=pick.choice([0, 1, 1, 1, 2, 2, 3]))
    given = ", ".join(given + [f"{pick.choice(KEYWORDS.split())}={pick.choice(PLAIN)}"] * (pick.random() < 0.3))
    receiver = pick.choice(PLAIN)
    own = [name for kind, table in METHODS.items() for name in table if hasattr(eval(receiver, dict(THEIRS)), name)]
    forms = [f"y = {pick.choice(FUNCTIONS)}({given})", f"y = x.{pick.choice(own or METHOD_NAMES)}({given})"] * 3
    sign, other = pick.choice(SIGNS), pick.choice(PLAIN)
    forms += [pick.choice([f"y = x {sign} {other}", f"x {sign}= {other}", f"y = x[{other}]", f"del x[{other}]"])]
    forms += [f"y = x {pick.choice(['<', '==', 'in'])} {other}"]
    return f"x = {receiver}; y = 0\n{pick.choice(forms)}\n"


THEIRS = {}
exec(f"{IMPORTS}from datetime import *\nfrom itertools import *", THEIRS)


async def outcome_here(text, shown):
    try:
        return (await Host(steps=10**6).run(f"{text}answer({shown})")).value
    except ProgramError as error:
        return Refused if isinstance(error, Refused) else error.kind


async def compare(seed):
    """Whether a random use of the tables was compared with CPython's. It is not if it is refused, or gives code."""
    text, names = plain_use(random.Random(seed)), dict(THEIRS)
    if text.split("y = ")[-1].split("(")[0].split(".")[0] not in (*names, *dir(builtins), "x") or "datetime.d" in text:
        return False
    shown = "repr([y, x])"
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(text, names)
            shown = "repr([list(islice(y, 5)), x])" if hasattr(names["y"], "__next__") else shown
            expected = eval(shown, names)
    except Exception as error:
        expected = type(error).__name__
    ours = await outcome_here(text, shown)
    if (
        ours is Refused
        or re.search(r" at 0x|<built-in|calendar\.[A-Z]|defaultdict|{[^:}]*,", expected)
        or re.search(r"is_integer|\.pop\(", text)
    ):
        return False
    assert ours == expected, f"{text!r}: {ours} | {expected}"
    return True


@pytest.mark.parametrize("fifths", some_quick([1, 5], 1))
async def test_the_tables_do_what_cpythons_do_or_refuse(fifths):
    assert sum([await compare(seed) for seed in range(300 * fifths)]) > 120 * fifths
