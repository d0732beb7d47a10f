"""Keys, ready clients and event loops."""

import asyncio
import contextlib
import itertools
import subprocess
import sys
import textwrap
import traceback
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
from anthropic.lib.credentials import AccessToken

from planner_core import Agent, ConfigError, ProviderError
from planner_core.providers import AnthropicModel, AzureOpenAIModel, OpenAIChatModel, OpenAIResponsesModel
from tests.helpers import assert_replays
from tests.model_server import KEY, ModelServer
from tests.providers.conftest import URL, WIRES

ADAPTERS = {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel, "anthropic": AnthropicModel}


@pytest.fixture
def server(monkeypatch):
    with ModelServer(lambda request: f"You said {request.messages[-1].content}") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def run_python(code):
    done = subprocess.run([sys.executable, "-W", "always", "-c", textwrap.dedent(code)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_successive_loops_send_each_request_once(server, kind):
    agent = Agent(model=WIRES[kind][0])

    async def twice(text):
        return [(await agent.run(text)).response for _ in range(2)]

    assert [asyncio.run(twice(text)) for text in "ab"] == [["You said a"] * 2, ["You said b"] * 2]
    assert (len(server.bodies), len(server.connections)) == (4, 2)


def test_loops_in_several_threads(server):
    agent = Agent(model="openai:m")
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda text: asyncio.run(agent.run(text)), "abc"))
    assert ([result.response[-1] for result in results], len(server.bodies)) == (list("abc"), 3)


@pytest.mark.slow
def test_nothing_is_leaked_or_warned_of(server):
    done = run_python("""
        import asyncio, gc, sys
        from planner_core import Agent
        for spec, client in ("openai:m", "AsyncOpenAI"), ("anthropic:m", "AsyncAnthropic"):
            agent = Agent(model=spec)
            def clients():
                gc.collect()
                return [thing for thing in gc.get_objects() if type(thing).__name__ == client]
            async def use():
                await agent.run("Hi")
                return clients()
            for _ in range(2):
                print([used.is_closed() for used in asyncio.run(use())])

        async def one_agent_a_request():
            for _ in range(3):
                await Agent(model="openai:m").run("Hi")
                gc.collect()
        asyncio.run(one_agent_a_request())
        gc.collect()
    """)
    assert done.stdout.split() == ["[True]"] * 4
    assert done.stderr == ""


async def test_a_closed_agent_connects_again(server):
    async with Agent(model="openai:m") as agent:
        await agent.run("a")
    assert (await agent.run("b")).ok
    assert len(server.connections) == 2


@pytest.mark.slow
def test_building_an_agent_imports_no_sdk():
    run_python("""
        import sys
        from planner_core import PlanAndExecuteAgent
        PlanAndExecuteAgent(planner_model="openai:a", replanner_model="anthropic:b", agent_model="azure:c")
        assert not {"openai", "anthropic", "httpx2", "genai_prices"} & sys.modules.keys()
    """)


async def test_a_replay_needs_no_key_and_no_sdk(provider_of, monkeypatch):
    provider = provider_of("anthropic")
    provider.script("Hi.")
    agent = provider.agent()
    result = await agent.run("Go", "u", thread_id="t")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setitem(sys.modules, "anthropic", None)
    await assert_replays(provider.agent(store=agent.store), result, "u")


async def test_a_compatible_server_needs_no_key_and_never_gets_the_admin_key(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "admin-0123456789")
    assert (await Agent(model="llama3.2:3b").run("Hi")).ok
    assert (server.bodies[0]["model"], server.headers[0]["Authorization"]) == ("llama3.2:3b", "Bearer none")


@pytest.mark.parametrize("path", ["", "/", "/openai/v1/", "/openai/deployments/d/chat/completions?api-version=1"])
async def test_azure_endpoints_as_people_paste_them(server, path):
    await Agent(model=AzureOpenAIModel("d", base_url=server.url + path, api_key="azure-key-0123\n")).run("Hi")
    assert (server.paths, server.headers[0]["Authorization"]) == (["/openai/v1/responses"], "Bearer azure-key-0123")


