"""Ready-made tools."""

from planner_core.tools.arithmetic import calculator
from planner_core.tools.sql import tables

__all__ = ["calculator", "tables"]
