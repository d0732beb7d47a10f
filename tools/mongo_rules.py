"""What a model may ask of MongoDB, and the translation between its JSON and BSON. What is not listed is refused."""

import contextlib
import datetime
import decimal
import json
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import bson
from bson import json_util

from planner_core.core.values import Json, Object


def _operators(names: str) -> frozenset[str]:
    return frozenset(f"${name}" for name in names.split())


# No stage here reads another collection or writes, and no operator runs JavaScript.
STAGES = _operators(
    "match project addFields set unset group sort limit skip count unwind sortByCount bucket bucketAuto replaceRoot "
    "replaceWith facet"
)
CONDITIONS = _operators("eq ne gt gte lt lte in nin not exists type regex options mod all size elemMatch")
EXPRESSIONS = _operators(
    "sum avg min max count first last push addToSet stdDevPop stdDevSamp median percentile firstN lastN top bottom "
    "topN bottomN add subtract multiply divide mod abs ceil floor round trunc pow sqrt exp ln log10 "
    "eq ne gt gte lt lte cmp and or not in cond ifNull switch let literal type isNumber isArray "
    "concat toLower toUpper trim split substrCP strLenCP regexMatch "
    "size arrayElemAt slice filter map concatArrays setUnion setIntersection setDifference sortArray mergeObjects "
    "objectToArray arrayToObject year month week isoWeek dayOfMonth dayOfWeek dayOfYear hour minute dateToString "
    "dateFromString dateTrunc dateDiff dateAdd dateSubtract convert toString toInt toLong toDouble toDecimal toBool "
    "toDate toObjectId"
)
_NEGATIONS = _operators("ne nin not")
_MAY_COMPARE_ORDER = _operators("gt gte lt lte not elemMatch")
_RANKING = _operators("gt gte lt lte regex")
_STORED_TYPES = {"date": datetime.datetime, "objectId": bson.ObjectId, "decimal": bson.Decimal128}
_STORED_TYPES |= {"binData": bson.Binary, "int": int, "long": int, "double": float}
_COMPARISONS = _operators("eq ne gt gte lt lte cmp in")
_COMPARE_LISTS = _operators("min max setUnion setIntersection setDifference") | {"boundaries"}
_MARKERS = _operators("oid date timestamp binary minKey maxKey")  # of Extended JSON
_AS_WRITTEN = _MARKERS | {"$regex", "$literal"}
_EXTENDED_JSON = json_util.JSONOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO)
_SERVER_VARIABLE = re.compile(r"\$\$(?!(ROOT|CURRENT|NOW|REMOVE)(\.|$))[A-Z]")
_OBJECT_ID = re.compile(r"[0-9a-fA-F]{24}")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")


def checked_pipeline(stages: Json) -> list[Object]:
    if not isinstance(stages, list) or not all(isinstance(stage, dict) and len(stage) == 1 for stage in stages):
        raise ValueError('A pipeline is a list of stages, each with one key, such as {"$match": {...}}.')
    checked = []
    for stage in stages:
        ((name, body),) = stage.items()
        _allow(name, STAGES)
        if name == "$match":
            bounds, body = list(_text_bounds(body, "")), _filter(body)
            checked += [_refusal(field, text) for field, text in bounds]
        elif name == "$facet" and isinstance(body, dict):
            body = {field: checked_pipeline(inner) for field, inner in body.items()}
        else:
            body = _decoded(body, EXPRESSIONS)
        checked.append({name: body})
    return checked


def _allow(name: str, allowed: frozenset[str]) -> None:
    if name not in allowed:
        raise ValueError(f"{name!r:.60} is not allowed here. Use: {' '.join(sorted(allowed))}")


