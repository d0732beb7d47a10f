"""Test doubles and checks for users' own tests."""

from planner_core.testing.scripted import ScriptedModel

__all__ = ["ScriptedModel"]
