"""What keeps a query safe and right: it may only read, and it may not take text for a number."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import sqlglot
from sqlglot import exp

from planner_core.tools.cells import ISO_DATE, is_value, kind_of
from planner_core.tools.columns import Column
from planner_core.tools.loading import Table

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_READING_PRAGMAS = ("table_info", "table_xinfo", "foreign_key_list", "data_version")
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_ARITHMETIC = "add|sub|mul|div|mod|neg|avg|abs|round|pow|sign|ceil|floor|trunc|sqrt|exp|ln|log|a?(sin|cos|tan)[h2]?"
_RANKING = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_FROM = ("gte expression", "lt expression", "lte this", "gt this", "between low")  # where a value begins a range
_RESPELLING = ("timetostr", "substring", "replace", "printf", "format", "case")
_CHECK = "planner_check"
_NUMBER = r"(?a:\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"  # SQLite knows no other digits
# What a query may mean as a value, besides a cell's spellings: 20260315, 03/2026, March 2026, 2026/03, TRUE.
_OTHER_VALUE = re.compile(r"(?i)(?:19|20)\d{6}|(?:\d\d?|[a-z]{3,9})\W\d{4}|\d{4}(?:[/.]\d|[-/.])\d|true|false")
# The text that each use reads correctly. A cast may be meant to take the 12 of "12 kg", and a blank adds nothing.
_READS = {
    "arithmetic": re.compile(rf"{_NUMBER}\s*\Z"),
    "cast": re.compile(rf"(?>{_NUMBER})(?![.,' \xa0]\d)"),
    "sum": re.compile(rf"(?:{_NUMBER})?\s*\Z"),
}


class Watch:
    """SQLite takes text for 0 in arithmetic, and "1,150" for 1. So a query runs again, with a check on each operand."""

    def __init__(self, connection: sqlite3.Connection, tables: dict[str, Table]) -> None:
        self.read: set[tuple[str, str]] = set()  # the tables and columns that the last query read
        self._connection = connection
        self.fault = ""  # why a check failed, which SQLite would drop
        self._columns = {(name, column.name): column for name, table in tables.items() for column in table.columns}
        self._remarks: list[Column] = []  # the columns with text among their numbers or dates, which has no order
        self._met: dict[str, dict[bool, Any]] = {}  # for each sorted operand: a text, and a value that is none
        self._terms: list[tuple[str, Any]] = []  # the query's own names, each with what it stands for
        connection.set_authorizer(self._authorize)
        connection.create_function(_CHECK, 3, self._check)
        connection.create_function(_CHECK, 5, self._compare)

    def checked(self, sql: str, params: dict[str, Any]) -> str | None:
        """The query that has just run, with checks; None if it needs none."""
        read = [(name.lower(), self._columns.get((table, name))) for table, name in self.read if name]
        suspects = {name for name, column in read if not (column and column.is_numeric)}
        repeated = {name for name, column in read if column and column.repeats}
        if not (suspects or repeated or re.search("['\":]", sql)):
            return None
        try:
            tree = sqlglot.parse_one(sql, "sqlite")
        except sqlglot.errors.SqlglotError:
            raise ValueError("The query cannot be checked. Put names in double quotes, or simplify it.") from None
        self._terms = [(name.lower(), term) for name, term in _terms(tree)]
        numeric = {name for name, _ in read} - suspects
        stored = (numeric | suspects) - {name for name, _ in self._terms}
        self._remarks = [column for _, column in read if column and column.unread]
        self._met = {name: {False: 0} for name, c in read if c and name in stored and re.search("(?i)INT|REAL", c.kind)}
        may_mix = any(c.unread or not (c.is_numeric or c.kind == "TEXT") for _, c in read if c)
        unordered = {name for name, column in read if column and column.stayed_text}
        for node in list(tree.walk()):
            if isinstance(node, exp.Ordered) and may_mix:
                self._mark_sorting(node, unordered)
            elif isinstance(node, exp.And) and not any(_use(p) or isinstance(p, _RANKING) for p in node.right.walk()):
                node.replace(exp.And(this=node.right, expression=node.left))  # a plain filter may leave the text out
            elif node.is_string or node.key == "placeholder":
                self._check_spelling(node, node.name if node.is_string else params.get(node.name))
        plain = tree.sql("sqlite")
        for node in reversed(list(tree.walk())):
            use, compares = _use(node, may_mix), isinstance(node, (*_RANKING, exp.EQ, exp.NEQ, exp.In))
            parts = list(node.walk()) if use or compares else []
            is_summed = repeated and use and node.find_ancestor(exp.Sum, exp.Avg)
            # An aggregate such as `max` takes a merged cell only once.
            if is_summed and (merged := repeated & _names(self._behind(node, lambda p: isinstance(p, exp.AggFunc)))):
                raise ValueError(f"'{min(merged)}' repeats a merged cell in each of its rows, so a sum would too.")
            if not (_names(parts) - numeric or any(part.is_string or part.key == "placeholder" for part in parts)):
                continue
            if compares:
                self._check_beside(node, stored - unordered)
            else:
                node.replace(check := exp.Anonymous(this=_CHECK))
                check.set("expressions", [node, exp.Literal.string(use), _label(node)])
        # SQLite takes a misspelt "name" for text, and it never does that with `name`. To compare with, it may be text.
        for column in list(tree.find_all(exp.Column)):
            is_value = isinstance(column.parent, exp.Predicate) and column.arg_key != "this"
            if column.this.args.get("quoted") and not column.table and not is_value:
                column.replace(exp.Var(this="`" + column.name.replace("`", "``") + "`"))
        return None if (checked := tree.sql("sqlite")) == plain else str(checked)

    def _check_spelling(self, node: Any, value: Any) -> None:
        """A value that is not spelt as its column's are would match nothing, or be ranked by its first letters."""
        test = node.find_ancestor(exp.Predicate)
        if test is node.parent and isinstance(value, list | dict):
            raise ValueError(f"{node} is not one value. Write IN (SELECT value FROM json_each({node})).")
        text = value if test and isinstance(value, str) else ""
        if not (_OTHER_VALUE.fullmatch(text) or (is_value(text) and not re.fullmatch(_NUMBER, text))):
            return
        parts = self._behind(test)
        if any(_function(part) in _RESPELLING for part in parts) or (test.key == "like" and "%" in text):
            return  # the query has a spelling of its own
        names = _names(parts)
        read = [key for key in self.read if key[1] and names]  # a name that cannot be traced may stand for any
        samples = {key: self._sample(*key) for key in [key for key in read if key[1].lower() in names] or read}
        if ISO_DATE.fullmatch(text):
            is_bare = test is node.parent and not any(re.search("date|time|julian|tsords", _function(p)) for p in parts)
            others = (key for key in samples if re.sub(r"\d", "0", str(samples[key])) != re.sub(r"\d", "0", text))
            is_day = test is node.parent and "date" in map(_function, test.iter_expressions())
            is_wrong = is_bare and any(self._misjudges(*key, node, text) for key in others)
            is_wrong |= is_day and text[11:16] == "00:00"  # as text, a day comes before its own midnight
        elif any(ISO_DATE.fullmatch(str(sample)) for sample in samples.values()):
            is_wrong = kind_of(text) == "date" or bool(_OTHER_VALUE.fullmatch(text) and not text.isalpha())
        else:
            is_equated = test is node.parent and not isinstance(test, _RANKING)  # a ranking is checked as it runs
            kinds = {type(sample) for sample in samples.values() if sample is not None}
            is_wrong = is_equated and kinds in ({int}, {float}) and not _READS["sum"].match(text)
        if is_wrong:
            cure = "Write 1234.5, 1 for true, or '2026-12-31' with a time just as sql_schema shows it, or use date()"
            raise ValueError(f"No value is stored as {value!r:.40}. {cure}.")

    def _sample(self, table: str, name: str) -> Any:
        """One of a column's values: a remark only if there is nothing else."""
        unread = column.unread if (column := self._columns.get((table, name))) else set()
        query = f"SELECT DISTINCT {quoted(name)} FROM {quoted(table)} WHERE {quoted(name)} != '' LIMIT ?"
        cells = (cell for (cell,) in self._connection.execute(query, [len(unread) + 1]))
        return min(cells, key=unread.__contains__, default=None)

    def _misjudges(self, table: str, name: str, node: Any, moment: str) -> bool:
        """Whether a cell of that day compares otherwise as text than as a time, or lies within it and is not equal."""
        test = node.parent
        sign = ">=" if f"{test.key} {node.arg_key}" in _FROM else ">" if isinstance(test, _RANKING) else "="
        meant = f"julianday(x) {sign} julianday(:v)" + " OR x GLOB :v || '*'" * (sign == "=")
        day = f"SELECT {quoted(name)} AS x FROM {quoted(table)} WHERE {quoted(name)} BETWEEN :day AND :day || '~'"
        query = f"SELECT 1 FROM ({day}) WHERE (x {sign} :v) != ({meant})"
        return bool(self._connection.execute(query, {"v": moment, "day": moment[:10]}).fetchone())

    def _behind(self, node: Any, opaque: Callable[[Any], bool] | None = None) -> list[Any]:
        """The parts of an expression, and of those that its names stand for, but none within an `opaque` one."""
        parts, seen = list(node.walk(prune=opaque)), set()
        for part in parts:
            if part.key == "column" and (name := part.name.lower()) not in seen:
                seen.add(name)
                parts += [inner for own, term in self._terms if own == name for inner in term.walk(prune=opaque)]
        return parts

    def _mark_sorting(self, term: Any, unordered: set[str]) -> None:
        """A key is checked if it numbers or picks rows, or has no order. A copy goes last, so that an index serves."""
        key, query = term.this, term.parent.parent
        matters = query.args.get("limit") or (unordered and (key.is_int or unordered & _names(self._behind(key))))
        if isinstance(query, exp.Window):
            key.meta["sorted"] = True
        elif isinstance(query, exp.Select) and matters and not (key.is_int and query.is_star):
            key = exp.paren(query.selects[key.to_py() - 1].unalias() if key.is_int else key)
            term.parent.append("expressions", key)
            key.meta["sorted"] = True
        elif matters:
            raise ValueError("That order cannot be checked. Write SELECT * FROM (...) ORDER BY a column's name.")

    def _check_beside(self, comparison: Any, stored: set[str]) -> None:
        """With a check within a comparison, SQLite would neither read '5' as a column's number nor use an index."""
        (first, *others), ranks = comparison.iter_expressions(), isinstance(comparison, _RANKING)
        for other in others if first.key != "tuple" and not comparison.args.get("query") else ():
            is_column = any(side.key == "column" and side.name.lower() in stored for side in (first, other))
            if ranks or not (is_column or (other.is_string and not re.match(_NUMBER, other.name))):
                a, b = (f"({side.sql('sqlite')})" for side in (first, other))
                alike = f"{not self._remarks} AND (typeof{a} = 'text') = (typeof{b} = 'text')"  # spares a call
                check = f"({alike} OR {_CHECK}({a}, {b}, ({a} > {b}) - ({a} < {b}), {ranks}, {_label(first)}))"
                join = exp.And if is_column and not self._remarks else exp.BitwiseAnd  # SQLite may reorder an AND
                comparison.replace(both := exp.Paren())
                both.set("this", join(this=exp.Var(this=check), expression=exp.Paren(this=comparison)))

    def _check(self, value: Any, use: str, operand: str) -> Any:
        if use == "order" and value is not None:
            (met := self._met.setdefault(operand, {}))[isinstance(value, str)] = value
            if len(met) > 1 or any(value in column.unread for column in self._remarks):
                self._refuse(f"'{operand}' is", met[True])
        elif isinstance(value, str) and not _READS[use].match(value):
            self._refuse(f"'{operand}' is", value)
        return value

    def _compare(self, left: Any, right: Any, verdict: int | None, ranks: bool, operand: str) -> bool:
        """Unless SQLite has read a text as a number, it takes it to be greater than all numbers."""
        for text, other, subject in (left, right, f"'{operand}' is"), (right, left, f"'{operand}' is compared with"):
            if isinstance(text, str) and isinstance(other, int | float):
                is_number = _READS["arithmetic"].match(text)
                if verdict != Decimal(str(left)).compare(Decimal(str(right))) if is_number else ranks:
                    self._refuse(subject, text)
            elif ranks and any(text in column.unread for column in self._remarks):
                self._refuse(subject, text)
        return True

    def _refuse(self, subject: str, text: str) -> None:
        why = "".join(f" {c.name}: {c.doubts[-1]}." for c in self._remarks if c.kind == "TEXT" and text in c.unread)
        cure = "Filter out such rows, or make numbers of them with replace() or CAST. For dates, use julianday()"
        self.fault = f"{subject} text, such as {text!r:.40}, so a sum or a comparison would be wrong.{why} {cure}."
        raise ValueError(self.fault)

    def _authorize(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ:
            self.read.add((first or "", second or ""))
        allowed = (
            action in _READING
            or (action == sqlite3.SQLITE_FUNCTION and second not in _UNSAFE_FUNCTIONS)
            or (action == sqlite3.SQLITE_PRAGMA and str(first).lower() in _READING_PRAGMAS)
            # Asked when json_each or a full-text table is first used. SQLite itself refuses a real update of it.
            or (action == sqlite3.SQLITE_UPDATE and first == "sqlite_master")
        )
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _use(node: Any, may_mix: bool = False) -> str | None:
    """What an expression's parent does with it, if that can go wrong with text."""
    if isinstance(node, exp.DataType | exp.Distinct | exp.Identifier) or not node.parent:
        return None
    parent: Any = node.parent.parent if isinstance(node.parent, exp.Distinct) else node.parent
    if (function := _function(parent)) in ("sum", "total"):
        return "sum"
    if re.fullmatch(_ARITHMETIC, function):
        return "arithmetic"
    if isinstance(parent, exp.Cast) and parent.to.is_type(*exp.DataType.NUMERIC_TYPES):
        return "cast"
    return "order" if may_mix and (function in ("min", "max") or "sorted" in node.meta) else None


def _function(node: Any) -> str:
    return str(node.name.lower() if isinstance(node, exp.Anonymous) else node.key)


def _terms(tree: Any) -> Iterator[tuple[str, Any]]:
    yield from ((alias.alias, alias.this) for alias in tree.find_all(exp.Alias))
    for query in tree.find_all(exp.CTE, exp.Union):  # they name columns by position
        names = query.alias_column_names if query.key == "cte" else query.named_selects
        yield from (pair for s in query.find_all(exp.Select) for pair in zip(names, s.selects, strict=False))


def _names(parts: list[Any]) -> set[str]:
    return {part.name.lower() for part in parts if part.key == "column"}


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _label(node: Any) -> Any:
    return exp.Literal.string(node.unnest().sql("sqlite").replace(_CHECK, "")[:80])
