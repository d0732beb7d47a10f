"""An interpreter for the part of Python that plans are written in. It does no I/O, and no Python runs.

Theory of operation, in reading order:

- `boundary` is all that the engine sees. Plain JSON crosses it, always copied, with the calls that it came from.
- `syntax` parses and refuses what is outside the subset. `facts` says what a piece of code reads, writes and can
  reach. `check` finds a program's faults before anything runs.
- Inside, a value is a pair of data and sources (`values`). A `Run` (`run`) is the only way to look into one: it
  notes the sources of what was seen, charges the budget, and logs each change so that a statement can be rolled back.
- `operators`, `text`, `methods`, `iterators` and `library` are tables of all that can be done to a value. What is
  not in a table does not exist: nothing is ever looked up on a Python object by a name that a program chose.
- `expressions`, `comprehensions` and `statements` are the `compiler`'s rules, from the tree to closures. One that
  cannot wait is a plain function. The others are coroutines, whose loops give the event loop a turn (also in `calls`).
- `interpreter` holds a turn's variables, and runs one top-level statement at a time, wholly or not at all.

A program means what it means in CPython, but for what replay needs: sets keep insertion order, `sum` adds left to
right, `is` compares numbers and texts by value, the clock stands still, and error texts are ours. A defaultdict prints
as a dict, and a built-in that needs all of a generator takes it before it starts its own work.
"""

from planner_core.core.sources import Source, Unknown, join
from planner_core.program.boundary import (
    CallFailed,
    Host,
    Item,
    Outside,
    ProgramError,
    Sourced,
    Struck,
    Undecidable,
    site_of,
)
from planner_core.program.calls import resolve
from planner_core.program.check import check, named_in
from planner_core.program.interpreter import Compiled, Interpreter, Ran, Statement, split

__all__ = ["CallFailed", "Host", "Item", "Outside", "ProgramError", "Sourced", "Struck", "Undecidable", "site_of"]
__all__ += ["Compiled", "Interpreter", "Ran", "Statement", "check", "named_in", "resolve", "split"]
__all__ += ["Source", "Unknown", "join"]
