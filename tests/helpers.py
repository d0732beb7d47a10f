"""Shorthand for tests."""

import pytest

from planner_core import Plan, Step
from planner_core.audit.exports import read_thread
from planner_core.audit.report import report_page
from planner_core.audit.story import examine


def call(step_id, tool, **args):
    return Step(id=step_id, tool=tool, args=args)


def plan(*steps):
    return Plan(steps=list(steps))


def prompt_of(request):
    return "\n".join([request.system, *(message.content for message in request.messages)])


def statuses(result):
    return {step.id: step.status for step in result.steps}


async def assert_replays(agent, result, user_id=None):
    """The turn, recomputed offline with its prompts compared, gives the same result; and it can be audited."""
    verification, stories = examine(await read_thread(agent.store, result.thread_id), None, None)
    assert verification.ok, verification.problem
    assert stories and report_page(result.thread_id, verification, stories)
    assert await agent.thread(result.thread_id, user_id=user_id).replay() == result


def some_quick(values, count):
    """Parameters of which only the first few are in the quick tier."""
    return [pytest.param(value, marks=[pytest.mark.slow] * (at >= count)) for at, value in enumerate(values)]
