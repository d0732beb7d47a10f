"""The tools of an MCP server as our tools."""

import contextlib
import json
import os
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any

from planner_core.core.errors import ConfigError, InDoubtError, require
from planner_core.core.tool import Tool, tool
from planner_core.core.values import Json, as_text
from planner_core.runtime.invoking import reports_an_error

# Of an error inside a server's tool, only the words reach us. Any such error may have come after the tool acted, so
# these words decide only whether a person is asked at once, or when the call is repeated.
_LEAVES_DOUBT = re.compile(
    r"""in.?doubt | timed.out | ETIMEDOUT | deadline.exceeded | fetch\ failed | output\ validation
    | (?<!connect)(?<!connect\ )(?<!invalid\ )time-?out(?!\w*['"`]?\ (?:must|should|is|cannot)\b | \w*\n\ \ )
    | connection.?(?:was\ )?(?:reset|aborted|closed|lost|broken) | ECONNRESET | EPIPE | broken.?pipe | socket.hang.up
    | disconnected | closed\ (?:the\ )?connection | ReadError | RemoteProtocolError | IncompleteRead
    | \b(?:HTTP|status|code|error|returned|answered)\W{1,3}5\d\d\b
    | bad.gateway | service.unavailable | server.error""",
    re.IGNORECASE | re.VERBOSE,
)


@contextlib.asynccontextmanager
async def mcp_tools(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    only: Collection[str] | None = None,
    prefix: str = "",
    options: Mapping[str, Mapping[str, Any]] | None = None,
    timeout: float = 60,
    trust_hints: bool = False,
) -> AsyncIterator[list[Tool]]:
    """Connect to a URL, or start a command, and give its tools for the length of the block.

    `env` is for a command and `headers` for a URL. `options` gives `Tool` options by the server's name for a tool.
    A tool that the server marks read-only is idempotent, and with `trust_hints` it is `read_only` too.
    `timeout` is for connecting, and for each call.
    """
    require("mcp", "mcp")
    from planner_core.tools.mcp_connection import Connection

    async with contextlib.aclosing(Connection(server, env or {}, headers or {}, timeout)) as connection:
        listed = {spec.name: spec for spec in await connection.open()}
        chosen = list(listed) if only is None else [only] if isinstance(only, str) else only
        for name in (*chosen, *(options or ())):
            if name not in listed:
                raise ConfigError(f"The MCP server has no tool '{name}'. It has: {', '.join(listed)}.")
        yield [
            _as_tool(connection, listed[name], prefix, (options or {}).get(name, {}), trust_hints) for name in chosen
        ]


def _as_tool(connection: Any, spec: Any, prefix: str, options: Mapping[str, Any], trust_hints: bool) -> Tool:
    async def call(**arguments: Any) -> Json:
        result = await connection.call(spec.name, arguments)
        blocks, structured = result.content, result.structured_content
        if result.is_error:
            said = "\n".join(block.text for block in blocks if block.type == "text")
            reason = connection.scrub(said or as_text(structured or "The tool failed, and gave no reason."))
            raise (InDoubtError if _LEAVES_DOUBT.search(reason) else RuntimeError)(reason)
        is_list = (options.get("returns") or {}).get("type") == "array"
        output = _content(blocks, is_list=is_list) if structured is None else _with_blocks(structured, blocks)
        # An effect can fail by what it returns. The protocol's wrapping, {"result": ...} or blocks, must not hide that.
        returned = structured.get("result") if isinstance(structured, dict) else structured
        words = [] if is_list or isinstance(returned, list) else [b.text for b in blocks if b.type == "text"][:1]
        is_hidden = not reports_an_error(made, output) and any(reports_an_error(made, v) for v in [returned, *words])
        return {"error": output} if is_hidden else output

    hinted = bool(spec.annotations and spec.annotations.read_only_hint)
    defaults = {
        "name": prefix + spec.name,
        "description": spec.description or "",
        "parameters": spec.input_schema,
        "returns": spec.output_schema,
        "idempotent": hinted,
        "read_only": trust_hints and hinted and options.get("idempotent", True) and not options.get("undo"),
    }
    made = tool(call, **{**defaults, "trusted": False, **options})
    return made


def _content(blocks: list[Any], *, is_list: bool) -> Json:
    """A result that has no structure of its own. Servers send a list as a block for each item."""
    if any(block.type != "text" for block in blocks):
        return [block.model_dump(mode="json", exclude_none=True) for block in blocks]
    texts = [block.text for block in blocks]
    values = list(map(_decoded, texts))
    if len(values) == 1 and isinstance(values[0], list if is_list else list | dict):
        return values[0]
    if len(values) < 2 and not is_list:
        return "".join(texts)
    if all(value is not text for value, text in zip(values, texts, strict=True)):
        return values
    is_prose = not is_list and any(isinstance(value, list | dict) for value in values)  # words around some JSON
    return "\n".join(texts) if is_prose else texts


def _with_blocks(structured: Json, blocks: list[Any]) -> Json:
    """Structured content, and under "_content" the blocks that hold anything that it does not."""
    known = _scalars(structured)
    others = [
        block.text if block.type == "text" else block.model_dump(mode="json", exclude_none=True)
        for block in blocks
        if block.type != "text" or not (block.text in known or _scalars(_decoded(block.text)) <= known)
    ]
    fields = structured if isinstance(structured, dict) else {"result": structured}
    return {**fields, "_content": others} if others else structured


def _scalars(value: Json) -> set[Json]:
    """All that a value holds, its keys too."""
    items = [*value, *value.values()] if isinstance(value, dict) else value
    return set().union(*map(_scalars, items)) if isinstance(value, dict | list) else {value}


def _decoded(text: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
