"""Programs that a model wrote with no knowledge of the subset make CPython's calls, and give its answer."""

import copy
from decimal import Decimal
from pathlib import Path

import pytest

from planner_core.program import check
from planner_core.program.describing import to_json
from tests.program.harness import Host

PROGRAMS = (Path(__file__).parent / "business.txt").read_text().split("\n# ---\n")
INVOICES = [
    {"id": "INV-1", "due": "2025-02-05", "amount": Decimal("2150.75"), "status": "open"},
    {"id": "INV-2", "due": "2025-03-05", "amount": Decimal("980.20"), "status": "open"},
]
TICKETS = [
    {"id": n, "customer_id": "C1", "subject": subject, "body": body, "priority": "high", "opened": f"2025-03-1{n}"}
    for n, (subject, body) in enumerate(
        [("Charged twice", "Please call 212-555-0145 or write to jan@example.com"), ("RE: charged twice", "Any news?")]
    )
]
PERSON = {"name": "Ana", "email": "ana@example.com", "salary": Decimal(43000), "leave_days": 7.5}
BANK = 'date,description,amount\n2025-03-03,"Rent, March",-3500.00\n2025-03-10,inv-2,980.20\n2025-03-11,INV-1 part,50\n'
HOURS = "employee_id,date,start,end\nE5,2025-03-11,06:00,14:00\nE5,2025-03-10,13:00,23:00\nE2,2025-03-11,08:45,18:00\n"
TOOLS = {
    "get_business_date": lambda: "2025-03-14",
    "get_bank_statement_csv": lambda: BANK,
    "get_timesheet_csv": lambda: HOURS,
    "list_invoices": lambda status=None, customer_id=None: INVOICES,
    "list_tickets": lambda status=None: TICKETS,
    "list_employees": lambda department: [PERSON, {"name": "Ben"}],
    "get_customer": lambda id: PERSON,
    "get_employee": lambda id: PERSON,
    "get_product": lambda sku: {"LMP-03": {"sku": sku}, "DSK-02": {"sku": sku}, "PPR-05": {"sku": sku}}[sku],
    "get_calendar": lambda id: [{"start": "2025-03-17T15:00"}],
    "send_email": lambda to, subject, body: [to, subject, body],
    "adjust_stock": lambda sku, warehouse, delta: delta + 1,
    "update_ticket": lambda id, status: [id, status],
    "book_meeting": lambda id, title, start, end: [title, start, end],
}


@pytest.mark.parametrize("text", PROGRAMS, ids=range(len(PROGRAMS)))
async def test_a_business_program(text):
    theirs, ours, answers = [], [], []

    def recording(calls):
        def wrapped(name):
            return lambda *given, **named: (
                calls.append((name, made := TOOLS[name](*given, **named))) or copy.deepcopy(made)
            )

        return {name: wrapped(name) for name in TOOLS}

    exec(text, {**recording(theirs), "answer": answers.append})
    host = Host(effects=list(TOOLS)[-4:], **TOOLS)
    host.tools = recording(ours)
    assert check(text, host.outside) == []
    assert ([(await host.run(text)).value], ours) == (to_json(answers), theirs)
