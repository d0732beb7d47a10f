"""Ready-made specialists. Each factory takes any option of `Agent`; `instructions` and `tools` add to the role's."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from planner_core.agents.agent import Agent
from planner_core.context.files import FilePath
from planner_core.context.nodes import ContextSettings
from planner_core.context.rag import RAGSettings
from planner_core.core.errors import ConfigError
from planner_core.core.tool import Tool
from planner_core.tools.arithmetic import calculator
from planner_core.tools.columns import Spelling
from planner_core.tools.database import Database
from planner_core.tools.loading import is_frame
from planner_core.tools.roles.analysis import Analysis
from planner_core.tools.roles.charts import Charts
from planner_core.tools.roles.code import Sources, check_code, check_nodes
from planner_core.tools.roles.output import save_report
from planner_core.tools.roles.workflow import Workflow

__all__ = ["analyst", "code_assistant", "developer", "guide", "process", "visualizer", "writer"]

_PURE = {"read_only": True, "trusted": True, "accepts_untrusted": True}  # a result of arguments and settings alone


def guide(docs: FilePath | RAGSettings, **options: Any) -> Agent:
    """`docs` is the folder of the platform's documentation."""
    return _role(
        "guide",
        "Answers questions about the platform from its documentation, with sources.",
        "Explain how to do things step by step.",
        [],
        {"rag_settings": docs if isinstance(docs, RAGSettings) else RAGSettings(docs), **options},
    )


def analyst(data: Any = None, *, folder: FilePath | None = None, trusted: bool = False, **options: Any) -> Agent:
    """Charts are saved in `folder`. `data`, `trusted` and the options for reading files are as for `tables`.

    Without `data`, the tables are the agent's nodes.
    """
    rows = Analysis(_database(data, options), trusted)
    return _role(
        "analyst",
        "Queries the data, and gives statistics, trends, segments, comparisons, correlations, anomalies, linear fits, "
        "tables and charts.",
        "Take every number from a tool, and say how many rows it rests on. A correlation does not show a cause.",
        [
            *rows.tools(),
            *_tools(rows.describe, rows.trend, rows.segments, rows.compare, read_only=True, trusted=trusted),
            *_tools(rows.correlate, rows.anomalies, rows.linear_fit, read_only=True, trusted=trusted),
            *_tools(Charts(rows, folder).chart, read_only=folder is None, trusted=trusted),
        ],
        options,
    )


def process(workflow: FilePath | Sequence[str] | Mapping[str, Sequence[str]], **options: Any) -> Agent:
    """`workflow` is a document with numbered steps, a list of steps, or a dict from each step to those it needs."""
    steps = Workflow(workflow)
    return _role(
        "process",
        "Walks the user through a workflow, and checks that its steps are done in the required order.",
        "Check what the user has done with check_steps, point out what is out of order, and explain the next step. "
        + "\n".join(["The steps:", *steps.titles.values()]),
        _tools(steps.explain_step, steps.check_steps, **_PURE),
        options,
    )


def developer(context_node_ids: Sequence[str], *, names: Sequence[str] = (), **options: Any) -> Agent:
    """`names` are those that the host gives every formula besides the nodes, such as `pd`."""
    check = partial(check_nodes, {names} if isinstance(names, str) else set(names))
    settings = ContextSettings(values=False, code=True, dependencies=True)
    return _role(
        "developer",
        "Explains nodes' code and dependencies, and proposes formulas or a better node structure.",
        "Formulas are Python, and use other nodes by their ids. Propose only code that check_nodes has passed.",
        _tools(check, read_only=True, accepts_untrusted=True),
        {"context_node_ids": context_node_ids, "context_settings": settings, **options},
    )


def visualizer(data: Any = None, *, folder: FilePath | None = None, trusted: bool = False, **options: Any) -> Agent:
    """The arguments are as for `analyst`."""
    rows = Analysis(_database(data, options), trusted)
    charts = Charts(rows, folder)
    return _role(
        "visualizer",
        "Makes charts, tables and dashboards with filters from the data.",
        "Use lines for time, bars for categories and points for relations. Name the files that you made.",
        [*rows.tools(), *_tools(charts.chart, charts.dashboard, read_only=folder is None, trusted=trusted)],
        options,
    )


def code_assistant(root: FilePath | None = None, **options: Any) -> Agent:
    """`root` is the folder whose Python files it may read. It changes no file and runs no code."""
    return _role(
        "code_assistant",
        "Writes, refactors and debugs Python from source, tracebacks and profiles, and returns a checked diff.",
        "Read the code before you change it. Have a tool check each change, and answer with the diff that it returns. "
        "You cannot run code, so never say that you tested it.",
        [*_tools(check_code, **_PURE), *_tools(*([] if root is None else Sources(root).tools()), read_only=True)],
        options,
    )


def writer(*, folder: FilePath | None = None, **options: Any) -> Agent:
    """With `folder`, it can save its report there."""
    saving = [] if folder is None else _tools(partial(save_report, folder), trusted=True)
    return _role(
        "writer",
        "Turns the results of other steps into a report.",
        "Write Markdown: the finding first, then the evidence. Use only the results that you are given, keep their "
        "numbers and sources exact, and say what is missing. Answer with the whole report.",
        [calculator, *saving],
        options,
    )


def _tools(*functions: Callable[..., Any], **options: Any) -> list[Tool]:
    return [Tool(function=function, idempotent=True, **options) for function in functions]


def _role(name: str, description: str, rules: str, tools: list[Tool], options: dict[str, Any]) -> Agent:
    instructions = "\n\n".join(filter(None, [rules, options.get("instructions")]))
    added = {"instructions": instructions, "tools": [tools, options.get("tools")]}
    return Agent(**{"name": name, "description": description, **options, **added})


def _database(data: Any, options: dict[str, Any]) -> Database | None:
    spelling = {name: options.pop(name) for name in vars(Spelling()) if name in options}
    if data is None and not options.get("context_node_ids"):
        raise ConfigError("This role needs data. Pass files or tables, or context_node_ids that name tables.")
    sources = data if isinstance(data, list | tuple) else [data]
    named = [{"data": source} if is_frame(source) else source for source in sources]
    return None if data is None else Database(*named, **spelling)
