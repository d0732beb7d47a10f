"""LangChain tools as our tools. They are known by their shape, so LangChain is never imported."""

from typing import Any

from pydantic import BaseModel, create_model

from planner_core.core.errors import ConfigError
from planner_core.core.signatures import Signature, ToolContext
from planner_core.core.tool import Tool, tool
from planner_core.core.values import Object


def from_langchain(source: Any, /, **options: Any) -> Tool:
    """Wrap a LangChain tool. `options` are those of `Tool`; without them, it has effects and is not trusted."""
    if not (hasattr(source, "args_schema") and hasattr(source, "ainvoke")):
        raise ConfigError(f"{source!r:.80} is not a LangChain tool.")
    if source.handle_tool_error or source.handle_validation_error:  # or a failure would pass for a result
        source = source.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
    parameters = _parameters(source)
    needs_call_id = _needs_call_id(source, parameters)

    def inputs(context: ToolContext[Any], args: Object) -> tuple[Object, Object]:
        config = {"configurable": {"user_id": context.user_id, "thread_id": context.thread_id}}
        if needs_call_id or args.get("type") == "tool_call":  # bare, such arguments would be taken for a whole call
            call_id = context.idempotency_key if needs_call_id else None
            return {"type": "tool_call", "name": source.name, "args": args, "id": call_id}, config
        return args, config

    def call(_context: ToolContext[Any], **args: Any) -> Any:
        return _output(source.invoke(*inputs(_context, args)))

    async def call_async(_context: ToolContext[Any], **args: Any) -> Any:
        return _output(await source.ainvoke(*inputs(_context, args)))

    # LangChain would run a sync function in the loop's small pool, which caps `parallel`.
    plain, coroutine = getattr(source, "func", None), getattr(source, "coroutine", None)
    returns_as_annotated = (plain or coroutine) and source.response_format == "content" and not needs_call_id
    defaults = {
        "name": source.name,
        "description": source.description,
        "parameters": parameters,
        "returns": Signature(coroutine or plain, {}).returns() if returns_as_annotated else None,  # type: ignore[arg-type]
    }
    made = tool(call if plain and not coroutine else call_async, **{**defaults, **options})
    made._is_external = True
    return made


def _parameters(source: Any) -> Object | type[BaseModel]:
    if source.args_schema is None and list(source.args) == ["tool_input"]:
        return create_model(source.name, __config__={"extra": "forbid"}, tool_input=(str, ...))
    schema = source.tool_call_schema
    if isinstance(schema, dict):
        return schema
    if not issubclass(schema, BaseModel):  # pydantic 1
        return dict(schema.schema())
    return create_model(source.name, __base__=schema, __cls_kwargs__={"extra": "forbid"})


def _needs_call_id(source: Any, parameters: Object | type[BaseModel]) -> bool:
    """Of the arguments that LangChain hides from a model, the call's id is the only one that we can supply."""
    shown, needed = getattr(parameters, "model_fields", {}), False
    for name, field in getattr(source.args_schema, "model_fields", {}).items():
        if "InjectedToolCallId" in repr(field.metadata):
            needed = True
        elif name not in shown and field.is_required():
            raise ConfigError(
                f"LangChain tool '{source.name}' needs '{name}' to be injected. "
                "Call it from a function of your own, which can take that value from ToolContext.deps."
            )
    return needed


def _output(result: Any) -> Any:
    if isinstance(result, dict) and isinstance(result.get("error"), Exception):  # how TavilySearch reports a fault
        raise result["error"]
    if getattr(result, "type", None) == "tool" and hasattr(result, "tool_call_id"):  # a ToolMessage
        if result.status == "error":
            raise RuntimeError(result.content)
        return result.content
    return result
