import json
import os
from collections import namedtuple
from types import SimpleNamespace

import pytest
from pydantic import SecretBytes, SecretStr

from planner_core import Plan, PlanAndExecuteAgent, PlannerError, Strategy, tool
from planner_core.core.errors import describe, scrub, secrets_in


@pytest.mark.parametrize("user", ["app", "", "ann@example.com", "o'brien"])
@pytest.mark.parametrize(
    "password",
    ["hunter2", "12345", "a@b@c", "a/b:c?d#e", 'a"b', "a'b", '80",x', "80,x", "80?x", "{[<%&\\>]}", "1234567/x"],
)
def test_a_url_password_is_hidden(user, password):
    for text in ("No reply from {}.", "'{}'", '{{"url":"{}","email":"ann@example.com"}}'):
        assert scrub(text.format(f"db://{user}:{password}@host/x")) == text.format(f"db://{user}:***@host/x")


@pytest.mark.parametrize(
    "text",
    [
        '{"url":"http://crm.local:8080","code":"DUPLICATE","id":17,"email":"ann@example.com"}',
        '{"url":"http://crm.local","email":"ann@example.com"}',
        '[{"url":"http://crm.local:8080"},{"email":"ann@example.com"}]',
        json.dumps('{"url":"http://crm.local:8080","email":"ann@example.com"}'),
        "http://crm.local:8080?email=ann@example.com",
        "http://crm.local:8080/users/ann@example.com",
        "http://[::1]:8080/users/ann@example.com",
        '<a href="http://crm.local:8080">ann@example.com</a>',
    ],
)
def test_a_url_without_a_password_leaves_the_text_whole(text):
    assert scrub(text) == text


def test_a_key_is_hidden_without_the_newline_that_it_was_saved_with(monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "tok-0123456789\n")
    assert scrub("401 for tok-0123456789.") == "401 for ***."


def test_a_secret_that_holds_another_is_hidden_whole():
    assert scrub("account-1:password", "account-1", "account-1:password") == "***"


def test_a_credential_within_a_value_is_hidden():
    given = {"HEADERS": '{"Authorization": "Bearer tok-0123456789"}'}
    assert scrub("Bad token tok-0123456789", *secrets_in(given)) == "Bad token ***"


@pytest.mark.parametrize(
    "url",
    [
        "h/x?name=O'Brien&key=hush",
        "h/x?$filter=name eq 'x'&key=hush",
        'h/x?q="a b"&n=<5&key=hush',
        "h/x?key=hush'hush",
        "h/x?flag&key=hush",
        r"h/x?q=a b\u0026key=hush",
        "h/cb#access_token=hush",
        "h/#/cb?token=hush",
        "h/x?hush",
        "h/x?hush==",
        "hush@h/x",
        "hush:@h/x",
        "hush:x-oauth-basic@h/x",
    ],
)
@pytest.mark.parametrize(
    "around", ["GET {} was refused", "for url '{}'. It was refused", '{{"url":"{}","was":"refused"}}']
)
def test_a_key_is_hidden_wherever_a_url_has_it(url, around):
    text = describe(RuntimeError(around.format(f"https://{url}")))
    assert "hush" not in text and text.endswith(around.format("")[-12:])


@pytest.mark.parametrize("text", ["See https://h/guide#keys.", "Is it a/b? Ask R&D.", "What?No", "Is it 'a/b?'"])
def test_what_is_no_query_stays_whole(text):
    assert describe(RuntimeError(text)) == f"RuntimeError: {text}"


KEY = "sk-live-0123456789"


def quote_the_key(*_):
    raise RuntimeError(f"invalid key {KEY}")


class Settings:
    """It forwards what it lacks, as settings objects do."""

    __slots__ = ("api_key", "unset")

    def __init__(self):
        self.api_key = KEY

    def __getattr__(self, name):
        raise (AttributeError if name.startswith("__") else KeyError)(name)


def behind(getter, **stored):
    holder = type("Bank", (), {"api_key": property(getter)})()
    vars(holder).update(stored)
    return holder


@pytest.mark.parametrize(
    "deps",
    [
        Settings(),
        namedtuple("Login", "user token")("ann", KEY),
        SimpleNamespace(api_key=KEY, _fields=None),
        {**{f"NAME_{n}": "x" for n in range(2_000)}, "api_key": KEY},
        {**{f"NAME_{n}": "x" for n in range(2_000)}, "bank": {"login": SecretStr(KEY)}},
        SimpleNamespace(login=SecretStr(KEY)),
        {"rows": dict.fromkeys(range(100_000)), "bank": SimpleNamespace(api_key=KEY)},
        {"accounts": [type("Account", (), {"api_key": KEY})()]},
        {"headers": {"Authorization": f"Bearer {KEY}"}},
        {"api_key": KEY.encode()},
        {"bank": SimpleNamespace(token=bytearray(KEY.encode()))},
        {"bank": type("Bank", (), {"login": SecretBytes(KEY.encode())})()},
        behind(lambda self: self._value, _value=KEY),
        {"bank": behind(lambda self: self._file["live"].decode(), _file={"live": KEY.encode()})},
        behind(lambda _: KEY),
        behind(lambda _: "sk-live-0123456789"),
        behind((lambda value: lambda _: value)(KEY)),
    ],
)
@pytest.mark.parametrize("raiser", ["tool", "guard", "policy", "node"])
async def test_a_key_anywhere_in_deps_stays_out_of_the_journal_whoever_raises(deps, raiser):
    pay = tool(lambda: quote_the_key(), name="pay", needs_approval=quote_the_key if raiser == "guard" else False)
    options = {"policy": {"policy": quote_the_key}, "node": {"strategy": Strategy({"a": quote_the_key}, {"a": "done"})}}
    agent = PlanAndExecuteAgent(tools=[pay], store="memory", **options.get(raiser, {}))
    try:
        await agent.run("Pay", "u", thread_id="t", plan=Plan.from_code("pay()"), deps=deps)
    except PlannerError as error:
        assert raiser in options, error
    journal = "".join(await agent.store.read("t"))
    assert "invalid key ***" in journal and KEY not in journal


async def test_the_keys_of_rows_in_deps_and_a_list_beside_an_error_stay_as_they_are():
    names, moved = ["reports/2026-01.csv", "ssh://deploy@web1.example"], []
    tools = [tool(lambda: {"ok": False, "bad": names, "error": names[0]}, name="check", read_only=True)]
    tools.append(tool(lambda name: moved.append(name), name="move"))
    plan = Plan.from_code("found = check()\nfor name in [*found['bad'], found['error']]:\n    move(name)")
    await PlanAndExecuteAgent(tools=tools).run("Move", plan=plan, deps={"files": [{"key": names[0]}]})
    assert moved == [*names, names[0]]


async def test_no_property_is_run_and_only_what_one_names_is_hidden(monkeypatch):
    monkeypatch.setenv("BANK_LOGIN", "from-the-environment")
    runs = []

    def renew(self):
        """Renews the credentials."""
        runs.append(self)
        return self._file["password"] or os.environ["BANK_LOGIN"]

    def pay():
        raise RuntimeError(f"password {KEY}, from-the-environment and {raw} are no credentials. Ask Northern-Bank")

    raw = bytes(range(200, 216))
    deps = behind(renew, _file={"password": KEY}, name="Northern-Bank", signing_key=raw)
    result = await PlanAndExecuteAgent(tools=[pay]).run("Pay", plan=Plan.from_code("pay()"), deps=deps)
    assert result.calls[0].error == "RuntimeError: password ***, *** and b'***' are no credentials. Ask Northern-Bank"
    assert runs == []
