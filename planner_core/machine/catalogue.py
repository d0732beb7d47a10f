"""With `tools_in_full`, a planner sees most tools by name only, and has a tool with which to ask for the rest."""

from __future__ import annotations

from dataclasses import replace

from planner_core.core.tool import Tool
from planner_core.machine.config import Config
from planner_core.machine.setups import tool_line
from planner_core.plan.catalogue import likely_tools
from planner_core.plan.signature_text import python_signature


def as_catalogue(config: Config, request: str, count: int) -> Config:
    tools = config.on_offer[0]
    if len(tools) <= count:
        return config
    named = {name: each for name, each in config.callables.items() if isinstance(each, Tool) and each.name in tools}
    by_name, in_full = (named, python_signature) if config.options.plan_format == "code" else (tools, tool_line)

    async def describe_tools(names: list[str]) -> str:
        """The parameters and results of these tools."""
        return "\n".join(in_full(name, by_name[name]) if name in by_name else f"There is no {name}." for name in names)

    only_named = frozenset(tools.keys() - likely_tools(request, list(tools.values()), count))
    describer = Tool(function=describe_tools, read_only=True, trusted=True, accepts_untrusted=True)
    return replace(config, only_named=only_named).with_tool(describer)
