"""The one door: every model call, tool call and question to a person passes through a `Scope`.

Theory of operation
-------------------
If the journal has the outcome for a key, the door returns that. If not, it does the work and records the outcome. So
the code above it is ordinary async code, and never saves or restores anything:

    resuming    is running the turn again from its start
    replaying   is the same, with live work forbidden
    previewing  is running what is left, with side effects listed and not made

A turn that has records is always run twice. The first pass is *offline*: it may only read. It finds out whether the
code still asks for the recorded calls, and which plans a failure had stopped, before anything can touch the world.
The second pass is *live*: it walks through the recorded work, and does what is left.

Work that cannot go on unwinds as a `Halt`. Nothing is kept in memory across a pause: the person's answer is one more
record, and the turn is then run again. `agents/runner.py` starts the passes, and `agents/turns.py` records the answers.

    door.py         a tool call (`passage.py`), from top to bottom. Read it first
    ledger.py       the five rules for a repeat. `already_done.py` asks them, `identity.py` and `earlier_turns.py`
    allowed.py      holds a call against the approved lists (`approvals.py`), which `previews.py` makes
    invoking.py     running a tool, and telling how it ended
    scope.py        `Scope`: the door, a key and a `Policy` (`policy.py`). It is all that the floors above see
    turn.py         `Turn`: the limits (`spending.py`), cancellation and events that all scopes share
    model_call.py   a request to a model, stored as what it adds to its conversation (`conversation.py`)
"""
