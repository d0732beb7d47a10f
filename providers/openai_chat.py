"""Chat Completions, for Ollama, vLLM, llama.cpp and other compatible servers."""

from __future__ import annotations

import re
from functools import cached_property
from typing import ClassVar

from planner_core.core.messages import Reply, Request
from planner_core.core.values import Object
from planner_core.providers.chat_format import add_chunk, chat_body, chat_reply
from planner_core.providers.openai_model import OpenAIModel, is_azure, is_openai

_OPENAIS_OWN = re.compile(r"(.*/)?(gpt-[5-9]|o\d)")  # also behind a gateway


class OpenAIChatModel(OpenAIModel):
    """A model on any server that speaks Chat Completions."""

    _path = "/chat/completions"
    _for_a_stream: ClassVar[Object] = {"stream_options": {"include_usage": True}}

    @cached_property
    def _is_compatible_server(self) -> bool:
        on_azure = is_azure(self._url()) or isinstance(self._client, self._sdk.AsyncAzureOpenAI)
        return not on_azure and not is_openai(self._url())

    def _body(self, request: Request, loose: bool) -> Object:
        settings, compatible = self._settings, self._is_compatible_server
        body = settings.fields | chat_body(request, self.model_id, grammar=compatible, loose=loose)
        if settings.max_tokens:  # OpenAI's newer models refuse the old name, and some other servers know no other
            is_old = compatible and not _OPENAIS_OWN.match(self.model_id)
            body["max_tokens" if is_old else "max_completion_tokens"] = settings.max_tokens
        if settings.effort:
            body["reasoning_effort"] = settings.effort
        if not request.tools:
            body.pop("parallel_tool_calls", None)  # an error without tools
        return body

    def _add_event(self, response: Object, event: Object) -> str | None:
        return add_chunk(response, event)

    def _reply(self, response: Object, request: Request) -> Reply:
        return chat_reply(response, request, self.model_id)
