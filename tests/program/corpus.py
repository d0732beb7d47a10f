"""Model-written programs whose meaning CPython decides. Each line of `EXPRESSIONS` is one."""
# ruff: noqa: E501

PRELUDE = """
import math, json, statistics, itertools, re, csv, io, calendar, textwrap, string, bisect, heapq, copy, functools
import difflib, unicodedata, hashlib, base64, html, operator
from collections import deque, namedtuple
from dataclasses import dataclass, field, asdict
from typing import NamedTuple, Optional
from zoneinfo import ZoneInfo
from collections import defaultdict, Counter
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal, ROUND_HALF_UP
from itertools import chain, islice, groupby, accumulate, product, combinations, permutations
from operator import itemgetter
rows = [{"id": n, "who": "abca"[n % 4], "sum": n * 2.5, "tags": ["x"] * (n % 3)} for n in range(7)]
xs, s, d = [3, 1, 2, 1], " Tea, cake ", {"b": 2, "a": 1}
day, at = date(2026, 3, 6), datetime(2026, 3, 6, 14, 5, 9)
"""

EXPRESSIONS = r"""
7 // 2, -7 // 2, 7 % -2, 2 ** -1, 2 ** 70, 7 / 2, True + True, -True, ~5, 5 & 3, 5 | 3, 5 ^ 3, divmod(-7, 2), pow(2, 5)
1 / 0
1 < 2 < 3, 1 < 2 > 5, 1 == 1.0 == True, [1, 2] < [1, 3], (1, "a") == (1, "a"), [1] == (1,), None is None, xs is not xs
1 < "a"
0 or "" or [], 1 and "x", not [], not rows, None or 0, "a" if xs else "b", xs == None, None != None
xs[-1], xs[1:], xs[::-1], xs[5:], s[1:4], s[-2], range(10)[2:8:3], (1, 2)[:1], xs[True]
xs[9]
d["z"]
xs["a"]
xs[::0]
[None][0][0]
{[1]: 2}
[*xs, xs.pop()], (lambda *given: given)(*xs, xs.pop()), dict(**d, z=d.pop('a'))
dict(**d, a=1)
{**xs}
5 | str
{**d, "z": d.pop("a")}, d
[*xs, *"ab", *d, *(n for n in range(2))], (*xs,), {**d, "a": 5, **{"c": 0}}, d | {"a": 0}, xs * 2, 2 * (1,), xs + xs
f"{1234.5:,.2f}|{7:>5}|{'a':*^7}|{0.256:.1%}|{255:#x}|{3:+03d}|{s!r}|{xs}|{d}|{None}|{1e22}|{5:{'<'}{4}}|{xs[0]=}"
f"{day:%d %B %Y, %a %b}|{at:%I:%M %p %j %%}|{day}|{at}|{day:%-d/%-m %A}|{at:%F %T}|{timedelta(days=1, hours=2)}"
f"{'a':d}"
s.strip().lower().split(", "), s.split(), s.title(), s.replace("a", "aa", 1), s.partition(","), s.find("z"), s.count("a")
"7".zfill(3), "a".ljust(3, "."), "a\nb".splitlines(), "ab".startswith(("x", "a")), "a,b,c".rsplit(",", maxsplit=1)
", ".join(str(x) for x in xs), "".join(reversed(s)), "-".join(d), list(map(str.upper, "ab")), "Te" in s, "x" * -1
", ".join(xs)
s.index("z")
s.nothing()
int("12"), int(3.9), float(" 1.5 "), int("ff", 16), str(1.0), bool(""), round(2.5), round(1.255, 2), round(1250, -2)
int("1.5")
chr(97), ord("a"), abs(-2), len(s), len(d), len(range(0, 9, 2)), format(5, "03"), repr("it's"), str(), int(), list()
sum(xs), sum([0.5, 0.25], 1), sum([[1], [2]], []), sum(x > 1 for x in xs), sum([timedelta(1)], timedelta()), sum([])
sum(["a"])
min(xs), max(1, 5, 2), max(d, key=d.get), min([], default=None), max(rows, key=lambda r: len(r["tags"]))["id"]
max([])
sorted(xs, reverse=True), sorted(d.items()), [r["id"] for r in sorted(rows, key=itemgetter("who", "sum"), reverse=True)]
sorted([1, None])
list(zip(xs, "ab")), list(enumerate("ab", 1)), dict(zip("ab", xs)), list(zip(*[(1, 2), (3, 4)])), list(zip())
list(zip(xs, "ab", strict=True))
list(filter(None, [0, 1])), list(filter(lambda x: x > 1, xs)), list(map(lambda a, b: a + b, xs, xs)), list(reversed(d))
any(1 / x for x in [1, 0]), all(1 / x > 1 for x in [1, 0]), next(1 / x for x in [1, 0]), 1 in (1 / x for x in [1, 0])
next((x for x in xs if x > 9), "none"), next(iter(d)), any([]), all([]), list(reversed(range(3))), 5 in range(10**12)
next(x for x in [])
next(xs)
len(x for x in xs)
d.get("z"), d.get("z", 0), d.keys(), d.values(), d.items(), len(d.keys()), "a" in d.keys(), 2 in d.values(), dict(d, c=3)
sorted(d.keys() - {"a"}), sorted(d.keys() & ["a"]), ("a", 1) in d.items(), dict.fromkeys(xs), {(1, "a"): 2}[1, "a"]
{1, 2} | {3}, {1, 2} & {2}, {1, 2} - {2}, {1, 2} ^ {2, 3}, {1} <= {1, 2}, set(), {1} == {1.0}, {1, 2}.issubset(xs)
{1}.union([2], [3]), {1, 2}.intersection(xs), {1, 5}.difference(xs), {1}.isdisjoint([2]), len({x % 2 for x in xs})
Counter("abca").most_common(2), Counter(xs)[9], Counter("aab") - Counter("ab"), Counter(a=2).total(), Counter(d)
sorted(Counter("aab").elements()), Counter(r["who"] for r in rows) + Counter("z"), dict(Counter("ab") | Counter("aa"))
[(a, b) for a in xs if a > 1 for b in range(a) if b], {r["who"]: r["id"] for r in rows}, [[y for y in range(x)] for x in xs]
[y for x in xs if (y := x * 2) > 2], y, [f() for f in [lambda: x for x in xs]], (lambda a, b=2, *c, **k: (a, b, c, k))(1, z=3)
day + timedelta(days=30), (day - date(2026, 1, 1)).days, day.weekday(), day.isoformat(), day.replace(day=1), day.month
date.fromisoformat("2026-02-28") < day, datetime.fromisoformat("2026-03-06T10:00:00+02:00").astimezone(timezone.utc)
datetime.strptime("6 Mar 2026", "%d %b %Y").date(), at.strftime("%H:%M"), datetime.combine(day, time(9)), at.time()
day.isocalendar()[1], timedelta(hours=36).total_seconds(), timedelta(1) / timedelta(hours=1), date.max, at.date() == day
date.fromisoformat("soon")
day < "2026-01-01"
Decimal("1.10") + Decimal(2), Decimal("2.675").quantize(Decimal("0.01"), rounding=ROUND_HALF_UP), Decimal(1) / 3
f"{Decimal('1234.5'):,.2f}", round(Decimal("2.5")), float(Decimal("0.5")), sum(Decimal(x) for x in xs), Decimal(2) > 1.5
Decimal("ten")
math.ceil(1.2), math.floor(-1.2), math.sqrt(2), math.pi, math.isclose(0.1 + 0.2, 0.3), math.prod(xs), float("inf") > 1
math.sqrt(-1)
statistics.mean(xs), statistics.median(x for x in xs), statistics.mode(xs), statistics.stdev(xs), math.fsum([0.1] * 10)
json.dumps(rows[1]), json.dumps(d, indent=2, sort_keys=True), json.loads('{"a": [1, null]}'), json.dumps({1: (True,)})
list(chain(xs, "a")), list(itertools.chain.from_iterable(r["tags"] for r in rows)), list(islice(xs, 1, None, 2))
[(k, [r["id"] for r in g]) for k, g in groupby(rows, key=lambda r: r["id"] // 3)], list(accumulate(xs)), list(islice(xs, 2))
list(product("ab", [1, 2])), list(combinations(xs, 3)), list(permutations("abc", 2)), list(product([0, 1], repeat=2))
isinstance(True, int), isinstance(d, (list, dict)), isinstance(at, date), isinstance(None, int | None), type(s) == str
type(xs).__name__, type(1.0), xs.index(1), xs.count(1), (1, 2).index(2), [1] in [[1]], 2 not in xs, repr(ValueError("a"))
re.findall(r"\w+", "Müller & Söhne"), re.findall(r"(\d+)-(x)?", "1-x 2-"), re.split(r"\s*,\s*", s, maxsplit=1), re.search("a$", "a\n").span(), re.match("b", s)
(m := re.search(r"(?P<n>\d+)(?:\.(\d+))?(?= ?EUR)", "is 12.50 eur", re.I | re.M))["n"], m.group(1, 2), m.groupdict(), m.start(2), m.groups(), bool(m), m
re.sub(r"(\w)(\w*)", r"\2\g<1>", s, count=1), re.subn("a", lambda m: m[0].upper(), s), re.escape("a.b"), [m.end() for m in re.compile("(?<!T)e|$").finditer(s)]
re.compile(r"[a-z]+", flags=re.IGNORECASE).sub("-", s), re.fullmatch(r"(?:\d{3}-?){2,}", "123-456"), re.compile("a").pattern, re.findall(r"(?s)<b>(.*?)</b>", "<b>\n</b>")
re.search("a", None)
re.search("z", s).group()
"{} {:>5.1f} {!r}".format(1, 2.55, s), "{0[1]}{a[b]:{w}}{{}}".format(xs, a=d, w=3), "{:%d %b}".format(day), "{a}".format(**d), list(map("{:02}".format, xs))
"{} {}".format(1)
"{z}".format(a=1)
"%s owes %.2f (%5d%%)" % (s, Decimal("1.5"), 3), "%(a)03d" % d, "%r" % s, "%s" % xs
"%d" % s
list(csv.reader(['a,"b,c"', "", "1,2"])), list(csv.DictReader(io.StringIO("a;b\n1;2;3\n4\n"), delimiter=";", restval="-")), csv.DictReader(["x,y"]).fieldnames
calendar.monthrange(2024, 2)[1], int(calendar.weekday(2026, 3, 6)), calendar.month_name[3], list(calendar.day_abbr), calendar.monthcalendar(2026, 2), calendar.isleap(2100)
calendar.monthrange(2026, 13)
textwrap.fill(s * 9, 20, initial_indent="* "), textwrap.shorten(s * 9, width=20, placeholder="…"), textwrap.dedent("  a\n   b"), textwrap.indent("a\nb", "> ")
at.replace(tzinfo=ZoneInfo("Europe/Paris")).astimezone(ZoneInfo("Asia/Tokyo")).strftime("%H:%M %Z"), ZoneInfo("UTC").key, datetime.fromtimestamp(1e9 + 0.5, timezone.utc)
day.isocalendar().week, at.isocalendar(), tuple(day.isocalendar()), timezone(timedelta(hours=2), "EET"), int("ff", base=16), xs.index(1, 2, 4)
json.dumps([day, Decimal("1.50"), {1}], default=str), json.dumps(at, default=lambda it: it.isoformat()), json.loads("[1.10]", parse_float=Decimal), json.dumps(math.nan)
json.dumps(day)
json.loads("{")
list(accumulate(xs, max)), list(accumulate(xs, initial=5)), list(itertools.pairwise(xs)), list(itertools.zip_longest(xs, "a", fillvalue=0)), list(combinations(xs, r=4))
list(zip(xs, itertools.cycle("abc"), itertools.count(0.5, 2))), functools.reduce(lambda a, b: a * b, xs, 2), [(k, list(g)) for k, g in list(groupby("aab"))]
heapq.nlargest(2, d, key=d.get), heapq.nsmallest(9, xs), bisect.bisect([1, 5], 3), bisect.bisect_left(rows, 2, key=lambda r: r["id"]), statistics.quantiles(xs)
string.digits, string.capwords(s), difflib.get_close_matches("appel", ["apple", "ape"], n=1), unicodedata.normalize("NFKD", "é"), math.dist((0, 0), (3, 4))
str(KeyError("a")), ValueError("a", 1).args, str(ValueError("a", 1)), repr(ValueError()), isinstance(KeyError(), LookupError), sorted(set(x for x in xs)), dict((x, 1) for x in xs)
hashlib.sha256(s.encode()).hexdigest(), hashlib.md5(b"a").digest()[:2].hex()
"é!".encode("ascii", "ignore").decode(), "é".encode() + b"a", list(b"ab"), base64.urlsafe_b64encode(b"a").rstrip(b"=").decode("utf-8"), hex(1 << 4 >> 1)
"é".encode("ascii")
hashlib.sha256(s)
string.Template("$a owes $$${b}").substitute(d, b=day), string.Template("$a $z").safe_substitute(a=1), s.translate(str.maketrans("a", "b", " ,")), html.escape("<a>")
string.Template("$z").substitute(d)
s.translate(str.maketrans({"a": "ae", ",": None}))
difflib.SequenceMatcher(None, "acme inc", "acme co").ratio()
math.comb(5, 2), math.lcm(4, 6)
{frozenset("ab"): 1}[frozenset("ba")], frozenset([1]) | {2}, {1} - frozenset([1]), set.intersection({1, 2}, {2}), list(map(date.isoformat, [day]))
list(itertools.takewhile(lambda x: x > 1, [2, 1, 3])), list(itertools.dropwhile(bool, [2, 0, 3])), list(itertools.repeat(0, 2))
functools.reduce(operator.mul, xs), operator.ge(2, 1)
d.keys() == {"a", "b"}, {"a"} <= d.keys(), d.values() == [2, 1], list(reversed(d.items())), isinstance(iter(xs), list), isinstance(d.keys(), set), xs.pop == xs.pop
json.dumps({"a": {1}, "b": deque([1])}, default=list), json.dumps(Counter("aab")), (1, 2) * 2, next(combinations(rows, 2))[0] is rows[0], statistics.variance(xs, 10**9)
textwrap.indent("a\nb", ">", lambda line: "a" in line), day.strftime("%c|%x|%D|%e|%-d|%%"), csv.DictReader([]).fieldnames
{1} | [2]
""".strip().split("\n")

