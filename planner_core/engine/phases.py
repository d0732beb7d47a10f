"""The phases. Each does its work and names the edge to follow."""

from __future__ import annotations

from planner_core.engine.deciding import decide
from planner_core.engine.run import Run
from planner_core.engine.scheduler import Scheduler, ready
from planner_core.engine.summary import condense
from planner_core.errors import ConfigError
from planner_core.journal.approvals import decision_on
from planner_core.messages import Message
from planner_core.plan.graph import Plan
from planner_core.prompts import fill
from planner_core.values import dumps, shorten


async def summarize(run: Run) -> None:
    await condense(run.next_place(), run.assignment, run.crew.models["executor"], run.crew.prompts)


async def plan(run: Run) -> str:
    given = run.plan if run.progress.revision == 0 else None
    if given is None:
        return await decide(run, "planner")
    run.conversation.messages.append(Message("assistant", dumps(given.to_value())))
    return await run.propose(given)


async def approve(run: Run) -> str:
    assert run.plan is not None
    place, prompts = run.next_place(), run.crew.prompts
    decision = await decision_on(
        place,
        "plan",
        {"plan": run.plan.to_value()},
        check_edit=lambda edited: {"plan": run.checked(edited).to_value()},
        chat=run.options["approval"] == "chat",
    )
    if decision["approved"]:
        if "plan" in decision:
            run.replace_plan(Plan(**decision["plan"]), place)
            run.tell(fill(prompts.edited, plan=run.plan))
        run.fixed = run.cleared = True
        return "execute"
    if decision["feedback"]:
        run.tell(fill(prompts.feedback, feedback=decision["feedback"]))
        return "plan"
    run.assignment.rejected = True
    return "done"


async def execute(run: Run) -> None:
    if run.remaining and not run.cleared:
        raise ConfigError("This strategy reaches 'execute' with a plan that is not approved. Go through 'approve'.")
    if run.options["on_error"] == "replan" and run.progress.revision > run.progress.executed_revision:
        run.assignment.ok = True  # a new plan answers for the failures so far
    tasks = ready(run) if run.options["replan"] == "every_step" else run.progress.todo
    await Scheduler(run).execute(tasks)
    if run.options["on_error"] == "skip" and not run.assignment.ok:
        run.assignment.ok = run.progress.repaired()
    run.last_steps = [task.result for task in tasks if task.result.status != "waiting"]


async def replan(run: Run) -> str:
    options, prompts = run.options, run.crew.prompts
    results, request = run.progress.report(), shorten(run.request, 500)
    if options["replan"] == "never" or (options["on_error"] == "stop" and not run.assignment.ok):
        run.tell(fill(prompts.answer, results=results, request=request))
        return await decide(run, "replanner", may_plan=False)
    may_go_on = options["replan"] == "every_step" and bool(run.remaining)
    run.tell(fill(prompts.replanner, results=results, request=request) + (f"\n{prompts.go_on}" if may_go_on else ""))
    return await decide(run, "replanner", may_go_on=may_go_on)
