"""Adapters: one file for each wire format. Each SDK is imported when it is first used."""

from planner_core.providers.anthropic import AnthropicModel
from planner_core.providers.azure import AzureOpenAIModel
from planner_core.providers.openai_chat import OpenAIChatModel
from planner_core.providers.openai_responses import OpenAIResponsesModel

__all__ = ["AnthropicModel", "AzureOpenAIModel", "OpenAIChatModel", "OpenAIResponsesModel"]
