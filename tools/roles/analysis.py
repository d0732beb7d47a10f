"""A role's rows, from the data that it was given or else the nodes that it may read, and their statistics.

Rows with a missing value are left out, and each result counts the rows that it used.
"""

import bisect
import math
import re
import statistics
from datetime import date
from typing import Annotated, Any, Literal, TypeAlias

from planner_core.core.signatures import ToolContext
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object
from planner_core.tools.database import Database
from planner_core.tools.loading import is_frame
from planner_core.tools.sql import Query, sql_tools
from planner_core.tools.watch import quoted

MAX_ROWS = 1_000_000
_MOST_ANOMALIES = 50
# They scale the median and the mean absolute deviation to a normal distribution's standard deviation.
_MEDIAN_TO_STDEV, _MEAN_TO_STDEV = 1.4826, 1.2533
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)?(?:\.0)?")

Source: TypeAlias = Annotated[str, "a table's name, or a SELECT"]


class Analysis:
    def __init__(self, database: Database | None, trusted: bool) -> None:
        self._database, self._trusted = database, trusted

    def tools(self) -> list[Tool]:
        def sql(query: Query, context: ToolContext[Any]) -> list[Object]:
            """Run one SQLite SELECT. Each node that holds rows is a table."""
            return self._open(query, context).query(query, warnings=context.warnings)

        if self._database:
            return sql_tools(self._database, trusted=self._trusted)
        return [Tool(function=sql, read_only=True, trusted=self._trusted)]

    def rows(self, source: str, context: ToolContext[Any], *columns: str, most: int = MAX_ROWS) -> list[Object]:
        """The rows of a table or query. There is at least one, and they have the given columns."""
        query = source if re.match(r"\s*(SELECT|WITH)\s", source, re.IGNORECASE) else f"SELECT * FROM {quoted(source)}"
        rows = self._open(source, context).query(query, max_rows=most, warnings=context.warnings)
        if not rows:
            raise ValueError("The source has no rows.")
        if missing := [name for name in columns if name not in rows[0]]:
            raise ValueError(f"There is no column '{missing[0]}'. The columns are: {', '.join(rows[0])}.")
        return rows

    def _open(self, query: str, context: ToolContext[Any]) -> Database:
        if self._database:
            return self._database
        # A node may be costly to compute, so only those that the query names are read.
        named = (name for name in context.nodes if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", query, re.IGNORECASE))
        values = {name: context.nodes[name].read() for name in named}
        if tables := {name: value for name, value in values.items() if _is_table(value)}:
            return Database(tables)
        raise ValueError(f"That names no node that holds rows. The nodes are: {', '.join(context.nodes)}.")

    def describe(self, source: Source, column: str, context: ToolContext[Any]) -> Object:
        """Count, sum, mean, standard deviation, range and quartiles of a column."""
        rows = self.rows(source, context, column)
        values = numbers(rows, column)
        q1, median, q3 = statistics.quantiles(values, method="inclusive") if len(values) > 1 else values * 3
        spread = {"min": min(values), "q1": q1, "median": median, "q3": q3, "max": max(values)}
        return _tidy(**_summary(values), missing=len(rows) - len(values), **spread)

    def trend(
        self,
        source: Source,
        time: str,
        value: str,
        context: ToolContext[Any],
        period: Literal["day", "month", "year"] | None = None,
        aggregate: Literal["sum", "mean"] = "sum",
    ) -> Object:
        """How a value changes over time. The time column holds dates, by month unless a period is given, or numbers."""
        moments = self._groups(source, context, time, value)
        moments.pop(None, None)
        compact = [found for moment in moments if (found := _COMPACT_DATE.fullmatch(str(moment)))]
        dates = ["-".join(found.groups("01")) for found in compact] if len(compact) == len(moments) else list(moments)
        groups: dict[tuple[float, Json], list[float]] = {}
        for moment, values in zip(dates, moments.values(), strict=True):
            groups.setdefault(_period(moment, period), []).extend(values)
        if len(groups) < 2:
            raise ValueError("A trend needs at least two periods. Choose a shorter period.")
        keys = sorted(groups)
        series = [_summary(groups[key])[aggregate] for key in keys]
        return _tidy(
            slope_per_period=statistics.linear_regression([position for position, _ in keys], series).slope,
            change=series[-1] - series[0],
            change_percent=_percent(series[-1] - series[0], abs(series[0])),
            series=[_tidy(period=k[1], value=v, count=len(groups[k])) for k, v in zip(keys, series, strict=True)],
        )

    def segments(self, source: Source, by: str, value: str, context: ToolContext[Any]) -> list[Object]:
        """A value's sum, mean and share for each group, the largest first. Rows with no group are the group null."""
        groups = {name: _summary(values) for name, values in self._groups(source, context, by, value).items()}
        total = math.fsum(group["sum"] for group in groups.values())
        rows = [_tidy(group=name, **g, share_percent=_percent(g["sum"], total)) for name, g in groups.items()]
        return sorted(rows, key=lambda row: -row["sum"])

    def compare(
        self, source: Source, by: str, value: str, first: str | float, second: str | float, context: ToolContext[Any]
    ) -> Object:
        """How far the mean of the first group is above that of the second, with Welch's t."""
        # A model may write the group 1.0 as 1 or as "1".
        groups = {str(name).removesuffix(".0"): each for name, each in self._groups(source, context, by, value).items()}
        try:
            one, other = (_summary(groups[str(name).removesuffix(".0")]) for name in (first, second))
        except KeyError as error:
            raise ValueError(f"There is no group {error}. The groups are: {', '.join(groups):.500}.") from None
        difference = one["mean"] - other["mean"]
        errors = [group["stdev"] / math.sqrt(group["count"]) for group in (one, other) if group["count"] > 1]
        return _tidy(
            first=_tidy(**one),
            second=_tidy(**other),
            difference=difference,
            difference_percent=_percent(difference, abs(other["mean"])),
            welch_t=difference / math.hypot(*errors) if len(errors) == 2 and any(errors) else None,
        )

    def correlate(self, source: Source, x: str, y: str, context: ToolContext[Any]) -> Object:
        """Pearson's and Spearman's correlation of two columns."""
        xs, ys = self._pairs(source, context, x, y)
        pearson, spearman = statistics.correlation(xs, ys), statistics.correlation(_ranks(xs), _ranks(ys))
        return _tidy(count=len(xs), pearson=pearson, spearman=spearman)

    def anomalies(self, source: Source, column: str, context: ToolContext[Any], threshold: float = 3.5) -> Object:
        """The rows whose value is far from the median, by robust z-score, the furthest first."""
        rows = [row for row in self.rows(source, context, column) if row[column] is not None]
        values = numbers(rows, column)
        median = statistics.median(values)
        distances = [abs(value - median) for value in values]
        scale = statistics.median(distances) * _MEDIAN_TO_STDEV or statistics.fmean(distances) * _MEAN_TO_STDEV
        far = [row for row in rows if abs(row[column] - median) > abs(threshold) * scale]
        far.sort(key=lambda row: -abs(row[column] - median))
        furthest = [_tidy(score=(row[column] - median) / scale, row=row) for row in far[:_MOST_ANOMALIES]]
        return _tidy(count=len(rows), median=median, found=len(far), furthest=furthest)

    def linear_fit(self, source: Source, x: str, y: str, context: ToolContext[Any], at: float | None = None) -> Object:
        """The least-squares line y = slope * x + intercept, and its prediction where x is `at`."""
        xs, ys = self._pairs(source, context, x, y)
        slope, intercept = statistics.linear_regression(xs, ys)
        fit = _tidy(count=len(xs), slope=slope, intercept=intercept, r_squared=statistics.correlation(xs, ys) ** 2)
        if at is not None:
            fit |= _tidy(prediction=slope * at + intercept, extrapolated=not min(xs) <= at <= max(xs))
        return fit

    def _groups(self, source: str, context: ToolContext[Any], by: str, value: str) -> dict[Json, list[float]]:
        rows = [row for row in self.rows(source, context, by, value) if row[value] is not None]
        groups: dict[Json, list[float]] = {}
        for row, number in zip(rows, numbers(rows, value), strict=True):
            groups.setdefault(row[by], []).append(number)
        return groups

    def _pairs(self, source: str, context: ToolContext[Any], x: str, y: str) -> tuple[list[float], list[float]]:
        rows = [row for row in self.rows(source, context, x, y) if None not in (row[x], row[y])]
        return numbers(rows, x), numbers(rows, y)


def _is_table(value: Any) -> bool:
    """Text is never a table: `Database` would take it for the path of a file."""
    if isinstance(value, list | tuple):
        return bool(value) and not isinstance(value[0], str | int | float | list | None)
    return is_frame(value)


def numbers(rows: list[Object], column: str) -> list[float]:
    """A column's values, less the missing ones."""
    values = [row[column] for row in rows if row[column] is not None]
    for value in values:
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise ValueError(f"Column '{column}' holds {value!r:.40}, which is not a number. Filter or convert it.")
    if not values:
        raise ValueError(f"Column '{column}' has no values.")
    return values


def _summary(values: list[float]) -> Object:
    stdev = statistics.stdev(values) if len(values) > 1 else None
    return {"count": len(values), "sum": math.fsum(values), "mean": statistics.fmean(values), "stdev": stdev}


def _period(moment: Json, period: str | None) -> tuple[float, Json]:
    """A period's position on the time line, so that gaps count in a slope, and its label."""
    if isinstance(moment, int | float):
        if period is None or (period == "year" and moment in range(date.max.year + 1)):
            return moment, moment
        raise ValueError(f"{moment} is not a date, so it has no {period}. Leave out period, or convert it in a SELECT.")
    try:
        day = date.fromisoformat(f"{moment}-01-01"[:10])
    except ValueError:
        raise ValueError(f"{moment!r:.40} is not a date such as 2026-01-31. Convert it in a SELECT.") from None
    periods = {"day": (day.toordinal(), 10), "month": (day.year * 12 + day.month, 7), "year": (day.year, 4)}
    position, length = periods[period or "month"]
    return position, day.isoformat()[:length]


def _ranks(values: list[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    ordered = sorted(values)
    return [(bisect.bisect_left(ordered, value) + bisect.bisect_right(ordered, value)) / 2 for value in values]


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


def _tidy(**figures: Json) -> Object:
    """Without the noise in a float's last digits, which a model would repeat."""
    return {name: float(f"{f:.13g}") if isinstance(f, float) else f for name, f in figures.items()}
