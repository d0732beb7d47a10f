"""A nightly job that sends one reminder for each overdue invoice, and is safe to run again after any failure.

PLANNER_MODEL=openai:gpt-6-sol python examples/nightly_reminders.py invoices.csv

The file has the columns id, email, due (as 2026-03-31) and paid (yes or no). Mail goes to outbox.jsonl.
"""

import asyncio
import csv
import json
import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from planner_core import Plan, PlanAndExecuteAgent, Step, ToolContext, tool


@dataclass
class Office:
    invoices: Path
    outbox: Path = Path("outbox.jsonl")

    def send(self, mail: dict[str, str]) -> None:
        """Raise RefusedError here if a mail is turned away. After any other error, a rerun asks a person."""
        with self.outbox.open("a") as file:
            print(json.dumps(mail), file=file)

    def reminded(self) -> set[str]:
        lines = self.outbox.read_text().splitlines() if self.outbox.exists() else []
        return {json.loads(line)["invoice"] for line in lines}


@tool(read_only=True)
def overdue(today: date, context: ToolContext[Office]) -> list[dict[str, str]]:
    """The unpaid invoices that are past their date and have had no reminder."""
    reminded = context.deps.reminded()
    with context.deps.invoices.open(newline="", encoding="utf-8-sig") as file:
        unpaid = [row for row in csv.DictReader(file) if row["paid"] == "no" and row["id"] not in reminded]
    return [row for row in unpaid if date.fromisoformat(row["due"]) < today]


def sent(context: ToolContext[Office], invoice: str, email: str) -> str | None:
    """Looks for a reminder that may have gone, as after a crash. If it is not there, a person is asked."""
    return "sent" if invoice in context.deps.reminded() else None


@tool(find=sent)
def remind(invoice: str, email: str, context: ToolContext[Office]) -> str:
    """Send a reminder."""
    context.deps.send({"invoice": invoice, "to": email, "text": f"Invoice {invoice} is overdue."})
    return "sent"


def build(model=None, store="sqlite:///reminders.db"):
    # With a given plan and no replanning, the model only writes the report: it cannot cause a mail.
    return PlanAndExecuteAgent(model=model, tools=[overdue, remind], store=store, replan="never")


async def run_job(agent, office, today):
    each = {"invoice": "{{item.id}}", "email": "{{item.email}}"}
    steps = [
        Step(id="late", tool="overdue", args={"today": today.isoformat()}),
        Step(id="mail", tool="remind", for_each="{{late}}", args=each),
    ]
    thread = agent.thread(f"reminders-{today}", user_id="billing", deps=office)
    if await thread.history():
        earlier = await thread.resume()  # tonight's result, after finishing any work that broke off
        if earlier.ok or earlier.pending:
            return earlier
    # A failed step stays failed, so trying again takes a new turn. `overdue` leaves out whoever has had a reminder.
    return await agent.run(
        "Send the reminders, and report in one sentence.",
        thread.user_id,
        thread_id=thread.thread_id,
        plan=Plan(steps=steps),
        deps=office,
    )


async def main(invoices):
    async with build() as agent:
        result = await run_job(agent, Office(Path(invoices)), date.today())
    print(result.response)
    return 0 if result.ok else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])) if len(sys.argv) == 2 else "Usage: nightly_reminders.py INVOICES.csv")
