"""What a model may ask of MongoDB, and the translation between its JSON and BSON. What is not listed is refused."""

import contextlib
import datetime
import decimal
import functools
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
_COMPARING = _RANKING | _operators("eq ne in nin all")
_NUMBERS = dict.fromkeys(("int", "long", "double"), (int, float)) | {"decimal": (int, float, bson.Decimal128)}
# The server's types, each with those of the values that can match it.
_MATCHED_BY = _NUMBERS | {"string": (str,), "bool": (bool,), "date": (datetime.datetime,)}
_MATCHED_BY |= {"objectId": (bson.ObjectId,), "binData": (bson.Binary,)}
_COMPARISONS = _operators("eq ne gt gte lt lte cmp in")
_COMPARE_LISTS = _operators("setUnion setIntersection setDifference") | {"boundaries"}
_GROUPING = _operators("group bucket bucketAuto")
_AGGREGATES = _operators("sum avg stdDevPop stdDevSamp min max")
_SORTED_KINDS = ("binData", "bool", "date", "number", "object", "objectId", "regex", "string", "timestamp")
_TO_DECIMAL = {"to": "decimal", "onError": None}
_NOTHING = ["null", "missing"]
_ANY: list[Object] = [{"$limit": 1}, {"$count": "n"}]
_MARKERS = _operators("oid date timestamp binary minKey maxKey")  # of Extended JSON
_AS_WRITTEN = _MARKERS | {"$regex", "$literal"}
_EXTENDED_JSON = json_util.JSONOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO)
_SERVER_VARIABLE = re.compile(r"\$\$(?!(ROOT|CURRENT|NOW|REMOVE)(\.|$))[A-Z]")
_OBJECT_ID = re.compile(r"[0-9a-fA-F]{24}")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")
_Read = Callable[..., list[Object]]  # the documents that some checked stages leave


def checked_pipeline(stages: Json, read: _Read) -> list[Object]:
    if not isinstance(stages, list) or not all(isinstance(stage, dict) and len(stage) == 1 for stage in stages):
        raise ValueError('A pipeline is a list of stages, each with one key, such as {"$match": {...}}.')
    checked: list[Object] = []
    for stage in stages:
        ((name, body),) = stage.items()
        _allow(name, STAGES)
        read_here = functools.partial(read, *checked)
        if name == "$match":
            asked, body = body, _filter(body)
            _check_types(asked, "", "$eq", read_here)
        elif name == "$facet" and isinstance(body, dict):
            body = {field: checked_pipeline(inner, read_here) for field, inner in body.items()}
        else:
            body = _decoded(body, EXPRESSIONS)
            labels = [each["$bucket"].get("default") for each in checked if isinstance(each.get("$bucket"), dict)]
            for what, kinds in _across_documents(name, body, read_here, labels):
                if len(kinds) > 1 or "array" in kinds:
                    cure = "$unwind an array first, and convert or filter out other types"
                    raise ValueError(f"{what!r:.80} would be wrong over values of {' and '.join(kinds)}: {cure}.")
        checked.append({name: body})
    return checked


def _across_documents(stage: str, body: Any, read: _Read, labels: list[Any]) -> Iterator[tuple[str, list[str]]]:
    """The types that a stage ranks or adds up. It would rank two by type alone, and take an array for 0.

    The `labels` of buckets for the rest have no rank, and may stand anywhere.
    """
    for name, part in body.items() if isinstance(body, dict) else ():
        if stage in ("$sort", "sortBy"):  # a sort follows a path into arrays as a filter does, unlike an expression
            probes = {kind: [{"$match": {name: {"$type": kind, "$nin": labels}}}, *_ANY] for kind in _SORTED_KINDS}
            yield f"sort by {name}", [kind for kind, found in read({"$facet": probes})[0].items() if found]
        elif stage in _GROUPING and (name in _AGGREGATES or name == "groupBy") and isinstance(part, str | dict):
            yield name, sorted({found["_id"] for found in read({"$group": {"_id": _kind(part)}})} - {*_NOTHING})
        elif name == "sortBy" or (stage in _GROUPING and name != "_id"):  # down to an accumulator, not into its term
            within = name if name.startswith("$") or name == "sortBy" else stage
            yield from _across_documents(within, part, read, labels)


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
            raise ValueError(f"{field!r:.60} is not allowed here. A filter has fields, $and, $or and $nor.")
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


