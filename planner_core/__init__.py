from planner_core.errors import *  # noqa
from planner_core.signatures import ToolContext
from planner_core.tooling import Tool, tool
