"""Which agents a host application offers its user."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from planner_core.agents.base import BaseAgent
from planner_core.agents.planner import distinct_agents

A = TypeVar("A", bound=BaseAgent)


def catalog(agents: Iterable[A], section: str | None = None) -> list[A]:
    """The agents that are visible and can run in this section, in the order given."""
    agents = list(agents)
    distinct_agents(agents)
    return [agent for agent in agents if agent.visible and agent._available(section)]
