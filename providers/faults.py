"""From what a server said to an error that names the cause, and says whether trying again can help."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from planner_core.core.errors import ConfigError, ProviderError
from planner_core.core.usage import Tokens
from planner_core.core.values import Json, as_text

_NO_CREDIT = re.compile(r"insufficient_quota|credit.balance|spend_limit|usage_limit|billing_error")
_TOO_LONG = re.compile(
    r"context.(length|window|size|limit|exceeded)|(prompt|input|request)( length)?( is)?.too.(long|large)"
    r"|maximum (allowed )?(prompt|input|model) length|(input|prompt) (tokens?|length)\b.{0,40}exceed"
    r"|reduce the length|too many (input )?tokens|model token limit|range of input length|string_above_max_length"
    r"|max_new_tokens. must be"
)
_OVER_A_WHOLE_MINUTE = re.compile(r"request too large")  # a 429 that no wait cures
_REFUSED = re.compile(
    r"content.?(filter|policy|management policy)|responsibleaipolicy|policy.violation|usage polic|input was flagged"
)
_REFUSED_CODES = re.compile(r"policy|safety|moderation|invalid_prompt")
_THROTTLED = re.compile(r"rate.?limit|throttl|too.many.requests|slow.down|resource.exhausted|please wait")
_NEEDS_RESPONSES = re.compile(r"/responses|responses api|use .?max_completion_tokens")
_NO_MODEL = re.compile(r"(model|deployment).*(not.?found|not exist|retired|decommissioned)|not.?found.*model")
_FINAL = re.compile(r"invalid|mismatch|image|authentication|permission|not_found")
# The parts of a request that the engine can do without, and how servers speak of them.
OPTIONAL_PARTS = {
    "format": re.compile(r"schema|response.format|text\.format|output_config\.format|tool.choice|grammar|strict\b"),
    "signatures": re.compile(r"thinking|reasoning|signature|encrypted|call.id|extra.(input|content|forbidden)"),
    "stream_options": re.compile(
        r"stream.options|include.usage|(extra|unknown|unrecognized).(input|field|param|request)"
    ),
    "files": re.compile(r"image|multi.?modal|vision|pdf|\bfile\b|content.{0,20}type|message format"),
}


class UnknownModelError(ProviderError, ConfigError):
    """The server has no such model: a failed call, which only another argument can cure."""


@dataclass
class Rejection(Exception):
    """A server's error, from a status, a stream's event or a response's body. It never leaves the adapter."""

    body: Json
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    tokens: Tokens | None = None

    def __post_init__(self) -> None:
        error = self.body[0] if isinstance(self.body, list) and self.body else self.body
        error = (error.get("error") or error) if isinstance(error, dict) else error
        fields = error if isinstance(error, dict) else {}
        self.message = " ".join(as_text(fields.get("message") or error or "no reason given").split())
        self._kind = f"{fields.get('type') or ''} {fields.get('code') or ''}".lower()
        self._words = (
            f"{self._kind} {fields.get('param') or ''} {fields.get('details') or ''} {self.message[:2000]}".lower()
        )
        if self.status is None or self.status < 400:
            # Inside a stream there is no status, and a throttle may speak of tokens as if the prompt were too long.
            code = str(fields.get("code"))
            self.status = (
                int(code) if re.fullmatch(r"[45]\d\d", code) else 429 if _THROTTLED.search(self._words) else None
            )

    def is_about(self, part: str) -> bool:
        """Whether the server may take the request without this one of the `OPTIONAL_PARTS`."""
        statuses = (400, 404, 415, 422, 500, None) if part == "files" else (400, 422)
        is_named = self.status in statuses and bool(OPTIONAL_PARTS[part].search(self._words))
        return (is_named and not (self.too_long or self.refused)) or (part == "files" and self.status == 413)

    @property
    def about_model(self) -> bool:
        return self.status in (400, 404, 410, None) and bool(_NO_MODEL.search(self._words)) and not self.refused

    @property
    def too_long(self) -> bool:
        words = _OVER_A_WHOLE_MINUTE if self.status == 429 else _TOO_LONG
        return self.status == 413 or (bool(words.search(self._words)) and not self.refused)

    @property
    def refused(self) -> bool:
        """Whether a content filter stopped the request itself."""
        is_named = _REFUSED.search(self._words) or _REFUSED_CODES.search(self._kind)
        return self.status in (400, 403, 422, 451, None) and bool(is_named)

    @property
    def needs_responses(self) -> bool:
        return self.status in (400, 404, 422) and bool(_NEEDS_RESPONSES.search(self._words))

    def lasting_cause(self, key_variable: str) -> str | None:
        """The cause and the cure, if this is one of the common faults that no retry mends."""
        if self.status == 402 or _NO_CREDIT.search(self._words):
            return "The account's quota or credit is spent. Check its plan and billing."
        if self.refused:
            return "The provider's content filter refused the request."
        if self.status in (401, 403):
            return f"The key was refused, or may not use this model. Check {key_variable}."
        if self.too_long:
            return "The request is too long for the model's context. Shorten the input or the knowledge base."
        if self.status in (404, 405):
            return "Check the model's id and the base URL, which for a compatible server usually ends in /v1."
        return None

    @property
    def passing(self) -> bool:
        if (told := self.headers.get("x-should-retry")) in ("true", "false"):
            return told == "true"
        if self.status is None:
            return not _FINAL.search(self._kind)
        return self.status in (408, 409, 429) or self.status >= 500