PROGRAMS = """
@dataclass
class Line:
    "One line of an order."
    sku: str
    price: Decimal = Decimal(1)
    tags: list[str] = field(default_factory=list)
    total: Optional[Decimal] = field(default=None)
    @property
    def label(self):
        return f"{self.sku}: {self.total}"
    def charge(self, rate=2):
        self.total = self.price * rate
        return self
a, b = Line("a"), Line(rows[2]["who"], tags=rows[2]["tags"]).charge()
a.tags.append("t"); a.price += 1; c = copy.deepcopy(a); c.tags.clear(); f = copy.copy(rows); f.pop()
out = a, len(rows), f[0] is rows[0], b.label, asdict(a), a == c, Line("a") == Line(sku="a"), b.__class__.__name__, a in [b, c], isinstance(a, Line), type(a) is Line, b.tags is rows[2]["tags"]
---
@dataclass(frozen=True)
class Slot:
    day: int
    note: str = ""
slots = {Slot(2, "b"): 1, Slot(1): 2, Slot(2): 3}
out = slots, slots[Slot(2)], [s.note for s in slots], Slot(1) == (1, "")
---
@dataclass
class Bill:
    date: str
    due: date = date(2026, 1, 1)
    tags: tuple = ("a", ("b",))
out = repr(Bill("x"))
---
@dataclass
class Pair:
    a: int
Pair(1, 2)
---
@dataclass
class Row:
    a: object
    c: int = 7
row = Row([Row((1, 2)), {"k": xs}])
out = asdict(row), asdict(row)["a"][1]["k"] is xs
---
it, met = iter(range(9)), []
first, grouped = next(itertools.pairwise(it)), list(itertools.zip_longest(it, it, it))
none = heapq.nsmallest(0, (met.append(x) for x in xs))
out = first, grouped, none, heapq.nlargest(2, (met.append(x) or x for x in xs), key=lambda x: met.append(-x) or x), met
---
[next(iter([])) for _ in xs]
---
@dataclass
class Pair:
    a: int
Pair(1, a=2)
---
@dataclass
class Pair:
    a: int
{Pair(1)}
---
out = []
for error in (KeyError(5), ValueError, OSError("v")):
    try:
        raise error
    except LookupError as e:
        out += [str(e), repr(e), type(e) is KeyError]
    except ValueError as e:
        out.append(e.args)
    except Exception as e:
        out.append(isinstance(e, ValueError))
---
out = []
for f in (lambda: 1 / 0, lambda: xs[9], lambda: Decimal("x"), lambda: date.fromisoformat("x"), lambda: json.loads("x"), lambda: datetime.strptime("x", "%Y"), lambda: "{z}".format(**d),
          lambda: json.loads("{"), lambda: [a for a, b in ["a"]], lambda: statistics.mean([])):
    try:
        f()
    except Exception as e:
        out.append(str(e))
---
Point = namedtuple("Point", "x, y count")
class Leg(NamedTuple):
    start: str
    hours: float = 1.0
    def minutes(self):
        return self.hours * 60
p, leg = Point(1, 2, count=0), Leg("a")
x, y, _ = p
out = p, p.count, p[:2], p + (1,), p == (1, 2, 0), p._asdict(), p._replace(x=5), leg.minutes(), {leg: 1}, sorted([Leg("b"), leg]), json.dumps(p), [it.start for it in {leg}]
---
queue, last = deque(xs), deque("abc", maxlen=2)
queue.append(5); queue.appendleft(0); last.extend("de"); last.appendleft("z")
out = queue.popleft(), queue.pop(), queue, last, list(last), last[-1], len(queue), 1 in queue, sum(deque([1, 2])), bool(deque())
---
deque().popleft()
---
queue, groups = deque([1, 2, 3]), defaultdict(list, x=[1])
queue.rotate(1); queue += [4]; del queue[0]
wider, twin = groups | {"y": []}, copy.deepcopy(groups)
wider["z"].append(2); twin["x"].append(3); twin["w"]
try:
    {1: 2}.pop(5)
except KeyError as e:
    out = queue + queue, dict(groups), dict(wider), dict(twin), e.args
---
@dataclass
class Named:
    table: float
    members: list = field(default_factory=lambda: [1])
out = Named(1), Named(1).members is Named(1).members, json.dumps(Named(1), default=asdict)
---
def pages(items, size):
    for at in range(0, len(items), size):
        yield items[at : at + size]
def flat(tree):
    for part in tree:
        if isinstance(part, list):
            yield from flat(part)
        else:
            yield part
def numbers(texts):
    yield "start"
    while texts:
        try:
            number = int(texts.pop())
        except ValueError as e:
            number = str(e)
        yield number
    else:
        yield "end"
    return
lazy = numbers(["1", "x", "2"])
out = next(lazy), next(lazy), list(pages(xs, 3)), sum(flat([1, [2, [3]], 4])), list(zip(range(9), lazy)), list(numbers(["x"]))
---
calls = 0
def counted(function):
    def wrapper(*given, **named):
        global calls
        calls += 1
        return function(*given, **named)
    return wrapper
def double(n, /, **more):
    return 2 * n
def counter():
    count = 0
    def more():
        nonlocal count
        count += 1
        return count
    return more
tick, double = counter(), counted(double)
out = [double(n) for n in (1, 2, 1, 3, 2, 1)], double(1, n=2), calls, tick(), tick()
---
def depth(n):
    return 0 if n == 0 else 1 + sum(depth(m) for m in [n - 1])
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
out = depth(300), fib(10)
---
kept = copy.deepcopy(rows)
del xs[0], (xs[1:2], [d["a"]]), (), rows[1]["tags"][0], s
out = xs, d, rows[1], kept[1]
---
del d["z"]
---
buffer = io.StringIO()
writer = csv.DictWriter(buffer, fieldnames=["id", "who"], extrasaction="ignore")
writer.writeheader()
writer.writerows(row for row in rows[:2])
csv.writer(buffer, quoting=csv.QUOTE_ALL).writerow([s, None, day])
buffer.write("end")
reader = csv.reader(io.StringIO(buffer.getvalue()))
out = next(reader), list(reader)
---
out = []
for text, row in [("x", d), ("1", d), ("{", None)]:
    try:
        json.loads(text) if row is None else row[int(text)]
    except json.JSONDecodeError:
        out.append("not JSON")
    except (ValueError, KeyError) as e:
        out.append(f"{e} {e!r} {e.args}")
---
due, seen = [1], set()
due.extend(n for n in [2, 2, 1] if n not in due)
due += (n for n in [3, 3] if n not in due)
seen.update(n + len(seen) for n in [1, 1])
for x in reversed(xs):
    xs[0] = x
for key, value in zip("ab", d.values()):
    d["a"] = value
letters = iter("abcdef")
try:
    a, b = letters
except ValueError:
    out = due, seen, xs, d, value, list(islice(letters, 0, 2, 5)), list(letters)
---
a = b = [1]; a += [2]; a *= 2; c = a + [3]; t = u = (1,); t += (2,)
out = a, b, c, t, u
---
a, (b, *c), d["k"] = 1, "xyz", 3
*e, f = range(3)
xs[0], xs[1] = xs[1], xs[0]
xs[1:3] = "pqr"
g, h = map(int, "1 2".split())
out = a, b, c, d, e, f, xs, g, h
---
a, b = xs
---
d |= None
---
xs.sort(key=lambda x: -x); xs.insert(1, 9); xs.remove(1); xs.extend(x for x in (7, 8)); xs.reverse()
ys = xs.copy()
out = xs.pop(), xs.pop(0), xs, ys, ys.clear()
---
d.update({"c": 3}, e=4); d.setdefault("f", []).append(1); d |= {"a": 0}
out = d.pop("b"), d.pop("z", None), d.popitem(), d
---
seen = set(); seen.add(1); seen.update([2, 3]); seen.discard(9); seen.remove(2); alias = seen; seen |= {4}; seen -= {1}
out = seen, alias
---
groups, nested, counts = defaultdict(list), defaultdict(lambda: defaultdict(float)), Counter()
for row in rows:
    groups[row["who"]].append(row["id"])
    nested[row["who"]][row["id"] % 2] += row["sum"]
    counts[row["who"]] += 1
counts.update("ab"); counts.subtract({"c": 5})
out = dict(groups), {k: dict(v) for k, v in nested.items()}, counts, groups.get("q"), groups["z"], list(groups)
---
out = []
for x in xs:
    if x == 3:
        continue
    n = 0
    while n < 5:
        n += 1
        if n == x:
            break
    else:
        out.append("never")
    out.append(n)
else:
    out.append("end")
---
for x in xs:
    if len(xs) < 7:
        xs.append(x)
out = xs
---
for key in d:
    d[key + "x"] = 1
---
def scale(x: float, by=2, *, plus=0, log=[]) -> float:
    "Scale."
    log.append(x)
    return x * by + plus + len(log)
def adder(n):
    def add(x):
        return x + n
    return add
out = scale(1), scale(1, 3, plus=1), scale(by=1, x=2), scale(*[1, 2], **{"plus": 3}), adder(1)(2)
---
def f(a): pass
f(1, 2)
---
out = []
def attempt(f):
    try:
        out.append(f())
    except (KeyError, IndexError) as e:
        out.append(type(e).__name__)
    except ArithmeticError:
        return "early"
    else:
        out.append("else")
    finally:
        out.append("finally")
for f in (lambda: d["z"], lambda: 1 / 0, lambda: 1):
    out.append(attempt(f))
try:
    try:
        raise ValueError(f"bad {xs[0]}")
    except ValueError:
        raise
except Exception as e:
    out.append(f"{e}")
---
alias = xs
xs -= {1: 0}.keys()
out = sorted(xs), alias
---
assert len(xs) == 9, "nine"
---
pairs = zip(xs, "abcd")
first = next(pairs)
lazy = (x * k for x in xs)
k = 10
xs.append(5)
out = first, list(pairs), list(pairs), next(lazy), list(lazy), list(lazy)
---
text, kept = "", []
for x in xs:
    text += str(x)
    text += "," if x > 1 else text
    kept.append(text)
x = 5
out = text, kept, [x for x in xs], x
---
def main():
    return [r["id"] for r in rows if r["tags"]]
if __name__ == "__main__":
    out: list[int] = main()
""".strip().split("\n---\n")
