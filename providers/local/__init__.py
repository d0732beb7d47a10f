"""The embedded model: llama.cpp in this process, with no key and no server to set up."""

from planner_core.providers.local.model import LocalModel

__all__ = ["LocalModel"]
