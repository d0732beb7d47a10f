"""Charts and dashboards: from a description and its rows to Vega-Lite, which is rendered offline.

A model never writes Vega-Lite itself. So a spec holds no URL and no expression but ours, and is known to fit its data.
"""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from planner_core.context.files import FilePath
from planner_core.core.errors import require
from planner_core.core.signatures import ToolContext
from planner_core.core.values import Data, Json, Object, dumps, to_value
from planner_core.tools.roles.analysis import Analysis, numbers
from planner_core.tools.roles.output import save

MAX_CHART_ROWS = 5_000
MAX_CHOICES = 100
MAX_TABLE_ROWS = 50
MAX_COLORS = 20

_NUMBER_FORMAT = re.compile(r"[-+( ]?\$?,?(\.\d{1,2})?~?[defgrs%]?")
_DATE_FORMAT = re.compile(r"(?:[^%]*%[aAbBdHIjmMpSUVWyY])+[^%]*")
_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].*)?)?")
_PAGE = """\
<!doctype html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:;
  script-src 'unsafe-inline' 'unsafe-eval'">
<title>Chart</title>
<body style="font: 14px sans-serif"><div id="filters"></div><div id="chart"></div>
<script>{library}</script>
<script>vegaEmbed("#chart", {spec}, {{actions: false, renderer: "svg", bind: "#filters"}})</script>
"""


class Chart(Data):
    source: str = Field(description="a table's name, or a SELECT")
    kind: Literal["bar", "line", "area", "point", "pie", "table"]
    title: str
    x: str | None = Field(None, description="a column; for a pie, that of the slices")
    y: str | None = Field(None, description="a column of numbers")
    color: str | None = Field(None, description="a column that splits the data into series")
    aggregate: Literal["sum", "mean", "median", "min", "max", "count"] | None = Field(None, description="of y, by x")
    formats: dict[str, str] = Field({}, description="d3 formats by column, such as $,.2f or .0% or %b %Y")
    fit: bool = Field(False, description="add a linear fit to points")
    zoom: bool = False

    def columns(self) -> list[str]:
        return [*filter(None, [self.x, self.y, self.color]), *self.formats]


class Charts:
    def __init__(self, data: Analysis, folder: FilePath | None) -> None:
        self._data, self._folder = data, folder

    def chart(self, chart: Chart, context: ToolContext[Any], filters: Sequence[str] = ()) -> Object:
        """Make a chart or table. Each column in `filters` gets a drop-down list."""
        (view,), params = self._views([chart], filters, context)
        return self._deliver(chart.title, {**view, "params": params})

    def dashboard(
        self,
        title: str,
        charts: Annotated[list[Chart], Field(min_length=1, max_length=12)],
        context: ToolContext[Any],
        filters: Sequence[str] = (),
        columns: Annotated[int, Field(ge=1)] = 2,
    ) -> Object:
        """Lay out charts and tables in a grid. A column in `filters` filters every chart whose source has it."""
        views, params = self._views(charts, filters, context)
        heading = {"text": title, "fontSize": 20, "anchor": "start", "offset": 16}
        layout = {"columns": columns, "spacing": 30, "resolve": {"scale": {"color": "independent"}}}
        return self._deliver(title, {"title": heading, "params": params, **layout, "concat": views})

    def _views(
        self, charts: list[Chart], filters: Sequence[str], context: ToolContext[Any]
    ) -> tuple[list[Object], list[Object]]:
        panels = [
            Panel(chart, self._data.rows(chart.source, context, *chart.columns(), most=MAX_CHART_ROWS), number)
            for number, chart in enumerate(charts)
        ]
        controls = {f"filter_{number}": column for number, column in enumerate(dict.fromkeys(filters))}
        return [panel.spec(controls) for panel in panels], [_control(*control, panels) for control in controls.items()]

    def _deliver(self, title: str, spec: Object) -> Object:
        spec = to_value({"$schema": "https://vega.github.io/schema/vega-lite/v6.json", **spec})
        if self._folder is None:
            return {"spec": spec}
        convert = require("vl_convert", "charts")
        # The spec is inside a script, which a "<" in the data must not end.
        page = _PAGE.format(library=convert.javascript_bundle(), spec=json.dumps(spec).replace("<", "\\u003c"))
        picture = convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])
        return save(self._folder, title, spec, {"png": picture, "html": page.encode(), "json": dumps(spec).encode()})


