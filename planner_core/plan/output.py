"""`output_type`: an answer that is a validated value."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import pydantic
import pydantic_core

from planner_core.core.errors import ConfigError
from planner_core.core.fitting import fitted
from planner_core.core.limits import StopReason
from planner_core.core.schemas import notation, options, without_titles
from planner_core.core.signatures import ArgumentError, for_pydantic
from planner_core.core.values import Json, dumps
from planner_core.plan.reading import UnusableReply, final_array, final_object, whole_value, with_digits

_FENCED = re.compile(r"```[A-Za-z]*+\s(.*?)```", re.DOTALL)


class OutputType:
    def __init__(self, annotation: Any) -> None:
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(for_pydantic(annotation))
            self.schema = without_titles(self._adapter.json_schema())
        except (pydantic.PydanticUserError, pydantic_core.SchemaError, TypeError) as error:
            raise ConfigError(
                f"output_type={annotation!r} cannot be expressed in JSON. Use a pydantic model or a JSON type."
            ) from error
        self.notation = notation(self.schema, self.schema)
        self.allows_null = any(option.get("type") == "null" for option in options(self.schema, self.schema))

    def parse(self, value: Json) -> Any:
        """The Python value. Validating as JSON lets strict models take dates and enums as text."""
        try:
            return self._adapter.validate_json(dumps(value))
        except pydantic.ValidationError as error:
            faults = ArgumentError.from_pydantic(error)
            raise UnusableReply(f"the answer does not fit: {faults}", StopReason.INVALID_OUTPUT) from None

    def check(self, value: Json) -> Json:
        """The JSON value, if it fits."""
        value = self._with_digits(fitted(value, self.schema, self.schema))
        self.parse(value)
        return value

    def _with_digits(self, value: Json) -> Json:
        return with_digits(value, self.schema)

    def read(self, text: str) -> Json:
        """The JSON value in a reply, bare or as `{"answer": ...}`, if it fits."""
        try:
            value = whole_value(text)
        except (ValueError, RecursionError):
            value = self.find(text)
        if isinstance(value, dict) and value.keys() == {"answer"}:
            try:
                return self.check(value["answer"])
            except UnusableReply:
                if "answer" not in self.schema.get("properties", ()):
                    raise
        return self.check(value)

    def find(self, text: str) -> Json:
        """The JSON among other words: in the last fence, or the last array or object. Otherwise the text itself."""
        kinds = {option.get("type") for option in options(self.schema, self.schema)}
        if not kinds & {"string", None} and (fenced := _FENCED.findall(text)):
            with contextlib.suppress(ValueError, RecursionError):
                return whole_value(fenced[-1], strict=False)
        if "array" in kinds and (array := final_array(text)) is not None:
            return array
        return final_object(text) or text.strip()
