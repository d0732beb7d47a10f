"""An analyst relates sales to temperature, and the summary is mailed once you have approved the mail.

    PLANNER_MODEL=anthropic:claude-sonnet-5-5 python examples/sales_and_temperature.py team@example.com

It mails through SMTP_HOST and SMTP_PORT, by default localhost:1025, where mail catchers listen. The data is made up.
"""

import asyncio
import os
import smtplib
import sys
from email.message import EmailMessage
from pathlib import Path

from planner_core import InDoubtError, PlanAndExecuteAgent, RefusedError, tool
from planner_core.tools import roles

DATA = Path(__file__).parent / "data" / "ice_cream.csv"


@tool(needs_approval=True)
def send_mail(to: str, subject: str, body: str) -> str:
    """Send a mail."""
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "reports@example.com", to, subject
    mail.set_content(body)
    try:
        server = smtplib.SMTP(os.getenv("SMTP_HOST", "localhost"), int(os.getenv("SMTP_PORT", "1025")), timeout=30)
    except OSError as error:
        raise RefusedError(f"No mail was sent, since the server cannot be reached: {error}") from error
    with server:
        try:
            server.send_message(mail)
        except smtplib.SMTPServerDisconnected as error:
            raise InDoubtError("The server hung up, and may have taken the mail.") from error
    return f"Sent to {to}."


def build(model=None):
    return PlanAndExecuteAgent(model=model, workers=[roles.analyst(DATA, folder="charts")], tools=[send_mail])


async def main(agent, to):
    request = f"Find out how sales depend on temperature, chart it, and mail a summary to {to}."
    result = await agent.run(request, "me", thread_id="sales")
    thread = agent.thread("sales", user_id="me")
    while result.status == "needs_approval":
        agreed = input(f"{result.response}\nSend it? [y/N] ").strip().lower() in ("y", "yes")
        result = await (thread.approve if agreed else thread.reject)(result.pending[0].digest, by="me")
    print(result.response)
    return result


if __name__ == "__main__":
    asyncio.run(main(build(), sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__)))