class Panel:
    """One chart with its rows. `number` keeps the names of its selections apart from those of other panels."""

    def __init__(self, chart: Chart, rows: list[Object], number: int) -> None:
        self.chart, self.rows, self._number = chart, rows, number
        self._types = {name: _type([row[name] for row in rows]) for name in rows[0]}
        # Vega reads dots, brackets and quotes in a field's name as syntax.
        self._fields = {name: re.sub(r"\W", "_", f"c{n}_{name}", flags=re.ASCII) for n, name in enumerate(rows[0])}
        for name, form in chart.formats.items():
            pattern = {"quantitative": _NUMBER_FORMAT, "temporal": _DATE_FORMAT}.get(self._types[name])
            if not (pattern and pattern.fullmatch(form)):
                raise ValueError(f"{form!r} is not a format for the {self._types[name]} column '{name}'.")

    def spec(self, filters: dict[str, str]) -> Object:
        """`filters` gives the column of each drop-down list, by the name of its parameter."""
        is_table = self.chart.kind == "table"
        used = list(self._fields) if is_table else self.chart.columns()
        filters = {name: column for name, column in filters.items() if column in self._fields}
        values = [
            {self._fields[name]: self._cell(row, name) for name in used}
            | {f"by_{n}": row[c] for n, c in filters.items()}
            for row in self.rows
        ]
        if not is_table and self.chart.x and self._types[self.chart.x] == "temporal":
            for value, row in zip(values, self.rows, strict=True):
                value["time"] = row[self.chart.x] and _moment(row[self.chart.x]).timestamp() * 1000
            values.sort(key=lambda value: value["time"] or 0)
        body = self._table() if is_table else self._plot()
        tests = [{"filter": f"{name} === null || datum.by_{name} === {name}"} for name in filters]
        transform = [*tests, *body.get("transform", ())]
        return {"title": self.chart.title, **body, "transform": transform, "data": {"values": values}}

    def _cell(self, row: Object, name: str) -> Json:
        """Dates are formatted here, so that they show the same day in every viewer's time zone."""
        value, form = row[name], self.chart.formats.get(name)
        return _moment(value).strftime(form) if value and form and self._types[name] == "temporal" else value

    def _plot(self) -> Object:
        chart = self.chart
        if chart.x is None or (chart.y is None and chart.aggregate != "count"):
            raise ValueError(f"A {chart.kind} chart needs x, and y or the aggregate 'count'.")
        y = self._measure(chart.x, None if chart.kind == "pie" else "axis")
        series = chart.x if chart.kind == "pie" else chart.color
        is_continuous = self._types[chart.x] != "nominal" and chart.kind not in ("bar", "pie")
        can_fit = is_continuous and chart.kind == "point" and not chart.aggregate
        if (chart.zoom and not is_continuous) or (chart.fit and not can_fit):
            raise ValueError("zoom needs lines, areas or points over numbers or dates; fit, points with no aggregate.")
        y["scale"] = {"zero": False, "padding": 8} if chart.kind == "point" else {"zero": True}
        encoding: Object = {"theta": y} if chart.kind == "pie" else {"x": self._axis(chart.x, is_continuous), "y": y}
        encoding["tooltip"] = [*map(self._field, dict.fromkeys([chart.x, series or chart.x])), self._measure(chart.x)]
        params = [{"name": f"zoom_{self._number}", "select": "interval", "bind": "scales"}] if chart.zoom else []
        if series:
            names = list(dict.fromkeys(self._cell(row, series) for row in self.rows))
            if len(names) > MAX_COLORS:
                raise ValueError(f"Column '{series}' has more than {MAX_COLORS} values to color. Group or filter it.")
            color = self._field(series, "legend")
            # With a fixed domain, a series keeps its color when others are filtered out.
            scale = {"domain": names, "scheme": "tableau10" if len(names) <= 10 else "tableau20"}
            encoding["color"] = color | {"type": "nominal", "scale": scale}
            if chart.kind == "bar" and series != chart.x:
                encoding["xOffset"] = {"field": color["field"]}
        mark = {"pie": "arc", "point": "circle"}.get(chart.kind, chart.kind)
        layers = [{"mark": {"type": mark, "clip": chart.zoom}, "encoding": encoding, "params": params}]
        if chart.fit:
            line = {"type": "line", "color": "#444", "strokeDash": [5, 4], "clip": True}
            fit = {"regression": y["field"], "on": encoding["x"]["field"]}
            layers.append({"transform": [fit], "mark": line, "encoding": {"x": encoding["x"], "y": y}})
        return {"width": 420, "height": 260, "layer": layers}

    def _measure(self, x: str, guide: str | None = None) -> Object:
        chart = self.chart
        if chart.y is None or chart.aggregate == "count":
            return {"aggregate": "count", "type": "quantitative", "title": "count"}
        if min(numbers(self.rows, chart.y)) < 0 and chart.kind == "pie":
            raise ValueError(f"Column '{chart.y}' has negative values, which a pie cannot show. Use bars.")
        field = self._field(chart.y, guide)
        if chart.aggregate:
            return field | {"aggregate": chart.aggregate, "title": f"{chart.aggregate} of {chart.y}"}
        xs = [self._cell(row, x) if chart.kind in ("bar", "pie") else row[x] for row in self.rows]
        colors = [row[chart.color] if chart.color and chart.kind != "pie" else None for row in self.rows]
        if chart.kind != "point" and len(set(zip(xs, colors, strict=True))) < len(xs):
            raise ValueError(f"Several rows have the same '{x}'. Give an aggregate, such as 'sum'.")
        return field

    def _axis(self, name: str, is_continuous: bool) -> Object:
        axis = self._field(name, "axis")
        if not is_continuous:
            axis["axis"] |= {"labelAngle": -30, "labelOverlap": True}
            return axis | {"type": "ordinal", "sort": None if axis["type"] == "nominal" else "ascending"}
        if self._types[name] == "temporal":
            labels = {"format": self.chart.formats[name]} if name in self.chart.formats else {}
            return axis | {"field": "time", "type": "temporal", "scale": {"type": "utc"}, "axis": labels}
        if all(isinstance(row[name], int | None) for row in self.rows):  # such as years: no 2,024.5
            axis["axis"] = {"format": "d", "tickMinStep": 1} | axis["axis"]
        return axis | {"scale": {"zero": False}}

    def _table(self) -> Object:
        if len(self.rows) > MAX_TABLE_ROWS:
            raise ValueError(f"A table shows up to {MAX_TABLE_ROWS} rows. Aggregate them, or add a LIMIT.")
        columns = []
        for name, field in self._fields.items():
            side, edge = ("right", "width") if self._types[name] == "quantitative" else ("left", 0)
            text = {"condition": {"test": f"isValid(datum['{field}'])", **self._field(name)}, "value": ""}
            title = {"text": name, "fontSize": 11, "anchor": "end" if edge else "start", "frame": "group"}
            mark = {"type": "text", "align": side, "x": edge, "limit": 200}
            encoding = {"y": {"field": "row", "type": "ordinal", "axis": None}, "text": text}
            columns.append({"title": title, "width": 90, "view": {"stroke": None}, "mark": mark, "encoding": encoding})
        return {"transform": [{"window": [{"op": "row_number", "as": "row"}]}], "hconcat": columns}

    def _field(self, name: str, guide: str | None = None) -> Object:
        """A number's format belongs to its `guide`, the axis or legend, if it has one."""
        is_number = self._types[name] == "quantitative"
        field = {"field": self._fields[name], "type": "quantitative" if is_number else "nominal", "title": name}
        form: Object = {"format": self.chart.formats[name]} if is_number and name in self.chart.formats else {}
        return field | ({guide: form} if guide else form)


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(f"{text}-01" if len(text) == 7 else text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _type(cells: list[Json]) -> str:
    present = [cell for cell in cells if cell is not None]
    if all(isinstance(cell, int | float) for cell in present):
        return "quantitative"
    try:
        return "temporal" if all(_DATE.fullmatch(str(cell)) and _moment(cell) for cell in present) else "nominal"
    except ValueError:
        return "nominal"


def _control(name: str, column: str, panels: list[Panel]) -> Object:
    values = {row.get(column) for panel in panels for row in panel.rows} - {None}
    if not 0 < len(values) <= MAX_CHOICES:
        raise ValueError(f"The filter '{column}' must be a column of a chart's source, with 1 to {MAX_CHOICES} values.")
    options = sorted(values, key=lambda value: (isinstance(value, str), value))
    choices = {"options": [None, *options], "labels": ["All", *map(str, options)]}
    return {"name": name, "value": None, "bind": {"input": "select", "name": f"{column} ", **choices}}
