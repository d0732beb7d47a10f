"""Three strategies: step tracking, a critic, and hierarchical decomposition.

PLANNER_MODEL=local python examples/strategies.py critic "Can the Lyon depot ship 30 valves?"
"""

import sys

from pydantic import BaseModel, Field

from planner_core import PlanAndExecuteAgent, Run, StepError, Strategy, tool

STOCK = {"lyon": {"valves": 12, "pumps": 4}, "porto": {"valves": 40, "pumps": 0}}


@tool(read_only=True)
def stock(depot: str) -> dict[str, int]:
    """What the depot in Lyon or Porto has in stock."""
    return STOCK[depot.lower()]


# Step tracking: a node that reports after each wave of steps, and calls the replanner only when it is needed.


@tool(idempotent=True)
def show(checklist: list[str]) -> None:
    print(*checklist, "", sep="\n")


async def track(run: Run) -> str:
    # Through a tool, because a node runs again on every resume and a recorded call does not.
    await run.call(show, checklist=[f"[{step.status}] {step.task or step.tool or step.id}" for step in run.steps])
    return "execute" if run.remaining and all(step.status == "done" for step in run.last_steps) else "replan"


def tracking(model=None):
    strategy = Strategy.default().insert("track", track, after="execute", before="replan", also=["execute"])
    return PlanAndExecuteAgent(model=model, tools=[stock], strategy=strategy, replan="every_step")


# A critic: a model judges each step, and the plan goes on only if all are sound.


class Verdict(BaseModel):
    reason: str
    sound: bool


async def criticize(run: Run) -> str:
    if any(step.status != "done" for step in run.last_steps):
        return "replan"
    questions = [
        f"The request: {run.request}\nA step: {step.task} {step.tool or ''} {step.args or ''}\nResult: {step.output}"
        for step in run.last_steps
    ]
    system = "You review one step of a plan. It is sound if it serves the request and its result is plausible."
    verdicts = await run.gather(*(run.ask(q, output_type=Verdict, system=system, role="critic") for q in questions))
    for step, verdict in zip(run.last_steps, verdicts, strict=True):
        if not verdict.sound:
            run.tell(f"A reviewer objects to step {step.id}: {verdict.reason}")
    return "execute" if run.remaining and all(verdict.sound for verdict in verdicts) else "replan"


def critic(model=None):
    strategy = Strategy.default().insert("critic", criticize, after="execute", before="replan", also=["execute"])
    return PlanAndExecuteAgent(model=model, tools=[stock], strategy=strategy, replan="every_step")


# Hierarchical decomposition: a graph of its own. Each level splits its goal, and the lowest plans tool calls.


class Subgoals(BaseModel):
    goals: list[str] = Field(min_length=1, max_length=5)


async def split(run: Run) -> None:
    prompt = f"Split this into the fewest self-contained goals, in the order to do them:\n{run.request}"
    run.state.update(goals=(await run.ask(prompt, output_type=Subgoals, role="planner")).goals, findings=[], ok=True)


async def solve(run: Run) -> str:
    goal, findings = run.state["goals"].pop(0), run.state["findings"]
    task = "\n".join([goal, "Known so far:", *findings]) if findings else goal
    try:
        findings.append(f"{goal}: {await run.delegate('Solver', task)}")
    except StepError as error:
        findings.append(f"{goal}: FAILED: {error}")
        run.state["ok"] = False
    return "more" if run.state["goals"] else "finished"


async def combine(run: Run) -> None:
    prompt = "\n".join([f"Answer this request: {run.request}", "From these findings:", *run.state["findings"]])
    run.answer(await run.ask(prompt), ok=run.state["ok"])


def hierarchy(model=None, levels=1):
    if levels == 0:
        return PlanAndExecuteAgent(name="Solver", model=model, tools=[stock])
    strategy = Strategy(
        {"split": split, "solve": solve, "combine": combine},
        {"split": "solve", "solve": {"more": "solve", "finished": "combine"}, "combine": "done"},
        workers=[hierarchy(model, levels - 1)],
    )
    return PlanAndExecuteAgent(name="Solver", model=model, strategy=strategy)


if __name__ == "__main__":
    builders = {"tracking": tracking, "critic": critic, "hierarchy": hierarchy}
    if len(sys.argv) != 3 or sys.argv[1] not in builders:
        sys.exit(f"Usage: strategies.py {'|'.join(builders)} REQUEST")
    print(builders[sys.argv[1]]().run_sync(sys.argv[2]).response)
