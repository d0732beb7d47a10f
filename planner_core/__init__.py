"""A plan-and-execute engine for LLM agents. docs/api.md lists everything that is public."""

from planner_core.agents.agent import Agent, AgentAsTool
from planner_core.agents.catalog import catalog
from planner_core.agents.planner import PlanAndExecuteAgent
from planner_core.agents.thread import Thread
from planner_core.context.nodes import ContextSettings, DataNode, NodeSource
from planner_core.context.rag import RAGSettings
from planner_core.core.attachments import Attachment
from planner_core.core.clock import Clock
from planner_core.core.errors import (
    ApprovalError,
    ConfigError,
    InDoubtError,
    PlannerError,
    ProviderError,
    RefusedError,
    ReplayError,
    StepError,
    StoreError,
    ThreadAccessError,
    ThreadBusyError,
)
from planner_core.core.limits import Limits
from planner_core.core.messages import Message, Reply, Request, ToolCall
from planner_core.core.model import Model
from planner_core.core.signatures import ToolContext
from planner_core.core.store import Store, ThreadInfo
from planner_core.core.tool import Tool, tool
from planner_core.core.usage import Price, Tokens, Usage
from planner_core.machine.run import Run
from planner_core.machine.table import Strategy
from planner_core.plan.graph import Plan, Step
from planner_core.preview import ItemResult, ListedCall, Require, Source
from planner_core.result import CallResult, Pending, Result, StepResult, StopReason
from planner_core.version import __version__

agent_tool = tool
AgentTool = Tool

__all__ = [
    "Agent",
    "AgentAsTool",
    "AgentTool",
    "ApprovalError",
    "Attachment",
    "CallResult",
    "Clock",
    "ConfigError",
    "ContextSettings",
    "DataNode",
    "InDoubtError",
    "ItemResult",
    "Limits",
    "ListedCall",
    "Message",
    "Model",
    "NodeSource",
    "Pending",
    "Plan",
    "PlanAndExecuteAgent",
    "PlannerError",
    "Price",
    "ProviderError",
    "RAGSettings",
    "RefusedError",
    "ReplayError",
    "Reply",
    "Request",
    "Require",
    "Result",
    "Run",
    "Source",
    "Step",
    "StepError",
    "StepResult",
    "StopReason",
    "Store",
    "StoreError",
    "Strategy",
    "Thread",
    "ThreadAccessError",
    "ThreadBusyError",
    "ThreadInfo",
    "Tokens",
    "Tool",
    "ToolCall",
    "ToolContext",
    "Usage",
    "__version__",
    "agent_tool",
    "catalog",
    "tool",
]
