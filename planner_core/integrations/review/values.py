"""An argument as a person reads it and corrects it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from planner_core.core.visible import visible

Path = tuple[str, ...]

# Only a name can tell an amount from an id, so a number is added up only if its name ends like an amount's.
_AMOUNT = re.compile(r"(^| )(amount|total|subtotal|price|cost|fee|salary|cents)( (due|net|gross|eur|usd|gbp|chf))?$")
_UNIT = re.compile(r"\b(currency|ccy|curr?|unit|asset|coin|token|denomination)\b")
_CODE = re.compile("[A-Z]{3}")  # it may be a currency, and a total too many does no harm
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")


class Value(NamedTuple):
    """An argument, or a field of one. `before` is what it was, if it has been corrected."""

    path: Path
    name: str
    raw: Any
    text: str
    is_amount: bool  # by its name
    amount: Decimal | None  # if it can be added up
    unit: str
    before: str | None

    @property
    def typed(self) -> str:
        """What the box for correcting it begins with."""
        return "" if self.raw is None else visible(text_of(self.raw))

    def corrected(self, text: str) -> Any:
        """Typed text as a value of this one's kind. "1,200" means two things, so it is not guessed at."""
        if isinstance(self.raw, bool):
            return text == "yes"
        if self.amount is not None or isinstance(self.raw, int | float):
            if not _NUMBER.fullmatch(text := text.strip()):
                raise ValueError("Write a number such as 1250.50, with no commas, spaces or currency.")
            number = text if isinstance(self.raw, str) else float(text) if "." in text else int(text)
            if Decimal(str(number)) != Decimal(text):
                raise ValueError("That number has more digits than can be kept.")
            return number
        if isinstance(self.raw, str) or (self.raw is None and not text.startswith(("[", "{"))):
            return text
        try:
            return json.loads(text)
        except ValueError:
            raise ValueError('Keep the brackets, quotes and commas, as in ["one", "two"].') from None


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """`pay_invoice` and `payInvoice` as "Pay invoice"."""
    spaced = re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", name).strip().capitalize() or name
    return re.sub(r"(?i)\b(id|iban|bic|url|vat|sku|eur|usd|gbp|chf)\b", lambda word: word[0].upper(), spaced)


def figure(amount: Decimal) -> str:
    """Never rounded, since it is what will be sent."""
    return f"{amount:,.2f}" if amount.as_tuple().exponent == -1 else f"{amount:,f}"


def text_of(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "(none)", True: "yes", False: "no"}[value]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _leaves(args: Mapping[str, Any], under: Path = ()) -> Iterator[tuple[Path, Any]]:
    for name, value in args.items():
        yield from _leaves(value, (*under, name)) if isinstance(value, dict) and value else [((*under, name), value)]


@lru_cache(maxsize=4096)
def _meaning(path: Path) -> tuple[str, str]:
    """A field's name in words, and whether it is an amount, a unit or neither."""
    name, last = " › ".join(map(words, path)), words(path[-1]).lower()
    if len(path) > 1 and last == "value":
        last = words(path[-2]).lower()
    return name, "amount" if _AMOUNT.search(last) else "unit" if _UNIT.search(last) else ""


def values_of(args: Mapping[str, Any], before: Mapping[str, Any], unknown: Mapping[str, str]) -> list[Value]:
    leaves, earlier = dict(_leaves(args)), dict(_leaves(before))
    units = [path for path in leaves if _meaning(path)[1] == "unit"]
    units = units or [path for path, raw in leaves.items() if isinstance(raw, str) and _CODE.fullmatch(raw)]
    values = []
    for path, raw in leaves.items():
        (name, kind), text, amount, unit = _meaning(path), unknown.get(path[0]) or text_of(raw), None, ""
        if kind == "amount" and _NUMBER.fullmatch(text):
            own = [each for each in units if each[:-1] == path[:-1]] or units
            if not any(each[0] in unknown for each in own):
                amount, unit = Decimal(text), " / ".join(text_of(leaves[each]) for each in own)
                text, unit = figure(amount), f"{unit} cents" if unit and "cents" in name.lower().split() else unit
        was = text_of(earlier.get(path)) if path[0] in before and earlier.get(path) != raw else None
        if was and kind == "amount" and _NUMBER.fullmatch(was):
            was = figure(Decimal(was))
        values.append(Value(path, name, raw, text, kind == "amount", amount, unit, was))
    return values
