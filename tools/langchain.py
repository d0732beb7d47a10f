"""LangChain tools as our tools. They are known by their shape, so LangChain is never imported."""

from typing import Any, ClassVar

from pydantic import BaseModel, create_model

from planner_core.core.errors import ConfigError
from planner_core.core.signatures import Signature, ToolContext
from planner_core.core.tool import Tool, tool
from planner_core.core.values import Object


def from_langchain(source: Any, /, **options: Any) -> Tool:
    """Wrap a LangChain tool. `options` are those of `Tool`; without them, it has effects and is not trusted."""
    if not (hasattr(source, "args_schema") and hasattr(source, "ainvoke")):
        raise ConfigError(f"{source!r:.80} is not a LangChain tool.")
    if "config" in source.args and hasattr(source, "func"):
        raise ConfigError(f"LangChain never passes on the argument 'config' of '{source.name}'. Give it another name.")
    parameters, injected = _parameters(source)
    names = {field.alias: name for name, field in getattr(parameters, "model_fields", {}).items()}
    # LangChain must not validate again, or the tool would get other arguments than the approver saw.
    plainly = {"handle_tool_error": False, "handle_validation_error": False}  # or a failure would pass for a result
    is_converted = isinstance(parameters, type) and "parameters" not in options
    bare = source.model_copy(update={**plainly, "args_schema": None} if is_converted else plainly)

    def inputs(context: ToolContext[Any], args: Object) -> tuple[Object, Object]:
        args = {names.get(name, name): value for name, value in args.items()}
        for name, field in injected.items():
            args[name] = context.idempotency_key if _is_call_id(field) else field.get_default(call_default_factory=True)
        config = {"configurable": {"user_id": context.user_id, "thread_id": context.thread_id}}
        return {"type": "tool_call", "name": source.name, "args": args, "id": None}, config

    def call(_context: ToolContext[Any], **args: Any) -> Any:
        return _output(bare.invoke(*inputs(_context, args)))

    async def call_async(_context: ToolContext[Any], **args: Any) -> Any:
        return _output(await bare.ainvoke(*inputs(_context, args)))

    # LangChain would run a sync function in the loop's small pool, which caps `parallel`.
    plain, coroutine = getattr(source, "func", None), getattr(source, "coroutine", None)
    returns_as_annotated = (plain or coroutine) and source.response_format == "content" and not injected
    defaults = {
        "name": source.name,
        "description": source.description,
        "parameters": parameters,
        "returns": Signature(coroutine or plain, {}).returns() if returns_as_annotated else None,  # type: ignore[arg-type]
    }
    return tool(call if plain and not coroutine else call_async, **{**defaults, "trusted": False, **options})


def _parameters(source: Any) -> tuple[Object | type[BaseModel], dict[str, Any]]:
    """The tool's own schema with all its validators, and apart from it the fields that LangChain hides from a model."""
    if source.args_schema is None and list(source.args) == ["tool_input"]:
        return create_model(source.name, __config__={"extra": "forbid"}, tool_input=(str, ...)), {}
    if isinstance(shown := source.tool_call_schema, dict):
        return shown, {}
    if not issubclass(whole := source.get_input_schema(), BaseModel):
        return shown.schema(), {}  # pydantic 1's. We only check the arguments then, and LangChain converts them
    injected = {name: field for name, field in whole.model_fields.items() if name not in shown.model_fields}
    if needed := [name for name, field in injected.items() if field.is_required() and not _is_call_id(field)]:
        cure = "Call it from a function of your own, which can take that value from ToolContext.deps"
        raise ConfigError(f"LangChain tool '{source.name}' needs '{needed[0]}' to be injected. {cure}.")
    hidden: dict[str, Any] = dict.fromkeys(injected, (ClassVar[Any], None))
    return create_model(source.name, __base__=whole, __cls_kwargs__={"extra": "forbid"}, **hidden), injected


def _is_call_id(field: Any) -> bool:
    return "InjectedToolCallId" in repr(field.metadata)


def _output(result: Any) -> Any:
    if isinstance(result, dict) and isinstance(result.get("error"), Exception):  # how TavilySearch reports a fault
        raise result["error"]
    if getattr(result, "type", None) == "tool" and hasattr(result, "tool_call_id"):  # a ToolMessage
        if result.status == "error":
            raise RuntimeError(result.content)
        return result.content
    return result
