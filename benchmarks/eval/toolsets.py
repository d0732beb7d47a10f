"""What the tool sets share."""

import csv
from pathlib import Path

from planner_core import tool
from planner_core.tools import calculator, tables

DATA = Path(__file__).with_name("data")


def look_ups(*functions):
    return [*(tool(function, idempotent=True) for function in functions), calculator]


def over_tables(*names):
    """The tools of `planner ask --data`."""
    return [*tables(*(DATA / f"{name}.csv" for name in names)), calculator]


def rows(name):
    with (DATA / f"{name}.csv").open() as file:
        return [
            {key: int(cell) if cell.isdigit() else cell for key, cell in row.items()} for row in csv.DictReader(file)
        ]


def find(table, key, what):
    for known, value in table.items():
        if str(known).lower() == str(key).lower():
            return value
    raise LookupError(f"There is no {what} '{key}'.")


def outage():
    """A function that raises the first time that it is called."""
    faults = [ConnectionError("The service is busy. Try again.")]

    def strike():
        if faults:
            raise faults.pop()

    return strike
