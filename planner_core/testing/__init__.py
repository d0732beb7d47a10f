"""Test doubles and checks for users' own tests."""

from planner_core.testing.scripted import ScriptedModel
from planner_core.testing.store_contract import check_store

__all__ = ["ScriptedModel", "check_store"]
