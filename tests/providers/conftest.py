"""A mocked provider behind the real SDKs. Every request is held to the SDK's types and the API's rules."""

import json
import re
from collections import deque

import httpx
import pytest
import respx
from anthropic.types import MessageCreateParams
from openai.types.chat import CompletionCreateParams
from openai.types.responses import ResponseCreateParams

from planner_core import Agent, PlanAndExecuteAgent, Reply, ToolCall
from planner_core.testing import InstantClock
from tests.model_server import FORMATS, KEY, sse
from tests.providers.sdk_types import misfit

URL = "http://models.test"
WIRES = {
    "chat": ("openai-chat:m", "/v1/chat/completions", CompletionCreateParams),
    "responses": ("openai-responses:m", "/v1/responses", ResponseCreateParams),
    "azure": ("azure:m", "/openai/v1/responses", ResponseCreateParams),
    "anthropic": ("anthropic:m", "/v1/messages", MessageCreateParams),
}
JSON = {"content-type": "application/json"}
VENDOR_FIELDS = ("reasoning_content", "extra_content")  # of compatible servers, so unknown to the SDK


class Provider:
    """Answers from `script`: text, calls, a `Reply`, a response's dict, a list of events, or an HTTP response."""

    def __init__(self, kind, router, streamed):
        self.kind, self.streamed = kind, streamed
        self.model, self.path, self._parameters = WIRES[kind]
        self._read, self._write, self._stream = next(f for ending, f in FORMATS.items() if self.path.endswith(ending))
        self._script = deque()
        self.bodies, self.headers, self.requests, self.events, self.faults = [], [], [], [], []
        self.router = router
        router.post(URL + self.path).mock(side_effect=self._answer)

    def script(self, *replies):
        self._script.extend(replies)

    def response(self, reply):
        if isinstance(reply, str):
            reply = Reply(reply)
        elif isinstance(reply, ToolCall):
            reply = Reply(tool_calls=[reply])
        return self._write(reply, "m") if isinstance(reply, Reply) else reply

    def stream_of(self, reply):
        return list(self._stream(self.response(reply)))

    def agent(self, **options):
        return Agent(**{"model": self.model, "clock": InstantClock(), **options})

    def planner(self, **options):
        return PlanAndExecuteAgent(**{"model": self.model, "clock": InstantClock(), **options})

    async def run(self, agent, text="Go", **options):
        if not self.streamed:
            return await agent.run(text, **options)
        async for event in agent.stream(text, stream_mode="events", **options):
            self.events.append(event)
        return self.events[-1]

    def shown(self):
        """The text that a reader of the events is left with."""
        text = ""
        for event in self.events:
            text = "" if event.type == "text_reset" else text + getattr(event, "text", "")
        return text

    def _answer(self, request):
        body = json.loads(request.content.decode())
        self.bodies.append(body)
        self.headers.append(request.headers)
        if request.headers["content-type"] != JSON["content-type"]:
            self.faults.append("the content type is not JSON")
        self.requests.append(self._read(body))
        known = json.loads(request.content, object_hook=lambda o: {k: o[k] for k in o if k not in VENDOR_FIELDS})
        self.faults += filter(None, [misfit(known, self._parameters), *_broken_rules(self.requests[-1])])
        reply = self._script.popleft()
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, httpx.Response):
            return reply
        if not body.get("stream"):
            return httpx.Response(200, text=json.dumps(self.response(reply)), headers=JSON)
        events = reply if isinstance(reply, list) else self.stream_of(reply)
        return httpx.Response(200, text=sse(events), headers={"content-type": "text/event-stream"})


def _broken_rules(request):
    calls = [call for message in request.messages for call in message.tool_calls]
    ids = [call.id for call in calls]
    if ids != [message.call_id for message in request.messages if message.role == "tool"]:
        yield f"calls {ids} are not each followed by their result"
    if not all(ids) or len(set(ids)) < len(ids):
        yield f"call ids {ids} are not distinct"
    for named in (*calls, *request.tools):
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", named.name):
            yield f"the name {named.name!r} is forbidden"


@pytest.fixture
def provider_of(monkeypatch):
    for name, url in {"OPENAI_BASE_URL": "/v1", "ANTHROPIC_BASE_URL": "", "AZURE_OPENAI_ENDPOINT": "/"}.items():
        monkeypatch.setenv(name, URL + url)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    made = []

    def make(kind, streamed=False):
        made.append(Provider(kind, router, streamed))
        return made[-1]

    with respx.mock(assert_all_called=False) as router:
        yield make
    assert [fault for provider in made for fault in provider.faults] == []


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture(params=["chat", "responses", "anthropic"])
def kind(request):
    return request.param


@pytest.fixture
def provider(provider_of, kind, streamed):
    return provider_of(kind, streamed)


@pytest.fixture
def streaming(provider_of, kind):
    return provider_of(kind, streamed=True)
