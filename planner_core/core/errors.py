"""Exceptions are for misuse and faults. A turn that merely ends early gives a `Result` instead."""

from __future__ import annotations

import importlib
import inspect
import os
import re
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import SecretBytes, SecretStr

from planner_core.core.usage import Tokens
from planner_core.core.values import at_most

_PACKAGE = __name__.removesuffix(".core.errors")  # a vendored copy has another name
_URL_PASSWORD = re.compile(
    r"""(://[^\s/:?"\[]*:)                        # the user
    (?!\d{1,5}(?:/|\?\w+=|["']?>))                # not a host's port, followed by a path, a query or a tag's end
    (?:(?!"[\]}]*,[\[{]*\\*")\S){1,512}(?=@)      # any characters, but not into the next string of compact JSON
    """,
    re.VERBOSE,
)
_URL_TOKEN = re.compile(
    r"""(?<=://)(?<!postgresql://)(?<!postgres://)(?<!mongodb://)(?<!mongodb\+srv://)  # there it is a user's name
    [^\s/:?\#@"<>]++(?=:?@(?![^\s/"]*@))                        # a token may stand alone before the @
    | (?:(?<=https://)|(?<=http://))[\w.~%+=-]++(?=:\*\*\*@)    # on the web, also beside a password that means nothing
    """,
    re.VERBOSE,
)
_URL_QUERY = re.compile(
    r"""(?<=[\w/])[?\#][^\s"<>]++                         # a query or a fragment, which may hold an apostrophe
    (?:[^\n?]{1,500}?(?:&|\\u0026)[^\s&=]++=[^\s"<>]*+)*+  # and a space or a quote too, if another field follows
    """,
    re.VERBOSE,
)
_FIELD_NAME = re.compile(r"[^=]*=(?=[^=])")  # not a token that ends in base64's padding
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|AUTHORIZATION)$")
_CREDENTIAL_NAME = re.compile(r"((API|ACCESS|SECRET|PRIVATE).?KEY|TOKEN|SECRET|PASSWORD|AUTHORIZATION)$")
_MOST_FIELDS = 1_000
_Text = str | bytes | bytearray
# What a class has for a constant, a slot, and a named tuple's field.
_STORED = (_Text, SecretStr, SecretBytes, MemberDescriptorType, type(vars(namedtuple("Row", "a"))["a"]))
_SHORTEST_SECRET = 8  # shorter values, such as "none", also occur in ordinary text


