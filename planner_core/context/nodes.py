"""The host application's named data, and the part of it that one agent may read."""

from collections import ChainMap, UserDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Literal, Protocol

from planner_core.core.errors import ConfigError, describe
from planner_core.core.signatures import ToolContext
from planner_core.core.values import Json, Object, as_text, dumps, shorten, to_value

_PAGE_ROWS = 50
_PAGE_CHARS = 5_000  # so that a page reaches the model whole


@dataclass(frozen=True)
class DataNode:
    """A value with what is known about it. A `value` that is a function is called only when it is read."""

    value: Any = None
    doc: str = ""
    code: str = ""
    dependencies: Sequence[str] = ()

    def read(self) -> Any:
        return self.value() if callable(self.value) else self.value


class NodeSource(Protocol):
    """What `nodes=` takes. A dict is one."""

    def __getitem__(self, node_id: str, /) -> Any:
        """A `DataNode` or a bare value; or `KeyError`."""


@dataclass(frozen=True)
class ContextSettings:
    """What the prompt shows of each node. With `on_demand`, the agent can fetch the rest with a tool."""

    docs: bool = True
    values: bool = True
    code: bool = False
    dependencies: bool = False
    max_rows: int = 5
    max_chars: int = 1_000
    on_demand: bool = True

    def __post_init__(self) -> None:
        for name in ("max_rows", "max_chars"):
            if type(count := getattr(self, name)) is not int or count < 0:
                raise ConfigError(f"ContextSettings.{name} must be a whole number of zero or more, got {count!r}.")


class NodeView(UserDict[str, DataNode]):
    """The listed nodes, from the first source that has each. No other node shows, even as a dependency."""

    def __init__(self, listed: Iterable[str], *sources: Any) -> None:
        self.data: Any = MappingProxyType(dict.fromkeys(listed))
        self._offered = ChainMap(*(source for source in sources if source is not None))

    def __getitem__(self, node_id: str) -> DataNode:
        if node_id not in self:
            raise KeyError(f"{node_id!r} is not among this agent's nodes: {', '.join(self) or 'it has none'}")
        try:
            node = found if isinstance(found := self._offered[node_id], DataNode) else DataNode(found)
        except KeyError:
            raise ConfigError(f"'{node_id}' is in context_node_ids, but not on offer. Pass it in nodes=.") from None
        except TypeError as error:
            raise ConfigError(f"nodes= must give a node for nodes[id], as a dict does ({error}).") from error
        return replace(node, dependencies=[other for other in node.dependencies if other in self])


def outline(nodes: Mapping[str, DataNode], settings: ContextSettings) -> str:
    """The nodes as text for a prompt."""
    lines = []
    for node_id, node in nodes.items():
        parts = {
            "doc": settings.docs and node.doc,
            "depends on": settings.dependencies and ", ".join(node.dependencies),
            "code": settings.code and node.code,
        }
        if settings.values:
            parts |= _preview(node, settings.max_rows)
        lines.append(f"Node {node_id}")
        lines += [f"  {name}: {shorten(part, settings.max_chars)}" for name, part in parts.items() if part]
    return "\n".join(lines)


def read_node(
    node_id: str,
    context: ToolContext[Any],
    part: Literal["value", "doc", "code", "dependencies"] = "value",
    offset: int = 0,
) -> Object:
    """Read a part of one of the application's nodes. If the result has a "next_offset", there is more from there."""
    if offset < 0:
        raise ValueError("offset cannot be negative")
    node = context.nodes[node_id]
    whole = node.read() if part == "value" else getattr(node, part)
    if (rows := _rows(whole, offset, offset + _PAGE_ROWS)) is not None:
        while len(rows) > 1 and len(dumps(rows)) > _PAGE_CHARS:
            rows.pop()
        page: Json = rows
    else:
        value = to_value(whole)
        if not offset and len(as_text(value)) <= _PAGE_CHARS:
            return {part: value}
        whole = as_text(value)
        page = whole[offset : offset + _PAGE_CHARS]
    end = offset + len(page)
    return {"total": len(whole), **({"next_offset": end} if end < len(whole) else {}), part: page}


def _preview(node: DataNode, max_rows: int) -> dict[str, str]:
    try:
        value = node.read()
        if (rows := _rows(value, 0, max_rows)) is None:
            return {"value": dumps(to_value(value))}
    except Exception as error:  # a broken node is often what the user is asking about
        return {"value cannot be read": describe(error)}
    return {f"value ({len(rows):,} of {len(value):,} rows)": dumps(rows)}


def _rows(value: Any, start: int, stop: int) -> list[Json] | None:
    """Some rows of a list, array or data frame, converting no others. None for any other value."""
    if hasattr(value, "iloc"):
        value = value.iloc[start:stop]
        if value.ndim == 1 and (any(value.index.names) or value.index.dtype.kind not in "iu"):  # a series with labels
            value = value.to_frame()
    elif isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0:
        value = value[start:stop]
    else:
        return None
    return list(to_value(value))
