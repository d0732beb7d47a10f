"""Running jobs side by side: the steps of a plan, the items of a step, or the tool calls of one reply."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from planner_core.journal.halts import NotStarted, strongest


@dataclass(slots=True)
class Job:
    """`needs` are the positions of earlier jobs. One that runs `alone` is a barrier for all the others."""

    run: Callable[[], Awaitable[None]]
    alone: bool = False
    needs: Sequence[int] = ()
    has_records: bool = False


async def run_jobs(jobs: Sequence[Job]) -> list[BaseException | None]:
    """Run every job that can run to its end, and return what halted each, if anything.

    A halted job holds back those that need it. If it runs alone, it also holds back the later ones that do.
    """
    if len(jobs) == 1:
        return [await _attempt(jobs[0])]
    tasks: list[asyncio.Task[BaseException | None]] = []

    async def run(job: Job, after: Sequence[int], needs: Sequence[int]) -> BaseException | None:
        for index in after:
            await tasks[index]
        for index in needs:
            if await tasks[index] is not None:
                return NotStarted()
        return await _attempt(job)

    async with asyncio.TaskGroup() as group:
        last_alone: list[int] = []
        for index, job in enumerate(jobs):
            after = range(last_alone[0] if last_alone else 0, index) if job.alone else last_alone
            held_by = last_alone if job.alone and not job.has_records else []
            tasks.append(group.create_task(run(job, after, [*job.needs, *held_by])))
            if job.alone:
                last_alone = [index]
    return [task.result() for task in tasks]


async def run_all(jobs: Sequence[Job]) -> None:
    """Run the jobs, then raise the halt that stands for them all."""
    if len(jobs) == 1:
        await jobs[0].run()
    elif halt := strongest(await run_jobs(jobs)):
        raise halt


async def _attempt(job: Job) -> BaseException | None:
    try:
        await job.run()
    except (asyncio.CancelledError, KeyboardInterrupt):
        raise
    except BaseException as halt:
        return halt
    return None
