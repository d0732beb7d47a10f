"""`Result` and `Plan` as a real kernel draws them."""

from html.parser import HTMLParser

from jupyter_client.manager import start_new_kernel

MARKUP = '<img src=x onerror="alert(1)">'
CELL = f"""
from planner_core import Plan, PlanAndExecuteAgent, Step
from planner_core.testing import ScriptedModel

def echo(text: str) -> str:
    return text

steps = Plan(steps=[Step(id="s1", task={MARKUP!r}, tool="echo", args={{"text": {MARKUP!r}}})])
result = await PlanAndExecuteAgent(model=ScriptedModel([steps, {MARKUP!r}]), tools=[echo]).run("Go")
display(result, steps, Plan.from_code({f"answer({MARKUP!r})"!r}))
"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_they_draw_themselves_with_users_text_as_text():
    manager, client = start_new_kernel()
    messages = []
    try:
        reply = client.execute_interactive(CELL, output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    pages = [Page(each["content"]["data"]["text/html"]) for each in messages if each["msg_type"] == "display_data"]
    assert ["table" in page.tags for page in pages] == [True, True, False]
    assert all(MARKUP in page.text and "img" not in page.tags for page in pages)
    assert "done; 2 model calls" in pages[0].text
