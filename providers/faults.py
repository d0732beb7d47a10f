"""From what a server said to an error that names the cause, and says whether trying again can help."""

from __future__ import annotations

import re
from collections.abc import Mapping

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


class Rejection(Exception):
    """A server's error, from a status, a stream's event or a response's body. It never leaves the adapter."""

    tokens: Tokens | None = None

    def __init__(self, body: Json, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        error = body[0] if isinstance(body, list) and body else body
        error = (error.get("error") or error) if isinstance(error, dict) else error
        fields = error if isinstance(error, dict) else {}
        self.message = " ".join(as_text(fields.get("message") or error or "no reason given").split())
        kind = f"{fields.get('type') or ''} {fields.get('code') or ''}".lower()
        words = f"{kind} {fields.get('param') or ''} {fields.get('details') or ''} {self.message[:2000]}".lower()
        if status is None or status < 400:
            # Inside a stream there is no status, and a throttle may speak of tokens as if the prompt were too long.
            code = str(fields.get("code"))
            status = int(code) if re.fullmatch(r"[45]\d\d", code) else 429 if _THROTTLED.search(words) else None
        self.status, self.headers, self._words = status, headers or {}, words
        is_filtered = bool(_REFUSED.search(words) or _REFUSED_CODES.search(kind))
        self.refused = is_filtered and status in (400, 403, 422, 451, None)  # the request itself was stopped
        is_long = bool((_OVER_A_WHOLE_MINUTE if status == 429 else _TOO_LONG).search(words))
        self.too_long = status == 413 or (is_long and not self.refused)
        self.about_model = self._says(_NO_MODEL, 400, 404, 410, None)
        self.needs_responses = self._says(_NEEDS_RESPONSES, 400, 404, 422)
        may_pass = not _FINAL.search(kind) if status is None else status in (408, 409, 429) or status >= 500
        self.passing = {"true": True, "false": False}.get(self.headers.get("x-should-retry", ""), may_pass)

    def _says(self, words: re.Pattern[str], *statuses: int | None) -> bool:
        return self.status in statuses and bool(words.search(self._words)) and not (self.too_long or self.refused)

    def is_about(self, part: str) -> bool:
        """Whether the server may take the request without this one of the `OPTIONAL_PARTS`."""
        if part == "files":
            return self.status == 413 or self._says(OPTIONAL_PARTS[part], 400, 404, 415, 422, 500, None)
        return self._says(OPTIONAL_PARTS[part], 400, 422)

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
