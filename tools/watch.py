"""What keeps a query safe and right: it may only read, and it may not take text for a number."""

import re
import sqlite3
from typing import Any

import sqlglot
from sqlglot import exp

from planner_core.tools.loading import Table

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_READING_PRAGMAS = ("table_info", "table_xinfo", "foreign_key_list", "data_version")
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_COMPUTING = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Avg, exp.Abs, exp.Round)
_COMPARING = (exp.Min, exp.Max, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_CHECK = "planner_check"
_NUMBER = r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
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
        self.fault = ""  # why a check failed, which SQLite would drop
        self._columns = {(name, column.name): column for name, table in tables.items() for column in table.columns}
        self._unordered: list[set[str]] = []  # text that stands among numbers or dates, and so has no order
        connection.set_authorizer(self._authorize)
        connection.create_function(_CHECK, 3, self._check)

    def checked(self, sql: str) -> str | None:
        """The query that has just run, with checks; None if it needs none."""
        read = [(name.lower(), self._columns.get((table, name))) for table, name in self.read if name]
        suspects = {name for name, column in read if not (column and column.is_numeric)}
        repeated = {name for name, column in read if column and column.repeats}
        if not (suspects or repeated or re.search("['\"]", sql)):
            return None
        try:
            tree = sqlglot.parse_one(sql, "sqlite")
        except sqlglot.errors.SqlglotError:
            raise ValueError(
                "The query cannot be checked. Put names in double quotes, or write it more plainly."
            ) from None
        plain, numeric = tree.sql("sqlite"), {name for name, _ in read} - suspects
        self._unordered = [column.unread for _, column in read if column and column.unread]
        for node in reversed(list(tree.walk())):
            names = {column.name.lower() for column in node.find_all(exp.Column)} if (use := self._use(node)) else set()
            if use and node.find_ancestor(exp.Sum, exp.Avg) and (merged := names & repeated):
                raise ValueError(f"'{min(merged)}' repeats a merged cell in each of its rows, so a sum would too.")
            if use and (names - numeric or node.is_string):
                label = exp.Literal.string(node.sql("sqlite").replace(_CHECK, "")[:80])
                node.replace(check := exp.Anonymous(this=_CHECK))
                check.set("expressions", [node, exp.Literal.string(use), label])
        # SQLite takes a misspelt "name" for text, and it never does that with `name`. To compare with, it may be text.
        for column in list(tree.find_all(exp.Column)):
            is_value = isinstance(column.parent, exp.Predicate) and column.arg_key != "this"
            if column.this.args.get("quoted") and not column.table and not is_value:
                column.replace(exp.Var(this="`" + column.name.replace("`", "``") + "`"))
        return None if (checked := tree.sql("sqlite")) == plain else str(checked)

    def _use(self, node: Any) -> str | None:
        """What an expression's parent does with it, if that can go wrong with text."""
        parent: Any = node.parent
        if isinstance(node, exp.DataType | exp.Distinct | exp.Identifier):
            return None
        parent = parent.parent if isinstance(parent, exp.Distinct) else parent
        if isinstance(parent, exp.Sum) or (isinstance(parent, exp.Anonymous) and parent.name.lower() == "total"):
            return "sum"
        if isinstance(parent, _COMPUTING):
            return "arithmetic"
        if isinstance(parent, exp.Cast) and parent.to.is_type(*exp.DataType.NUMERIC_TYPES):
            return "cast"
        query = parent.parent_select if isinstance(parent, exp.Ordered) else None
        picks = query and query.args.get("limit") and query.args.get("order") is parent.parent
        return "order" if self._unordered and (picks or isinstance(parent, _COMPARING)) and not node.is_string else None

    def _check(self, value: Any, use: str, operand: str) -> Any:
        if isinstance(value, str) and (
            any(value in cells for cells in self._unordered) if use == "order" else not _READS[use].match(value)
        ):
            self.fault = (
                f"'{operand}' is text, such as {value!r:.40}, so a sum or a comparison would be wrong. Filter out such "
                "rows, or make numbers of them with replace(). For dates, use julianday() or date()."
            )
            raise ValueError(self.fault)
        return value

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