async def test_a_key_that_the_server_repeats_reaches_no_error_and_no_journal(provider):
    key = "given-in-code-0123456789"
    provider.script(httpx.Response(401, json={"error": {"message": f"{'x' * 480} bad key {key}"}}))
    agent = provider.agent(model=ADAPTERS[provider.kind]("m", api_key=key))
    with pytest.raises(ProviderError) as raised:
        await provider.run(agent, user_id="u", thread_id="t")
    assert provider.headers[0]["authorization"] == f"Bearer {key}"
    assert raised.value.__context__ is None
    assert key[:8] not in "".join([*traceback.format_exception(raised.value), *await agent.store.read("t")])


READY = {
    "/openai/deployments/m/chat/completions?api-version=1": lambda: OpenAIChatModel(
        "m", client=openai.AsyncAzureOpenAI(azure_endpoint=URL, api_version="1", azure_ad_token_provider=lambda: KEY)
    ),
    "/openai/responses?api-version=1": lambda: AzureOpenAIModel(
        "m", client=openai.AsyncAzureOpenAI(azure_endpoint=URL, api_version="1", azure_ad_token_provider=lambda: KEY)
    ),
    "/proxy/responses": lambda: OpenAIResponsesModel("m", client=openai.AsyncOpenAI(base_url=f"{URL}/proxy")),
    "/model/m/invoke": lambda: AnthropicModel(
        "m", client=anthropic.AsyncAnthropicBedrock(base_url=URL, aws_region="eu-west-1", api_key=KEY)
    ),
    "/projects/p/locations/r/publishers/anthropic/models/m:rawPredict": lambda: AnthropicModel(
        "m", client=anthropic.AsyncAnthropicVertex(base_url=URL, region="r", project_id="p", access_token=KEY)
    ),
}


@pytest.mark.parametrize("path", READY)
@pytest.mark.slow
async def test_a_ready_client_keeps_its_url_and_identity_but_not_its_retries(provider_of, path):
    provider = provider_of("chat" if "chat" in path else "responses" if "responses" in path else "anthropic")
    replies = [httpx.Response(503)] * 5 + [httpx.Response(200, json=provider.response("Hi."))]
    route = provider.router.post(URL + path).mock(side_effect=replies)
    model = READY[path]()
    async with Agent(model=model) as agent:
        with pytest.raises(ProviderError, match="HTTP 503"):
            await agent.run("Go")
        assert (await agent.run("A lone \udce9")).response == "Hi."
    assert (route.call_count, route.calls.last.request.headers["authorization"]) == (6, f"Bearer {KEY}")
    assert not model._client.is_closed()


def test_a_client_of_the_wrong_kind():
    for client in (openai.OpenAI(api_key=KEY), anthropic.AsyncAnthropic(api_key=KEY), "client"):
        with pytest.raises(ConfigError, match="async client of the openai package"):
            OpenAIChatModel("m", client=client)
    with pytest.raises(ConfigError, match="Leave out api_key"):
        OpenAIChatModel("m", client=openai.AsyncOpenAI(api_key=KEY), api_key=KEY)


@pytest.mark.parametrize("statuses", [[401], [401, 401]])
async def test_a_ready_clients_expired_token_is_renewed_once(provider_of, streamed, statuses):
    provider, numbers = provider_of("anthropic", streamed), itertools.count(1)
    provider.script(*map(httpx.Response, statuses), "Hi.")

    def credentials(*, force_refresh=False):
        return AccessToken(f"token-{next(numbers)}", expires_at=2**40)

    async with anthropic.AsyncAnthropic(base_url=URL, credentials=credentials) as client:
        with contextlib.nullcontext() if len(statuses) == 1 else pytest.raises(ProviderError, match="key was refused"):
            assert (await provider.run(provider.agent(model=AnthropicModel("m", client=client)))).response == "Hi."
    assert [headers["authorization"] for headers in provider.headers] == ["Bearer token-1", "Bearer token-2"]
