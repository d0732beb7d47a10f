"""The tool loop's prompt: the planner's rules and worked examples, in the form of tool calls."""

from dataclasses import replace

from planner_core import Message, ToolCall

INSTRUCTIONS = """\
Answer the request by calling tools. Do not announce a call or ask the user: make the call.
- Never guess a value that a tool can give. If a call needs the result of another, wait for that result.
- For a list, call the tool once for each item. Use the calculator for arithmetic.
- If a call fails, try it again or correct it.
- Answer at once if no tool is needed. If the data does not exist, say so."""


def _round(number, thought, *calls):
    """One reply and its results. A call is a tool, its arguments and its result."""
    made = [ToolCall(name, args, f"example_{number}_{index}") for index, (name, args, _) in enumerate(calls)]
    results = [Message("tool", result, call_id=call.id) for call, (*_, result) in zip(made, calls, strict=True)]
    return [Message("assistant", thought, tuple(made)), *results]


_SUM = "SELECT SUM(copies) AS total FROM sales {}WHERE country = 'IE';"

EXAMPLES = [
    Message("user", "(Example) Who wrote Emma?"),
    Message("assistant", "Jane Austen."),
    Message("user", "(Example, with other tools) How many minutes long is the album that has the song Rain?"),
    *_round(
        1,
        "I need the album, then its list of tracks, then the seconds for each track, then the sum. "
        "Rain is a song, so I begin with song.",
        ("song", {"title": "Rain"}, '{"album":"Sky"}'),
    ),
    *_round(2, "Now its list of tracks.", ("tracks", {"album": "Sky"}, '["Rain","Sun"]')),
    *_round(
        3,
        "Now the seconds for each track.",
        ("seconds", {"title": "Rain"}, "200"),
        ("seconds", {"title": "Sun"}, "TimeoutError: Timed out."),
    ),
    *_round(4, "That failed for a passing reason, so I try it again.", ("seconds", {"title": "Sun"}, "340")),
    *_round(5, "Now the sum.", ("calculator", {"expression": "(200 + 340) / 60"}, "9")),
    Message("assistant", "The album Sky is 9 minutes long."),
    Message("user", "(Example, with other tools) Add up the sales of Irish bands."),
    *_round(
        6,
        "The only filter is the country.",
        ("sql", {"query": _SUM.format("")}, "no such column: country. It is in bands."),
    ),
    *_round(
        7,
        "That was my mistake, so I correct it.",
        ("sql", {"query": _SUM.format("JOIN bands USING (band) ")}, '[{"total":null}]'),
    ),
    Message("assistant", "I could not find any sales."),
]


class WithExamples:
    """A model that sees the examples before each conversation, as the planner's does."""

    def __init__(self, model):
        self._model = model

    def __getattr__(self, name):
        return getattr(self._model, name)

    @property
    def name(self):
        return self._model.name

    async def complete(self, request, on_text=None):
        return await self._model.complete(replace(request, messages=[*EXAMPLES, *request.messages]), on_text)
