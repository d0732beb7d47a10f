"""What a planner is told before the conversation: its instructions, its tools and the form of its reply."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from planner_core.core.messages import Message
from planner_core.core.prompts import fill
from planner_core.core.schemas import fields_notation, notation
from planner_core.core.tool import Tool
from planner_core.machine.config import Config
from planner_core.machine.workers import WorkerTool, tools_of
from planner_core.plan.catalogue import one_line
from planner_core.plan.reply_schemas import TEXT, answer_schema, decision_grammar, decision_schema
from planner_core.plan.signature_text import python_signature
from planner_core.runtime.model_call import Setup


def for_steps(config: Config, *, may_plan: bool) -> Setup:
    """A call that may only answer has the same prompt, so that a provider's cache serves both."""
    prompts, (tools, workers) = config.prompts, config.on_offer
    listing = ["Tools:", *_tools(config, tools, tool_line)] if tools else ["There are no tools."]
    if workers:
        lines = (f"- {name}: {worker.description}" for name, worker in workers.items())
        listing.append(fill(prompts.workers, workers="\n".join(lines)))
    answer = config.output.schema if config.output else TEXT
    system = _system(config, prompts.planner, listing, prompts.will_use_step)
    if not may_plan:
        return Setup(system, _examples(prompts.examples), (), answer_schema(answer), own=config.own)
    grammar = decision_grammar(answer, tools.values(), workers)
    return Setup(system, _examples(prompts.examples), (), decision_schema(answer), grammar, config.own)


def for_programs(config: Config) -> Setup:
    offered = {name: target for name, target in config.callables.items() if config.offers(target)}
    tools = {
        name: each for name, each in offered.items() if isinstance(each, Tool) and not isinstance(each, WorkerTool)
    }
    listing = _tools(config, tools, python_signature)
    for name in (name for name in offered if name not in tools):
        listing.append(f"def {name}(task: str, *sources)  # An agent. {' '.join(offered[name].description.split())}")
    if config.options.quarantine:
        listing.append(config.prompts.quarantine)
    system = _system(config, config.prompts.programmer, listing, config.prompts.will_use)
    return Setup(system, _examples(config.prompts.program_examples), own=config.own)


def _must_announce(config: Config) -> bool:
    """Whether it could read outside text, and then choose an effect."""
    if config.options.approval != "unplanned" or config.options.quarantine:
        return False
    tools = [tool for each in config.callables.values() if config.offers(each) for tool in tools_of(each)]
    return any(tool._gives_outside_text for tool in tools) and any(tool.has_effects for tool in tools)


def tool_line(name: str, tool: Tool) -> str:
    returns = f" -> {notation(tool.returns, tool.returns)}" if tool.returns else ""
    description = f": {tool.description}" if tool.description else ""
    return f"- {name}({fields_notation(tool.parameters, tool.parameters)}){returns}{description}"


def _tools(config: Config, tools: Mapping[str, Tool], in_full: Callable[[str, Tool], str]) -> list[str]:
    lines = [in_full(name, tool) for name, tool in tools.items() if tool.name not in config.only_named]
    if brief := [one_line(tool, name) for name, tool in tools.items() if tool.name in config.only_named]:
        lines.append(fill(config.prompts.catalogue, tools="\n".join(brief)))
    return lines


def _system(config: Config, template: str, listing: list[str], how_to_announce: str) -> str:
    if _must_announce(config):
        listing = [*listing, how_to_announce]
    if config.output:
        listing = [*listing, fill(config.prompts.output, schema=config.output.notation)]
    return config.dated_system(
        fill(template if "{tools}" in template else template + "\n{tools}", tools="\n".join(listing))
    )


def _examples(pairs: Sequence[tuple[str, str]]) -> list[Message]:
    return [message for asked, said in pairs for message in (Message("user", asked), Message("assistant", said))]
