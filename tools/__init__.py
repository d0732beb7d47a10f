"""Ready-made tools. Each is imported when it is first named, and its optional dependency when it is called."""

from typing import TYPE_CHECKING, Any

from planner_core.core.errors import require

if TYPE_CHECKING:
    from planner_core.tools.arithmetic import calculator
    from planner_core.tools.langchain import from_langchain
    from planner_core.tools.mcp_client import mcp_tools
    from planner_core.tools.mongo import mongo_query
    from planner_core.tools.search import web_search
    from planner_core.tools.sql import read_rows, tables

__all__ = ["calculator", "from_langchain", "mcp_tools", "mongo_query", "read_rows", "tables", "web_search"]

_MODULES = dict(zip(__all__, ("arithmetic", "langchain", "mcp_client", "mongo", "sql", "sql", "search"), strict=True))


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(require(f"{__name__}.{_MODULES[name]}", "tables" if name == "read_rows" else name), name)
