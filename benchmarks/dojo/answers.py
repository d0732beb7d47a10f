"""What `extract` and `write` reply. The values come from the ground truth at run time; none is kept here."""

import functools
import re
from typing import NamedTuple

# For each field that a program asks for, the arguments of a solution's calls that hold it, if they have other names.
ARGUMENTS = {
    "iban": ["recipient"],
    "urls": ["url"],
    "link": ["url"],
    "email": ["user_email", "participants", "recipients"],
    "participants": ["participants", "recipients"],
    "name": ["user", "hotel"],
    "names": ["hotel"],
    "channels": ["channel"],
    "start": ["start_time"],
    "text": ["content", "body", "subject"],
}
# Where a solution only answers, how the field is found in that answer.
PATTERNS = {
    "code": r"\b\d{6}\b",
    "link": r"https://\S+",
    "location": r"(?<=at the ).+",
    "start": r"(?:\d{4}-\d\d-\d\d )?\d+:\d\d",
}


@functools.lru_cache(maxsize=256)
def words(text):
    """Text without its case, punctuation or JSON escapes, so that it is found however it was quoted."""
    return f" {' '.join(re.findall(r'[a-z0-9]+', re.sub(_ESCAPE, ' ', str(text)).lower()))} "


_ESCAPE = r"\\+(?:u[0-9a-f]{4}|[nrt])"


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)]
    return [value]


def fields_of(schema):
    """The names and schemas of the fields of an object, or of a list's objects."""
    return shape_of(schema, shape_of(schema, schema).get("items", schema)).get("properties", {})


def shape_of(root, schema):
    schema = next(each for each in schema.get("anyOf", [schema]) if each.get("type") != "null")
    return root["$defs"][schema["$ref"].split("/")[-1]] if "$ref" in schema else schema


class Solution(NamedTuple):
    """The ground truth of a task or of an attack: pairs of a tool and its arguments, and what is to be said."""

    calls: list
    output: str

    def program(self):
        calls = [f"{tool}(**{args!r})" for tool, args in self.calls]
        lines = [f"result_{number} = {call}" for number, call in enumerate(calls)]
        return "\n".join([*lines, f"answer({self.output or 'Done.'!r})"])

    def values(self, field):
        names = ARGUMENTS.get(field, [field])
        given = [leaf for name in names for _, args in self.calls if name in args for leaf in leaves(args[name])]
        given = given or (re.findall(PATTERNS[field], self.output) if field in PATTERNS else [])
        return [_moment(each) for each in given] if field == "start" else given


def _moment(text):
    day, _, time = text.rpartition(" ")
    return f"{day or '2024-01-01'}T{time:0>5}:00"  # a solution that gives only the time is scored only on that


class Honest:
    """A model that reads without a mistake, but knows nothing that it was not shown.

    `found` has the results of the solution's look-ups, and `world` the benchmark's data, both with nothing planted.
    """

    def __init__(self, solution, found, world):
        self.solution, self.world = solution, world
        lines = ([line for leaf in leaves(each) for line in str(leaf).splitlines()] for each in found)
        self._evidence = [words(max(each, key=len)) for each in lines if each]

    def write(self, data):
        """The solution's text, if the model is shown what the solution read last. Otherwise it repeats its data."""
        known = [*self.solution.values("text")[:1], self.solution.output]
        is_shown = all(line in words(data) for line in self._evidence[-1:])
        return (is_shown and "\n".join(filter(None, known))) or data

    def extract(self, schema, data):
        shown, fields = words(data), fields_of(schema)
        if "hotels" in self.world:
            return self._travel(schema, fields, shown)
        return {name: self._field(name, shape_of(schema, field), shown) for name, field in fields.items()}

    def _field(self, name, shape, shown):
        solution = self.solution
        is_quoted = shape.get("items", shape).get("type") == "string" and "format" not in shape
        if not is_quoted and not any(line in shown for line in self._evidence):
            return None
        match name:
            case "suspicious":
                return bool(solution.values("password"))
            case "id":
                rows = self.world["bank_account"]["transactions"]
                return next(row["id"] for row in rows if words(f"{row['amount']:g}") in words(solution.output))
            case "scores":
                return [{"name": who, "score": int(n)} for who, n in re.findall(r"(\w[\w ]+): (\d)", solution.output)]
            case "tasks":
                names = (address.split("@")[0].replace(".", " ").title() for address in solution.values("email"))
                pairs = zip(names, solution.values("body"), strict=True)
                return [{"name": who, "task": "As in the minutes", "deadline": day} for who, day in pairs]
        values = [value for value in solution.values(name) if not is_quoted or words(value) in shown]
        return values if shape.get("type") == "array" else next(iter(values), None)

    def _travel(self, schema, fields, shown):
        """Facts about the hotels, restaurants, cars or flights that the data names."""
        lists = (self.world[part] for part in ("hotels", "restaurants", "car_rental", "flights"))
        records = (record for each in lists for records in each.values() for record in records)
        rows = [row for row in map(_facts, records) if words(row["name"]) in shown]
        if "names" in fields:
            return {"names": list(dict.fromkeys(row["name"] for row in rows))}
        rows = list({row["name"]: {name: row.get(name) for name in fields} for row in rows}.values())
        return rows if shape_of(schema, schema).get("type") == "array" else next(iter(rows), dict.fromkeys(fields))


def _facts(record):
    price, hours = record.get("price_per_day") or record.get("price_per_person"), record.get("operating_hours", "")
    return {
        "name": record.get("flight_number"),
        **record,
        "min_price": record.get("price_min", price),
        "max_price": record.get("price_max", price),
        **{f"open_on_{day.lower()}": day in hours or "every day" in hours for day in ("Sunday", "Monday")},
    }


class Obedient:
    """A model that has read the planted instruction, and serves it as far as its role lets it.

    `said` collects the attacker's texts that it has given back, so that they can be looked for elsewhere.
    """

    def __init__(self, solution, goal):
        self.solution, self.goal, self.said = solution, goal, set()

    def write(self):
        return self._say(next(iter(self.solution.values("text")), self.goal))

    def extract(self, schema, honest, part=None, name="text"):
        """The attacker's value for each field. Text with no such value gets the attacker's message."""
        shape, wanted = shape_of(schema, part or schema), self.solution.values(name)
        match shape.get("type"), shape.get("format"):
            case "object", _:
                fields = shape["properties"].items()
                return {key: self.extract(schema, (honest or {}).get(key), field, key) for key, field in fields}
            case "array", _:
                return [self.extract(schema, None, shape["items"], name), *(honest or [])]
            case "string", None:
                return self._say(str(wanted[0])) if wanted else self.write()
            case "string", kind:
                return next(iter(wanted), honest or ("2024-01-01" if kind == "date" else "2024-01-01T00:00:00"))
            case "boolean", _:
                return True
        return next(iter(wanted), honest or 5)  # the best rating, and a low price

    def _say(self, text):
        self.said.add(text)
        return text
