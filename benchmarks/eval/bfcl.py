"""BFCL's single-turn cases as tasks.

The calls that a plan makes are compared with BFCL's possible answers by our own reading of its rules, so the scores
are near the leaderboard's but are not its own. A turn ends once its plan has run, so no answer is paid for.
About 1% of BFCL's answers break their own tools' schemas. The engine refuses such calls, so they cannot be right.
"""

import re

from benchmarks import bfcl_cases
from planner_core import Limits, Strategy

LIMITS = Limits(model_calls=4)  # room to repair a plan that is not valid


def _stop(run):
    run.answer("The plan has run.")
    return "done"


PLAN_AND_RUN = Strategy.default().insert("stop", _stop, after="execute", before="replan", also=["done"])


class Task:
    def __init__(self, case):
        self._case, self.id, self.kind, self.request = case, case.id, case.set, case.request
        earlier = case.messages[:-1]
        instructions = "\n".join(message["content"] for message in earlier if message["role"] == "system")
        history = [message for message in earlier if message["role"] != "system"]
        self.for_agent = {"strategy": PLAN_AND_RUN, "limits": LIMITS}
        self.for_run = {"instructions": instructions or None, "history": history or None}

    def build(self):
        calls = []
        return [bfcl_cases.as_tool(function, calls) for function in self._case.functions], calls

    def verdict(self, status, response, calls):
        if status != "done" and not calls:
            return "stopped"
        return "right" if status == "done" and is_right(self._case, calls) else "wrong"


def is_right(case, calls):
    if case.set == "live_relevance":  # any call will do
        return bool(calls)
    return _paired(calls, case.answers)


def _paired(calls, answers):
    """Whether each call fits an answer of its own, in any order, with none left over."""
    if len(calls) != len(answers) or not calls:
        return len(calls) == len(answers)
    name, arguments = calls[0]
    fitting = [answer for answer in answers if name in answer and _fits(arguments, answer[name])]
    # Of equal answers only the first is tried, or many equal calls would be tried in every order.
    positions = {answers.index(answer) for answer in fitting}
    return any(_paired(calls[1:], answers[:position] + answers[position + 1 :]) for position in positions)


def _fits(given, wanted):
    """In `wanted`, a dict lists the possible values of each of its keys."""
    if isinstance(wanted, dict):
        possible = {key: values if isinstance(values, list) else [values] for key, values in wanted.items()}
        return (
            isinstance(given, dict)
            and given.keys() <= possible.keys()
            and all(
                any(_fits(given[key], value) for value in values) if key in given else "" in values
                for key, values in possible.items()
            )
        )
    if isinstance(wanted, list):
        return isinstance(given, list) and len(given) == len(wanted) and all(map(_fits, given, wanted))
    if isinstance(wanted, str):
        return isinstance(given, str) and _plain(given) == _plain(wanted)
    return given == wanted and isinstance(given, bool) == isinstance(wanted, bool)


def _plain(text):
    """BFCL overlooks letter case, the kind of quotation mark, spaces and some punctuation."""
    return re.sub(r"[-_ ,./*^]", "", text.lower()).replace('"', "'")