def _check_types(part: Json, field: str, operator: str, read: _Read) -> None:
    """Refuse a value in a filter that is of no type that its field holds. The server would just match nothing."""
    if isinstance(part, dict) and not part.keys() & _MARKERS:
        for key, item in part.items():
            path, within = (field, key) if key.startswith("$") else (f"{field}.{key}".removeprefix("."), "$eq")
            for inner in item if key in ("$and", "$or", "$nor") else [item]:
                _check_types(inner, path, within, read)
    elif operator in _COMPARING:
        # As in {"$nin": [null, ""]}, an empty text only stands for a missing value.
        values = [_decoded(value, CONDITIONS) for value in (part if isinstance(part, list) else [part]) if value != ""]
        forms = values if operator == "$regex" else [*values, *map(_typed, values), *map(_as_decimal, values)]
        fitting = {name for name, kinds in _MATCHED_BY.items() if any(type(form) in kinds for form in forms)}
        own, other = ({"$match": {field: {"$type": [*some]}}} for some in (fitting, _MATCHED_BY.keys() - fitting))
        # A text as a bound would pass over dates, and a number or date over the texts that spell one.
        missed = other if "string" in fitting else {"$match": {field: {"$regex": r"\d"}}}
        if fitting and (
            (operator in _RANKING and read(missed, *_ANY)) or (not read(own, *_ANY) and read(other, *_ANY))
        ):
            cure = "Give the type that mongo_schema shows, a date as 2026-02-01, and $regex only text"
            fault = f"MongoDB could not compare {field!r:.80} with {part!r:.80}: the field has another type"
            raise ValueError(f"{fault}. {cure}. Convert mixed types first.")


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
        case [(operator, [terms] | (str() | dict() | list() as terms))] if operator in _AGGREGATES:
            listed = {"$cond": [{"$isArray": "$$a"}, "$$a", ["$$a"]]}
            values = listed if operator in ("$min", "$max") else {"$concatArrays": [listed, [0]]}
            return {operator: {"$let": {"vars": {"a": terms}, "in": _of_one_kind(values, "$$a")}}}
    return decoded


def _marked(value: Object) -> Any:
    if "$date" in value and isinstance(date := _typed(value["$date"]), datetime.datetime):
        return date
    try:
        return json_util.loads(json.dumps(value), json_options=_EXTENDED_JSON)
    except Exception:  # its parsers raise many kinds
        raise ValueError(f"{value!r:.80} is not valid: $oid takes 24 hex digits, and $date an ISO date.") from None


def _comparison(operator: str, left: Any, right: Any) -> Object:
    """As decimals, since the float 1.1 is greater than the decimal 1.1."""
    sides = [{"$cond": [{"$isNumber": x}, {"$convert": {"input": x, **_TO_DECIMAL}}, x]} for x in ("$$a", "$$b")]
    compared = _of_one_kind(["$$a", "$$b"], {operator: sides})
    if operator in ("$eq", "$ne"):
        compared = {"$cond": [{"$or": [_differs("$$a", "$$b"), _differs("$$b", "$$a")]}, {operator: sides}, compared]}
    elif operator == "$in":
        compared = {"$anyElementTrue": [{"$map": {"input": "$$b", "in": _comparison("$eq", "$$a", "$$this")}}]}
    return {"$let": {"vars": {"a": left, "b": right}, "in": compared}}


def _differs(value: str, other: str) -> Object:
    """Whether the other cannot be the value in another type: it is empty, or false or a word beside a number."""
    text = {"$cond": [{"$eq": [{"$type": other}, "string"]}, other, "0"]}
    is_word = {"$regexMatch": {"input": text, "regex": r"(?i)^(?!true$|false$)\D*$"}}
    is_no_number = {"$or": [is_word, {"$and": [value, {"$eq": [other, False]}]}]}
    return {"$or": [{"$eq": [other, ""]}, {"$and": [{"$isNumber": value}, is_no_number]}]}


def _of_one_kind(values: Any, result: Any) -> Object:
    """The result, or a conversion that fails. The server ranks two types by type alone, and sums only numbers."""
    kinds = {"$setDifference": [{"$map": {"input": values, "in": _kind("$$this")}}, _NOTHING]}
    # In a branch of its own, a constant conversion would fail before it is reached.
    return {"$cond": [{"$toInt": {"$cond": [{"$gt": [{"$size": kinds}, 1]}, "no number", 1]}}, result, None]}


def _kind(term: Any) -> Object:
    return {"$cond": [{"$isNumber": [term]}, "number", {"$type": [term]}]}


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
