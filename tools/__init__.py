"""Ready-made tools. Each loads its optional dependency only when it is called."""

from planner_core.tools.arithmetic import calculator
from planner_core.tools.langchain import from_langchain
from planner_core.tools.mcp_client import mcp_tools
from planner_core.tools.mongo import mongo_query
from planner_core.tools.search import web_search
from planner_core.tools.sql import tables

__all__ = ["calculator", "from_langchain", "mcp_tools", "mongo_query", "tables", "web_search"]
