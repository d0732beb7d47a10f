"""An accounts office whose review pages are mounted in FastAPI. Its state is in a folder, so processes can share it.

Run as a module, it serves the pages: `python -m tests.integrations.review.office FOLDER STORE PORT`.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI
from pydantic import Field

from planner_core import InDoubtError, Plan, PlanAndExecuteAgent, Require, ToolContext, tool
from planner_core.integrations import review

JOB = """\
for number in due():
    invoice = look_up(number)
    if not invoice["held"]:
        pay(number, invoice["payee"], invoice["amount"], invoice["currency"])
answer("All paid.")"""
PEOPLE = {"ann": "all", "bob": "all", "clerk": "all", "eve": ["sales"]}


def invoice(number, **fields):
    currency = "USD" if number % 3 == 0 else "EUR"
    return {"payee": f"Payee {number}", "amount": 100 + number % 500, "currency": currency, "held": False, **fields}


class Office:
    """A tool stops at a `point` for as long as the folder has a file "hold <point>", and says so in "at <point>"."""

    def __init__(self, folder, store=None, *, require=None, deps=None, **options):
        self.folder, self.store = Path(folder), store or f"sqlite:///{folder}/runs.db"
        self.invoices = json.loads(path.read_text()) if (path := self.folder / "invoices").exists() else {}
        self.require, self.lost, self.deps = require or Require(approvers=2, not_requester=True), set(), []
        options = {"policy": lambda calls, context: self.require, **options}
        self.agent = PlanAndExecuteAgent(
            name="office", tools=self.tools(), plan_format="code", store=self.store, **options
        )
        self.pages = review.App(self.agent, authenticate=self.authenticate, deps=deps)
        self.site = FastAPI()
        self.site.mount("/finance/review", self.pages)

    async def authenticate(self, request):
        name = request.cookies.get("who")
        return review.Reviewer(name, users=PEOPLE[name]) if name in PEOPLE else None

    def tools(self):
        @tool(read_only=True)
        async def due() -> list[str]:
            await self.stop_at("due")
            return list(self.invoices)

        @tool(read_only=True)
        async def look_up(number: str) -> dict:
            return self.invoices[number]

        async def pay(
            invoice: str, payee: str, amount: Annotated[float, Field(gt=0)], currency: str, context: ToolContext
        ) -> str:
            self.deps.append(context.deps)
            with (self.folder / "ledger").open("a") as ledger:
                print(json.dumps([invoice, amount]), file=ledger)
            await self.stop_at(invoice)
            if invoice in self.lost:
                self.lost.remove(invoice)
                raise InDoubtError("The bank did not answer.")
            return f"Receipt for {invoice}"

        async def mail(to: str, text: str) -> None: ...

        @tool(needs_approval=True)
        async def close_account(account_id: int) -> None: ...

        return [due, look_up, pay, mail, close_account]

    async def stop_at(self, point):
        while (self.folder / f"hold {point}").exists():
            (self.folder / f"at {point}").touch()
            await asyncio.sleep(0.02)

    def hold(self, point):
        (self.folder / f"hold {point}").touch()

    def release(self, point):
        (self.folder / f"hold {point}").unlink()

    async def reached(self, point):
        while not (self.folder / f"at {point}").exists():
            await asyncio.sleep(0.02)

    @property
    def paid(self):
        ledger = self.folder / "ledger"
        return [tuple(json.loads(line)) for line in ledger.read_text().splitlines()] if ledger.exists() else []

    async def ask(self, count=4, code=JOB, *, thread="t", user="clerk", request="Pay what is due", **changes):
        self.invoices = {f"i{n}": invoice(n, **changes.get(f"i{n}", {})) for n in range(1, count + 1)}
        (self.folder / "invoices").write_text(json.dumps(self.invoices))
        return await self.agent.run(request, user, thread_id=thread, plan=Plan.from_code(code))

    def thread(self):
        return self.agent.thread("t", user_id="clerk")


if __name__ == "__main__":
    uvicorn.run(Office(sys.argv[1], sys.argv[2], lease=2).site, port=int(sys.argv[3]), log_level="warning")
