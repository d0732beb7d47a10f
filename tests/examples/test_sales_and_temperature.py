import email
import json
import socketserver
import threading
from itertools import takewhile

import numpy as np
import pandas as pd
import pytest

from examples import sales_and_temperature as example
from planner_core import RefusedError, Step, ToolCall
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays, call, plan
from tests.services import free_port


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.inbox.append(email.message_from_bytes(b"".join(takewhile(b".\r\n".__ne__, self.rfile))))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@pytest.fixture
def inbox(monkeypatch, tmp_path):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Smtp) as server:
        server.inbox, server.daemon_threads = [], True  # a failed test can leave its connection open
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SMTP_HOST", "127.0.0.1")
        monkeypatch.setenv("SMTP_PORT", str(server.server_address[1]))
        monkeypatch.chdir(tmp_path)
        yield server.inbox
        server.shutdown()


def reply(request):
    if request.role == "planner":
        mail = call("s2", "send_mail", to="team@example.com", subject="Sales", body="{{s1}}")
        return plan(Step(id="s1", agent="analyst", task="Relate sales to temperature"), mail)
    if request.role == "replanner":
        return "Finished."
    if request.messages[-1].role == "tool":
        return f"A degree adds {json.loads(request.messages[-1].content)['slope']:.2f} in sales."
    axes = {"source": "ice_cream", "x": "temperature", "y": "sales"}
    chart = {**axes, "kind": "point", "title": "Sales", "fit": True}
    return [ToolCall("chart", {"chart": chart}), ToolCall("linear_fit", axes)]


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["y", ""])
async def test_the_computed_summary_is_mailed_only_once_approved(inbox, monkeypatch, tmp_path, answer):
    data = pd.read_csv(example.DATA)
    summary = f"A degree adds {np.polyfit(data.temperature, data.sales, 1)[0]:.2f} in sales."

    def decide(question):
        assert summary in question and inbox == []
        return answer

    monkeypatch.setattr("builtins.input", decide)
    agent = example.build(ScriptedModel(reply))
    result = await example.main(agent, "team@example.com")
    await assert_replays(agent, result, "me")
    assert [(mail["To"], mail.get_payload().strip()) for mail in inbox] == [("team@example.com", summary)] * bool(
        answer
    )
    assert (result.ok, len(list(tmp_path.glob("charts/*.png")))) == (bool(answer), 1)


def test_with_no_server_the_mail_is_known_not_to_have_gone(monkeypatch):
    monkeypatch.setenv("SMTP_HOST", "127.0.0.1")
    monkeypatch.setenv("SMTP_PORT", str(free_port()))
    with pytest.raises(RefusedError):
        example.send_mail.function("team@example.com", "Sales", "Up.")
