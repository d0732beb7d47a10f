"""An interpreter for the part of Python that plans are written in. No program's code is ever given to Python.

Theory of operation, in reading order:

- `boundary` is all that the engine sees. JSON crosses it, always copied, with its sources and the marks of its types.
- `syntax` parses. `lowering` refuses what is outside the subset, and rewrites the rest into a few forms. `facts` says
  what a piece of code reads, writes and can reach. `check` finds a program's faults before anything runs.
- Inside, a value is a pair of data and sources (`values`). Data is Python's own, and so are the `containers`, which
  also have their items' sources. Only an `Execution` (`run`) looks into a value: it notes the sources of what was seen,
  charges the budget, and logs each change so that it can be rolled back. Python's own functions then do the work.
- `operators`, `text`, `methods`, `iterators`, `patterns`, `tabular`, `classes`, `modules` and `library` are tables of
  all that can be done to a value. What is not in one is refused: nothing is fetched from a Python object by a name
  that a program chose. The built-ins in `prelude` are themselves programs.
- `expressions` and `statements` turn the tree into coroutines, which make `calls` to functions, iterators and the
  `outside`, and run `batches`. `errors` has what `except` catches.
- `interpreter` holds a turn's variables, and runs one top-level statement at a time, wholly or not at all.

A program means what it means in CPython, or meets a refusal that it cannot catch. docs/programs.md lists the few
differences, which keep a resumed run the same as the first.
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
from planner_core.program.check import check, named_in
from planner_core.program.interpreter import Compiled, Interpreter, Ran, Statement, split

__all__ = ["CallFailed", "Host", "Item", "Outside", "ProgramError", "Sourced", "Struck", "Undecidable", "site_of"]
__all__ += ["Compiled", "Interpreter", "Ran", "Statement", "check", "named_in", "split"]
__all__ += ["Source", "Unknown", "join"]
