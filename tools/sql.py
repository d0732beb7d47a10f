"""SQL tools over the user's files. The schema is in the description, so that the first plan can hold the query."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from planner_core.context.files import FilePath
from planner_core.core.signatures import ToolContext
from planner_core.core.tool import Tool
from planner_core.core.values import Object, shorten
from planner_core.plan.references import SQL
from planner_core.tools.cells import ISO_DATE
from planner_core.tools.database import Database
from planner_core.tools.loading import Table
from planner_core.tools.loading import read_rows as read_rows
from planner_core.tools.watch import quoted

MAX_SCHEMA_CHARS = 2_000
_SAMPLED_ROWS = 100_000
_LISTED_VALUES = 8
_LISTED_CHARS = 100
_ABOUT_SQL = """Run one SQLite SELECT. A month is LIKE 'YYYY-MM%'. Column x of a one-row result is "{{s1.x}}"."""

# The mark makes the engine put a reference in as a value.
Query: TypeAlias = Annotated[str, Field(json_schema_extra={"contentMediaType": SQL})]


def tables(
    *sources: FilePath | Mapping[str, Any],
    max_rows: int = 1000,
    seconds: float = 10,
    decimal: str | None = None,
    day_first: bool | None = None,
    params: bool | None = None,
    encoding: str | None = None,
    header: int | Mapping[str, int] | None = None,
    totals: bool | None = None,
    trusted: bool = False,
    samples: bool = True,
) -> list[Tool]:
    """The read-only tools `sql` and `sql_schema` over CSV, Excel, JSON or SQLite files.

    A source may also be a dict from table names to paths, lists of dicts or data frames. `decimal` and `day_first`
    settle files in which 1.234 or 01/02/2026 can be read in two ways, and `encoding` those that are not UTF-8. `header`
    is the line of the column names. `totals` says whether rows that look like totals are, and so are left out.
    `params` lets a query take bound values. By default only programs get it, as small models fill it with junk.
    `trusted` says that outsiders cannot write the data. Without `samples`, the tool's description holds no cell.
    """
    spelling = {"decimal": decimal, "day_first": day_first, "encoding": encoding, "header": header, "totals": totals}
    database = Database(*sources, max_rows=max_rows, seconds=seconds, **spelling)
    return sql_tools(database, params=params, trusted=trusted, samples=samples)


def sql_tools(
    database: Database, *, params: bool | None = None, trusted: bool = False, samples: bool = True
) -> list[Tool]:
    def plain(query: Query, context: ToolContext[Any] | None = None) -> list[Object]:
        return bound(query, None, context)

    def bound(
        query: Query,
        params: Annotated[Object | None, "values for :name. Give every value here, never in the query's text"] = None,
        context: ToolContext[Any] | None = None,
    ) -> list[Object]:
        return database.query(query, params, warnings=context.warnings if context else None)

    def sql_schema(table: str = "") -> str:
        """List the tables, with their columns and sizes."""
        found = [each for name, each in database.tables.items() if table.lower() in ("", name.lower())]
        if not found:
            raise ValueError(f"There is no table '{table}'. The tables are: {', '.join(database.tables)}")
        sizes = {each.name: database.peek(f"SELECT count(*) || ' rows' FROM {quoted(each.name)}") for each in found}
        return "\n".join("; ".join([_outline(database, each), *sizes[each.name], *each.doubts]) for each in found)

    about = f"{_ABOUT_SQL} Tables:\n{_overview(database, samples)}"
    sql = Tool("sql", about, function=plain, read_only=True, trusted=trusted)
    # In the query itself, an outsider would choose what is read.
    with_params = Tool("sql", about, function=bound, read_only=True, trusted=trusted, accepts_untrusted=["params"])
    sql._quotes_untrusted = with_params._quotes_untrusted = samples and not trusted
    if params is None:
        sql._in_programs = with_params
    return [
        with_params if params else sql,
        Tool(function=sql_schema, read_only=True, trusted=trusted, accepts_untrusted=True),
    ]


def _overview(database: Database, samples: bool) -> str:
    """As much of the schema as fits: with values and notes, with notes, with columns, or names alone."""
    for with_values, with_notes in [(True, True), (False, True)] * samples + [(False, False)]:
        text = ""
        for table in database.tables.values():
            has_notes = bool(table.warnings()) or any(column.note for column in table.columns)
            notes = table.doubts if with_notes else ["sql_schema has notes on it"] * has_notes
            text += f"  {'; '.join([_outline(database, table, with_values, with_notes), *notes])}\n"
            if len(text) > MAX_SCHEMA_CHARS:
                break
        else:
            return text.rstrip()
    return f"  {shorten(', '.join(database.tables), MAX_SCHEMA_CHARS)}. Get their columns from sql_schema first."


def _written(database: Database, name: str) -> str:
    """A name as a query has to write it: in quotes only if it needs them, as a keyword does."""
    is_plain = name.isidentifier() and database.peek(f"SELECT {name} FROM (SELECT 'yes' AS {quoted(name)})") == ["yes"]
    return name if is_plain else quoted(name)


def _outline(database: Database, table: Table, with_values: bool = True, with_notes: bool = True) -> str:
    columns = []
    for column in table.columns:
        note = "; ".join(filter(None, [column.note, *column.doubts])) if with_notes else ""
        is_sampled = with_values and column.kind not in ("INT", "INTEGER", "REAL")
        values = _values(database, table.name, column.name) if is_sampled else ""
        parts = [_written(database, column.name), column.kind, note and f"({note})", values]
        columns.append(" ".join(filter(None, parts)))
    return f"{_written(database, table.name)}({', '.join(columns)})"


def _values(database: Database, table: str, column: str) -> str:
    """All the values of a column that has few, so that a filter spells them right; otherwise one, for its form."""
    sample = f"(SELECT {quoted(column)} AS v FROM {quoted(table)} LIMIT {_SAMPLED_ROWS})"
    distinct = f"SELECT DISTINCT substr(v, 1, 41) AS v FROM {sample} WHERE typeof(v) = 'text'"
    values = database.peek(f"{distinct} LIMIT {_LISTED_VALUES + 1}")
    more = database.peek(f"SELECT 1 FROM {quoted(table)} LIMIT 1 OFFSET {_SAMPLED_ROWS}")
    # A sample of a date would be copied into filters.
    if dates := [found for value in values if (found := ISO_DATE.fullmatch(value))]:
        return f"'YYYY-MM-DD{dates[0][1] + 'HH:MM:SS' if dates[0][1] else ''}'"
    texts = list(map(_literal, values))
    listed = "|".join(sorted(texts))
    if len(texts) > _LISTED_VALUES or len(listed) > _LISTED_CHARS:
        return f"e.g. {texts[0]}"
    return f"e.g. {listed}" if more and texts else listed


def _literal(text: str) -> str:
    shown = "".join(c if c.isprintable() else " " for c in text[:40]).replace("'", "''")
    return f"'{shown}...'" if len(text) > 40 else f"'{shown}'"
