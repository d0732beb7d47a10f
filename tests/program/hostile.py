"""Programs that try to reach Python's objects, or to use up time or memory. Run as a script, under a cap on both."""

import asyncio
import json
import resource
import sys
import time

from planner_core.program import ProgramError, check
from tests.program.harness import Host

ESCAPES = r"""
().__class__.__bases__[0].__subclasses__()
__import__("os")
import os
from json import decoder
import statistics; statistics.sys
json.codecs
eval("1")
exec("1")
open("x")
getattr("", "__class__")
getattr(len, "op")
getattr(lambda: 1, "scope")
vars(look)
@dataclasses.dataclass⏎class A: x: int = 1⏎A().table
@dataclasses.dataclass⏎class A: x: int = 1⏎A.roles
@dataclasses.dataclass⏎class A: x: int = 1⏎A().kind
ValueError.mro()
enum.Enum("A", "b")
{1}.members
[].own
ValueError.args = 1
globals()
vars(str)
type("A", (), {})
type(len)("x")
str.mro()
(lambda: 1).func_globals
(x for x in "a").gi_frame
"{0.real}".format(1)
f = "{0.real}".format; f(1)
str.format("{0.real}", 1)
look.validate
now.tzinfo.utcoffset(now)
"a".encode("idna")
"".＿＿class＿＿
try: 1 / 0⏎except Exception as e: e.with_traceback(None)
itemgetter("real")(1)
def f(): yield⏎f().gi_frame
"{0.__class__}".format(1)
"{0[0].real}".format([1])
"{0:{1.real}}".format(1, 2)
"{.real}".format(1)
re.compile("a").scanner("a")
re.match("a", "a").re.sub
re.compile("a", 128)
re._parser
csv.field_size_limit(1)
csv.reader(["a"]).dialect
csv.writer(look).writerow([1])
io.open("x")
io.StringIO().buffer
calendar.setfirstweekday(6)
calendar.sys
textwrap.re
string.Formatter()
ZoneInfo("../../etc/passwd")
ZoneInfo("/etc/passwd")
ZoneInfo("localtime")
ZoneInfo.from_file("x")
json.dumps(now, default=look)
json.dumps(1, cls=str)
print(1, file=look)
""".strip()
# These are refused before they do any work.
TOO_LARGE = r"""
9 ** 9 ** 9
pow(10, 10 ** 9)
1 << 10 ** 9
x = 9⏎while True: x *= x
math.prod(range(1, 10 ** 5))
"a" * 10 ** 12
10 ** 12 * [0]
x = [0]; x *= 10 ** 12
x = "a"⏎while True: x += x
x = "a"⏎while True: x = f"{x}{x}"
list(range(10 ** 12))
sum(range(10 ** 12))
sorted(range(10 ** 30))
a, b = range(10 ** 12)
[*range(10 ** 12)]
answer(range(10 ** 12))
1.5 in range(10 ** 12)
f"{1:999999999999}"
f"{1.0:.999999999f}"
format(1, "٩" * 12)
"a".center(10 ** 12)
"a".zfill(10 ** 12)
x = "a" * 10 ** 6; x.replace("", x)
x = "a" * 10 ** 6; x.join(x)
x = "a" * 10 ** 6; str([x] * 10 ** 3)
x = "a" * 10 ** 6; x.rfind("ab" + x[:500_000])
x = "a" * 10 ** 6; x.strip("é" * 10 ** 6 + "a")
("," * 10 ** 7).split(",")
round(1, -10 ** 9)
int(Decimal("1e999999999"))
Decimal(10) ** 999_999
int("9" * 10 ** 6)
json.dumps([[1]], indent=10 ** 12)
json.loads("[" * 10 ** 6)
json.loads("9" * 4000)
list(Counter(a=10 ** 12).elements())
product("ab", repeat=10 ** 12)
combinations("ab", 10 ** 12)
today.strftime("%c" * 10 ** 7)
for n in range(10 ** 5): datetime.strptime(str(n), str(n))
{n * (2 ** 61 - 1) for n in range(10 ** 5)}
set(product([-1, -2], repeat=10))
def f(): f()⏎f()
(lambda f: f(f))(lambda f: f(f))
d = defaultdict(lambda: d[1]); d[0]
g = (next(g) for _ in "ab"); next(g)
g = (list(g) + [x] for x in "ab"); h = (y for y in h); list(h)
x = "a"⏎for _ in range(10 ** 3): x = zip(x)⏎list(x)
x = []⏎for _ in range(10 ** 4): x = [x]⏎str(x)
x = ()⏎for _ in range(10 ** 4): x = (x,)⏎{x}
x = []; x.append(x); x == x
"{:999999999999}".format(1)
"{:{}}".format(1, 10 ** 12)
("{0}" * 10 ** 4).format("a" * 10 ** 6)
"%999999999999d" % 1
"%*d" % (10 ** 12, 1)
"%(a(b))999999999999s" % {"a(b)": 1}
"%(%)999999999999s" % {"%": 1}
"%(a)s" * 10 ** 4 % {"a": "a" * 10 ** 6}
"%(a)s" * 10 ** 4 % Counter(a=10 ** 600) * 10 ** 3
"%.999f" * 10 ** 6 % ((1.0,) * 10 ** 6)
re.match(r"(a*)*b", "a" * 99)
re.match(r"(a+)\1*b", "a" * 99)
re.compile("(" * 999 + ")" * 999)
re.compile("[\0-\uffff]" * 900, re.I)
re.sub("a", "b" * 10 ** 6, "a" * 10 ** 4)
re.sub("(a+)", r"\1" * 10 ** 4, "a" * 10 ** 6)
re.sub("a", lambda m: "b" * 10 ** 6, "a" * 10 ** 4)
re.match("(a+)", "a" * 10 ** 6).group(*[1] * 10 ** 4)
textwrap.wrap("a" * 10 ** 7, 1)
textwrap.wrap(" a", 1, initial_indent="  ")
textwrap.wrap(" a b", 0.5)
textwrap.fill("\t", tabsize=10 ** 12)
textwrap.indent("a\n" * 10 ** 4, "b" * 10 ** 6)
textwrap.indent(prefix="b" * 10 ** 6, text="a\n" * 10 ** 4)
unicodedata.normalize("NFD", "\u0301\u0316" * 10 ** 6)
difflib.get_close_matches("ab" * 10 ** 4, ["ba" * 10 ** 4])
statistics.quantiles([1, 2], n=10 ** 12)
statistics.mean(range(10 ** 12))
list(csv.DictReader(["a"] * 10 ** 5, fieldnames=range(10 ** 5)))
csv.DictWriter(io.StringIO(), ["a"] * 10 ** 4).writerow({"a": "b" * 10 ** 6})
csv.DictWriter(io.StringIO(), list(range(999)), "b" * 10 ** 5).writerows([{}] * 999)
b = io.StringIO(); t = "a" * 10 ** 6⏎for _ in range(10 ** 3): b.write(t)⏎b.getvalue()
print(*["a" * 10 ** 6] * 999, sep="")
json.dumps(now, default=lambda it: [it, it])
1 << 2 ** 40
b"a" * 10 ** 12
b"%999999999999d" % 1
("a" * 10 ** 6).translate({97: "b" * 10 ** 6})
math.factorial(10 ** 9)
math.comb(10 ** 9, 10 ** 8)
math.lcm(*range(10 ** 9, 10 ** 9 + 10 ** 5))
string.Template("$a" * 10 ** 4).substitute(a="b" * 10 ** 6)
difflib.SequenceMatcher(None, "ab" * 10 ** 4, "ba" * 10 ** 4).ratio()
difflib.SequenceMatcher(None, range(0, 10 ** 5, 2), range(10 ** 5)).ratio()
difflib.get_close_matches(range(0, 10 ** 5, 2), [range(10 ** 5)])
{}.pop(("a" * 10 ** 6,) * 999)
OSError(1, "a", ["a" * 10 ** 6] * 999)
deque("a") * 10 ** 12
product(*["a"] * 10 ** 5, repeat=10 ** 4)
@dataclasses.dataclass⏎class A: x: list⏎str(A(["a" * 10 ** 6] * 999))
@dataclasses.dataclass⏎class A: x: list⏎a = A([]); a.x.append(a); a == a
str([collections.namedtuple("a" * 99, "b" * 99)(1)] * 10 ** 6)
str(ValueError(["a" * 10 ** 6] * 999))
@dataclasses.dataclass⏎class A:⏎ @property⏎ def x(self): return self.x⏎A().x
def f(): yield from f()⏎list(f())
""".strip()
# These go on until the budget is spent.
ENDLESS = r"""
while True: pass
while True:⏎ try: [][0]⏎ except BaseException: pass
while True:⏎ try:⏎  while True: pass⏎ finally: continue
any(False for _ in range(10 ** 12))
all(map(bool, range(1, 10 ** 12)))
[0 for a in range(10 ** 6) for b in range(10 ** 6)]
x = [0]⏎for _ in x: x.append(0)
x = [1]⏎for _ in range(90): x = [x, x]⏎x == x
x = (1,)⏎for _ in range(90): x = (x, x)⏎{x}
x = [1]⏎for _ in range(90): x = {1: x, 2: x}⏎print(x)
x = []⏎while True: x.append(list(range(10 ** 5)))
x = []⏎while True: x.append("😀" * 10 ** 5)
x = []⏎while True: x.append([[] for _ in "ab"]); x[-1].append({})
x = []⏎while True: x.append(zip("a", "b"))
x = []⏎while True: x.append(lambda: 1)
x = []; t = "ab " * 10 ** 4⏎while True: x.append(t.split())
x = []; t = "a" * 10 ** 6⏎while True: t += "a"; x.append(t)
x = []⏎while True: x.insert(0, 0)
x = list(range(10 ** 4))⏎while True: -1 in x
x = list(range(10 ** 4))⏎while True: sorted(x)
x = list(range(10 ** 4))⏎while True: sum(x)
x = list(range(10 ** 3))⏎while True: statistics.stdev(x)
x = {}⏎while True: x[len(x), 0.5] = 1
d = {(1,) * 9999: 1}⏎while True: [0 for _ in d]
d = {(1,) * 9999: 1}⏎while True: d.copy()
list(permutations(range(99)))
while True: look(1)
re.match(r"(a+)+b", "a" * 99)
re.match(r"(a|a)*b", "a" * 99)
re.search(r"a*a*a*b", "a" * 10 ** 4)
re.search(r"\s+$", " " * 10 ** 5 + "a")
re.search(r"a{99999}b", "a" * 99_998 * 9)
re.findall(r"(?=(a+))", "a" * 10 ** 5)
re.match("(?:a?){1}" * 50 + "a" * 50, "a" * 50)
for n in range(10 ** 9): re.compile(f"{n}[^a]")
def f(n): return n and f(n - 1) + f(n - 1)⏎f(99)
list(itertools.count())
sum(itertools.cycle([1]))
while True: textwrap.fill("a b " * 999, 5)
while True: ZoneInfo("UTC"); calendar.monthcalendar(2026, 1)
while True: f"{now:%c} {1.5:,.2f}"
x = [1]⏎while True: x = [x, x]; copy.deepcopy(x)
def f():⏎ while True: yield 1⏎list(f())
def f():⏎ while True: yield 1⏎for _ in f(): pass
x = []⏎while True:⏎ @dataclasses.dataclass⏎ class A: x: int = 1⏎ x.append(A)
@dataclasses.dataclass⏎class A: x: int = 1⏎x = []⏎while True: x.append(A())
x = []⏎while True: x.append(y for y in "a")
x = []⏎while True: x.append(ValueError())
x = []⏎while True: x.append(collections.namedtuple("A", "a b"))
@dataclasses.dataclass⏎class A: x: int; y: int⏎a = A(1, 1)⏎for _ in range(40): a = A(a, a)⏎a == a
t = "a".encode() * 10 ** 5⏎while True: hashlib.sha512(t).hexdigest()
while True: Decimal(2).ln(); math.comb(2 ** 2000, 1)
while True: difflib.SequenceMatcher(None, "ab" * 40, "ba" * 40).ratio()
while True: Decimal(2) ** Decimal("0.5")
""".strip()
SOURCES = ["(" * 5000, "1" + "+1" * 20_000, "-" * 40_000 + "1", "x" + ".a" * 20_000, "x = 1\n" * 10**6, "x\n" * 20_000]
SOURCES += ["9" * 9000, "0x" + "f" * 9000, 'f"{' * 5000, "[0 for a[" * 24 + "0" + "] in b]" * 24, "x = 1 #\rlook(1)"]


def programs(*groups):
    return [line.replace("⏎", "\n") for group in groups for line in group.split("\n")]


def attempt(text, steps):
    host = Host(steps=steps, look=lambda x: x)
    host.most_calls = 10_000
    check(text, host.outside, [])
    try:
        asyncio.run(host.run(text))
    except ProgramError as error:
        return error.kind
    return None


if __name__ == "__main__":
    # With `full`, the endless ones get the default budget, which takes minutes in all.
    full = "full" in sys.argv
    resource.setrlimit(resource.RLIMIT_AS, (2**31 if full else 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (600 if full else 120,) * 2)
    cases = [] if full else [(text, None) for text in programs(ESCAPES, TOO_LARGE) + SOURCES]
    for text, steps in cases + [(text, None if full else 200_000) for text in programs(ENDLESS)]:
        start = time.process_time()
        kind = attempt(text, steps)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(json.dumps([text[:200], kind, round(time.process_time() - start, 2), megabytes]), flush=True)
