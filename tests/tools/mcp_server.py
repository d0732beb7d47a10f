"""An MCP server on the official SDK: on stdio, or on HTTP at the port given. It lists two tools a page."""

import json
import os
import sys

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

READ_ONLY = types.ToolAnnotations(read_only_hint=True)
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}
SUM = {"type": "object", "properties": {"sum": {"type": "integer"}}}
REMOTE = {"type": "object", "properties": {"a": {"$ref": os.environ.get("REFERENCE", "#/absent")}}}
TOOLS = [
    types.Tool(name="math.add", description="Add.", input_schema=NUMBERS, output_schema=SUM, annotations=READ_ONLY),
    types.Tool(name="whoami", input_schema={"type": "object"}, annotations=READ_ONLY),
    types.Tool(name="remote", input_schema=REMOTE, output_schema=REMOTE),
    *(
        types.Tool(name=name, input_schema={"type": "object"})
        for name in ("picture", "decline", "refuse", "hang", "die", "echo")
    ),
]


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    return types.ListToolsResult(
        tools=TOOLS[start : start + 2], next_cursor=str(start + 2) if TOOLS[start + 2 :] else None
    )


def text(words, **fields):
    return types.CallToolResult(content=[types.TextContent(text=words)], **fields)


async def call_tool(context, params):
    match params.name:
        case "math.add":
            total = {"sum": params.arguments["a"] + params.arguments["b"]}
            return text(json.dumps(total), structured_content=total)
        case "whoami":
            token = context.request.headers.get("authorization") if context.request else os.environ.get("TOKEN")
            return text(json.dumps({"pid": os.getpid(), "token": token}))
        case "remote":
            return text("Done.", structured_content={"a": 1})
        case "picture":
            return types.CallToolResult(content=[types.ImageContent(data="AAAA", mime_type="image/png")])
        case "echo":
            blocks = [types.TextContent(text=words) for words in params.arguments["blocks"]]
            return types.CallToolResult(content=blocks, is_error=params.arguments["fails"])
        case "decline":
            return text("The card was declined.", is_error=True)
        case "refuse":
            raise MCPError(code=types.INVALID_PARAMS, message="Not like that.")
        case "hang":
            await anyio.sleep_forever()
    return os._exit(1)


async def on_stdio(server):
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)

if __name__ == "__main__":
    if sys.argv[1:]:
        uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
    else:
        anyio.run(on_stdio, server)
