"""Goal-oriented action planning: the cheapest plan by search, with no model."""

from planner_core.goap.planner import GOAPPlanner
from planner_core.goap.world import (
    GOAPAction,
    GOAPError,
    GOAPGoal,
    GOAPState,
    NoPlanError,
    ReplanLimitError,
    SearchLimitError,
)

__all__ = [
    "GOAPAction",
    "GOAPError",
    "GOAPGoal",
    "GOAPPlanner",
    "GOAPState",
    "NoPlanError",
    "ReplanLimitError",
    "SearchLimitError",
]