def _filter(query: Json) -> Object:
    if not isinstance(query, dict):
        raise ValueError('A filter is an object, such as {"total": {"$gt": 5}}.')
    clauses: list[Object] = []
    for field, condition in query.items():
        if field in ("$and", "$or", "$nor") and isinstance(condition, list):
            clauses.append({field: [_filter(part) for part in condition]})
        elif field.startswith("$"):
            raise ValueError(
                f"{field!r:.60} is not allowed here. A filter has fields, and lists under $and, $or, $nor."
            )
        elif isinstance(condition, dict) and condition.keys() & CONDITIONS and "$options" not in condition:
            for operator, operand in condition.items():
                _allow(operator, CONDITIONS)
                if operator == "$elemMatch" and isinstance(operand, dict) and not operand.keys() & CONDITIONS:
                    clauses.append({field: {operator: _filter(operand)}})
                else:
                    clauses.append(_in_stored_types(field, operator, {operator: _decoded(operand, CONDITIONS)}))
        else:
            clauses.append(_in_stored_types(field, "$eq", _decoded(condition, CONDITIONS)))
    return {"$and": clauses} if clauses else {}


def _text_bounds(part: Json, field: str) -> Iterator[tuple[str, str]]:
    """Each field that a filter ranks against a text, with that text; or searches with a pattern, with no text."""
    for key, item in part.items() if isinstance(part, dict) else ():
        if key in _RANKING and isinstance(item, str):
            yield field, "" if key == "$regex" else item
        for inner in item if isinstance(item, list) else [item]:
            yield from _text_bounds(inner, field if key.startswith("$") else f"{field}.{key}".removeprefix("."))


def _refusal(field: str, text: str) -> Object:
    """A stage that fails where a field has a type that the text cannot take. A filter would just match nothing."""
    read = {type(_typed(text)), type(_as_decimal(text))}
    others = [name for name, kind in _STORED_TYPES.items() if kind not in read]
    values = {"$cond": [{"$isArray": f"${field}"}, f"${field}", [f"${field}"]]}
    check = {"$cond": [{"$in": [{"$type": "$$this"}, others]}, {"$toInt": {"$type": "$$this"}}, 1]}
    return {"$match": {"$expr": {"$map": {"input": values, "in": check}}}}


def _in_stored_types(field: str, operator: str, condition: Any) -> Object:
    """Results show ids, dates and decimals as text or floats, so in a filter those stand for either type."""
    typed = _converted(condition, _typed)
    decimals = _converted(typed, _as_decimal)
    join = "$and" if operator in _NEGATIONS else "$or"
    forms = [{field: condition}] if typed == condition else [{field: condition}, {field: typed}]
    if decimals == typed:
        return {join: forms}
    if operator not in _MAY_COMPARE_ORDER:
        return {join: [*forms, {field: decimals}]}
    # The float 1.1 is greater than the decimal 1.1, so a bound must be of the field's own type.
    is_decimal = {field: {"$type": "decimal"}}
    return {"$or": [{"$and": [is_decimal, {field: decimals}]}, {"$nor": [is_decimal], join: forms}]}


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _AS_WRITTEN else _converted(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_converted(item, convert) for item in value]
    return convert(value)


def _typed(value: Any) -> Any:
    if isinstance(value, str) and _OBJECT_ID.fullmatch(value):
        return bson.ObjectId(value)
    if isinstance(value, str) and _UUID.fullmatch(value):
        return bson.Binary.from_uuid(uuid.UUID(value))
    if isinstance(value, str) and _DATE.fullmatch(value):
        with contextlib.suppress(ValueError):
            return datetime.datetime.fromisoformat(f"{value}-01" if len(value) == 7 else value)
    return value


def _as_decimal(value: Any) -> Any:
    """The decimal that this float or text spells, if there is one."""
    with contextlib.suppress(decimal.DecimalException, ValueError):
        return bson.Decimal128(str(value)) if isinstance(value, float | str) else value
    return value


