"""The machine: what to do next.

Theory of operation
-------------------
    summarize -> plan -> [approve] -> execute -> replan -> done
                             ^-----------^----------'

`table.py` holds these phases as a table, and a driver that makes no move outside it. Each phase is a function of a
`Run`, the state of one planner. A model writes the plan once. `execute` then starts each step when its inputs are
ready, with no model in between, and `replan` shows the model the results and takes its answer or its next plan.

This folder holds nothing durable. It reaches the outside only through a `Scope`, which returns recorded outcomes
where there are any. To resume, all of it runs again from the start, and so arrives at the same state. That asks two
things of the code here: it names each piece of work by its place (`scope.at(...)`), never by its order of arrival;
and it records any choice that could come out differently next time.

A worker is an agent that runs under a step's key, on the same journal. So it needs no second way to pause or resume.

    table.py        the table, and its driver. Read it first
    phases.py       the five phases
    run.py          `Run`: what a node can do. `progress.py` is what has become of its plans
    deciding.py     asking the planner, until its reply can be used
    scheduler.py    when a step starts, and what stops it (`branches.py` and `batches.py` run things side by side)
    formats.py      all that differs between JSON steps (`steps.py`) and a program (`program.py`)
    undo.py         reversing effects
    loop.py         the tool loop, for an `Agent` and for steps that a model runs
    workers.py      giving a task to another agent
"""