def scrub(text: str, *secrets: str | None) -> str:
    """Hide a URL's password or token, the given secrets, and the values of environment variables named like secrets."""
    known = (*secrets, *(os.environ[name] for name in os.environ if _SECRET_NAME.search(name)))
    # The longest first, since one secret may hold another.
    for secret in sorted((secret.strip() for secret in known if secret), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _URL_TOKEN.sub("***", _URL_PASSWORD.sub(r"\1***", text))


def secrets_in(given: Mapping[Any, object]) -> list[str]:
    """What to scrub of headers or variables. Any may be a credential, and a server may quote it without "Bearer"."""
    return [part for value in map(str, given.values()) for part in (value, *re.split(r"""[\s"';,]""", value))]


def secrets_of(holder: object) -> list[str]:
    """The texts and bytes that `deps` or headers hold under names such as `api_key`, or as a `SecretStr`.

    Further down, a `key` or a `sort_key` is data. If the holder is a text, a long word may be a key itself.
    """
    if isinstance(holder, _Text):
        return re.findall(r"\S{20,}", " ".join(_spellings(holder)))
    fields = _fields(holder)
    plain = [(name, value, _SECRET_NAME) for name, value in fields if isinstance(value, _Text | property)]
    fields = [(name, value) for name, value in fields if not isinstance(value, _Text | property | None)]
    del fields[_MOST_FIELDS // 4 :]
    found: list[_Text] = []
    for name, value in islice(fields, _MOST_FIELDS):  # the nearest first, as `deps` may hold a whole application
        if isinstance(value, SecretStr | SecretBytes):
            found.append(value.get_secret_value())
        elif isinstance(value, _Text | property):
            plain.append((name, value, _CREDENTIAL_NAME))
        elif type(value) in (list, tuple):
            fields += ((name, item) for item in value[: _MOST_FIELDS // 4])
        elif len(fields) < _MOST_FIELDS:
            fields += _fields(value, _MOST_FIELDS // 4)  # a large mapping down here is data, and not settings
    for name, value, pattern in plain:
        if pattern.search(str(name).upper()):
            found += _behind(value, [field[:2] for field in plain]) if isinstance(value, property) else [value]
    return secrets_in(dict(enumerate(text for value in found for text in _spellings(value))))


def _spellings(value: _Text) -> list[str]:
    """An error quotes bytes as the text that was sent, or as Python prints them."""
    return [value] if isinstance(value, str) else [value.decode(errors="replace"), repr(bytes(value))[2:-1]]


def _behind(field: property, stored: list[tuple[object, Any]]) -> Iterator[_Text]:
    """What a property's code names: fields, variables and one-word literals. To run it could renew or spend a token."""
    if not isinstance(getter := field.fget and inspect.unwrap(field.fget), FunctionType):
        return
    code = getter.__code__
    literals = {text for text in code.co_consts if isinstance(text, _Text) and len(text.split()) == 1}
    names, variables = literals.union(code.co_names), [*stored, *getter.__globals__.items(), *os.environ.items()]
    yield from (value for name, value in variables if name in names and isinstance(value, _Text))
    yield from literals.difference(name for name, _ in variables)
    for cell in getter.__closure__ or ():
        with suppress(ValueError):  # it is not set
            yield from [cell.cell_contents] if isinstance(cell.cell_contents, _Text) else ()


def _fields(holder: object, most: int | None = None) -> list[tuple[object, Any]]:
    """What is stored, by name. A property is given as itself."""
    fields: list[tuple[object, Any]] = []
    with suppress(Exception):  # it is a proxy, or a connection that is closed
        if isinstance(holder, Mapping):
            return list(islice(holder.items(), most))
        for name, value in (entry for kind in type(holder).__mro__ for entry in vars(kind).items()):
            if isinstance(value, property) and _SECRET_NAME.search(name.upper()):
                fields.append((name, value))
            elif isinstance(value, _STORED) and not name.startswith("__"):
                with suppress(Exception):  # a slot that is not set
                    fields.append((name, getattr(holder, name)))
        fields += vars(holder).items()
    return fields


def describe(error: BaseException, *secrets: str) -> str:
    """An exception as text that is safe to store and to show to a model. Any value in a URL's query may be a key."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(at_most(3, [describe(each, *secrets) for each in error.exceptions]))
    text, known = f"{type(error).__name__}: {error}".removesuffix(": "), [*secrets, *_credentials(error)]
    if (body := _http_body(error, known)) and body not in text and not hasattr(error, "body"):  # an SDK quotes it
        text += f"\nThe response said: {body}"
    return without_secrets(text, *known, links=error.links if isinstance(error, SignInError) else ())


def without_secrets(text: str, *secrets: str, links: Sequence[str] = ()) -> str:
    """An error's text, scrubbed and with no value in any URL's query. Only the `links` stay whole."""
    parts = re.split(rf"""((?:{"|".join(map(re.escape, links))})(?![^\s"']))""", text) if links else [text]
    return scrub("".join(part if part in links else _URL_QUERY.sub(_without_values, part) for part in parts), *secrets)


def _without_values(found: re.Match[str]) -> str:
    mark, query = found[0][0], found[0][1:].rstrip("'),.:;]}")  # those belong to the sentence around the URL
    word = found.string[max(found.start() - 2_000, 0) : found.start()].split()[-1]
    if not query or ("=" not in query and (mark == "#" or "/" not in word)):  # a page's anchor, or no URL at all
        return found[0]
    names = (name[0] if (name := _FIELD_NAME.match(field)) else "" for field in query.split("&"))
    return mark + "&".join(f"{name}***" for name in names) + found[0][1 + len(query) :]


def _credentials(error: Any) -> list[str]:
    """Those of the request that has failed, which a service may quote in its answer."""
    try:
        query = parse_qsl(urlsplit(str(error.request.url)).query)
        return secrets_of({**error.request.headers, **dict(query)})
    except Exception:
        return []


def _http_body(error: BaseException, secrets: Sequence[str]) -> str:
    """The errors of httpx and requests leave out the body, where a service gives its reason."""
    try:
        return " ".join(scrub(error.response.text[:10_000], *secrets).split())[:500]  # type: ignore[attr-defined]
    except Exception:
        return ""


class PlannerError(Exception):
    """The base of every error. After a fault in mid-turn, `result` is a `Result` with what was finished.

    `unsaved` has a `CallResult` for each side effect whose outcome is known, but could not be stored.
    """

    result: Any = None
    unsaved: Sequence[Any] = ()

    def __init__(self, message: str = "") -> None:
        super().__init__(scrub(message))


class ConfigError(PlannerError, ValueError):
    """An argument, file, key or extra is missing or wrong."""


class ProviderError(PlannerError):
    """A model call failed. A `retryable` one is tried again, after `retry_after` seconds if the server asked.

    With `too_long`, the prompt did not fit the model, and a smaller one is sent. With `refused`, the model declined the
    request, which is therefore left out of later turns. `tokens` are those that the failed call was charged for.
    """

    def __init__(
        self,
        message: str = "",
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        status: int | None = None,
        too_long: bool = False,
        refused: bool = False,
        tokens: Tokens | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.status = status
        self.too_long = too_long or status == 413
        self.refused = refused
        self.tokens = tokens


class StoreError(PlannerError):
    """The store could not be read or written, or holds something that is not a journal."""


class ThreadBusyError(PlannerError):
    """Another runner wrote to the thread first, or its last turn is still open."""


class ThreadAccessError(PlannerError):
    """The thread belongs to another user."""


class ApprovalError(PlannerError):
    """The decision matches nothing that is pending, or its edit is not valid."""

    # What is wrong with an edit: by the key of its call, and then by the argument's name, or "" if it is no one's.
    faults: Mapping[str, Mapping[str, str]] = {}


class ReplayError(PlannerError):
    """The code now asks for something other than what the journal recorded."""


class InDoubtError(PlannerError):
    """For a tool to raise when it cannot tell whether its effect happened."""


class StepError(PlannerError):
    """A tool or worker failed. The engine turns this into a failed step; a strategy's own calls raise it."""

    def __init__(self, message: str = "") -> None:
        Exception.__init__(self, message)  # already scrubbed when recorded, and a replay must see the same text


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith(f"{_PACKAGE}."):
            raise ConfigError(
                f"This copy was vendored without {error.name}. Run `planner vendor` again, adding {extra} to --with."
            ) from error
        raise ConfigError(
            f"This needs the '{extra}' extra ({error}). Install it: pip install 'planner-core[{extra}]', "
            f"or pip install '.[{extra}]' in a checkout."
        ) from error


class RefusedError(Exception):
    """For a tool to raise when it is certain that nothing happened, so that the call may be asked for again."""


class SignInError(RuntimeError):
    """A person must first open the `links` that the message names, so `describe` leaves just those whole."""

    links: tuple[str, ...] = ()