def _decoded(value: Json, allowed: frozenset[str]) -> Any:
    """A copy with `$oid`, `$date` and the like as BSON values, once every operator in it has been found in the list."""
    if isinstance(value, list):
        return [_decoded(item, allowed) for item in value]
    if isinstance(value, str) and allowed is EXPRESSIONS and _SERVER_VARIABLE.match(value):
        raise ValueError(f"{value!r:.60} is not allowed here.")
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and value.keys() <= _MARKERS:
        return _marked(value)
    for key, item in value.items():
        if key.startswith("$"):
            _allow(key, allowed)
        if key in _COMPARE_LISTS and isinstance(item, list) and _converted(item, _typed) != item:
            raise ValueError(f'In {key}, give the type: {{"$date": ISO}}, {{"$oid": hex}} or {{"$literal": text}}.')
    decoded = {key: _decoded(item, allowed) for key, item in value.items()}
    match list(decoded.items()):
        case [(operator, [left, right])] if allowed is EXPRESSIONS and operator in _COMPARISONS:
            return _comparison(operator, left, right)
    return decoded


def _marked(value: Object) -> Any:
    if "$date" in value and isinstance(date := _typed(value["$date"]), datetime.datetime):
        return date
    try:
        return json_util.loads(json.dumps(value), json_options=_EXTENDED_JSON)
    except Exception:  # its parsers raise many kinds
        raise ValueError(f"{value!r:.80} is not valid: $oid takes 24 hex digits, and $date an ISO date.") from None


def _comparison(operator: str, left: Any, right: Any) -> Object:
    """An expression ranks values of two types by their types alone: every date is later than the text "2999-01-01".

    So a value is read in the other's type where results would show both alike. Any other two types have no order.
    """
    if operator == "$in":
        each = {"$map": {"input": "$$b", "in": _comparison("$eq", "$$a", "$$this")}}
        return {"$let": {"vars": {"a": left, "b": right}, "in": {"$anyElementTrue": [each]}}}
    compared: Object = {operator: ["$$a", "$$b"]}
    if operator not in ("$eq", "$ne"):
        kinds = [{"$cond": [{"$isNumber": name}, "number", {"$type": name}]} for name in ("$$a", "$$b")]
        differ = {"$gt": [{"$size": {"$setDifference": [kinds, ["null", "missing"]]}}, 1]}
        compared = {"$cond": [differ, {"$toInt": {"$type": "$$a"}}, compared]}  # that conversion always fails
    aligned = {"$let": {"vars": {"a": _like("$$a", "$$b"), "b": _like("$$b", "$$a")}, "in": compared}}
    return {"$let": {"vars": {"a": left, "b": right}, "in": aligned}}


def _like(value: str, other: str) -> Object:
    types = {"$concat": [{"$type": value}, " ", {"$type": other}]}
    convertible = {"$in": [types, ["string date", "string objectId", "string decimal", "double decimal"]]}
    converted = {"$convert": {"input": value, "to": {"$type": other}, "onError": value}}
    uuid_as_text = {"$cond": [{"$eq": [types, "binData string"]}, {"$toString": value}, value]}
    return {"$cond": [convertible, converted, uuid_as_text]}


def as_json(document: Object) -> Any:
    return json.loads(json.dumps(document, default=_plain), parse_constant=lambda name: str(float(name)))


def _plain(value: Any) -> Any:
    """Ids and dates become plain text, which any other tool can take. What else JSON lacks becomes Extended JSON."""
    if isinstance(value, datetime.datetime):
        return value.astimezone(datetime.UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, bson.Decimal128):
        exact = value.to_decimal()
        return float(exact) if exact.is_finite() and decimal.Decimal(f"{float(exact):.15g}") == exact else str(exact)
    if isinstance(value, bson.Binary) and value.subtype == bson.binary.UUID_SUBTYPE:
        return str(value.as_uuid())
    if isinstance(value, bson.DBRef):
        return value.as_doc()
    return str(value) if isinstance(value, bson.ObjectId) else json_util.default(value)
