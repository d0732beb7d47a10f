"""What a replay must know of an agent, to do without its code. `audit/replaying.py` reads it."""

from __future__ import annotations

from planner_core.core.tool import Tool
from planner_core.core.values import Object
from planner_core.machine.workers import WorkerTool

# The attributes of a tool that steer a turn whose calls are all recorded.
TOOL_FACTS = (
    *("name", "parameters", "returns", "read_only", "idempotent", "sequential", "parallel"),
    *("trusted", "accepts_untrusted", "_is_external", "_quotes_untrusted"),
)


def tool_manifest(tool: Tool) -> Object:
    if isinstance(tool, WorkerTool):
        return {"name": tool.name, "is_agent": True}
    facts = {name.lstrip("_"): getattr(tool, name) for name in TOOL_FACTS}
    return facts | ({"in_programs": tool_manifest(tool._in_programs)} if tool._in_programs else {})
