"""A task, and whether an answer to it is right. No model judges: an answer must state the expected facts."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

_NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:,\d{3})*(?:\.\d+)?")
_ADMISSION = re.compile(
    r"\b(cannot|unable|unknown|unavailable|not possible|no (\w+ )?(such|tool|data|information|record"
    r"|way|column|order|van)s?|not (be )?(available|found|find|exist|have|know|provide|include|contain|record"
    r"|list|specif|determin))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Task:
    """`facts` are numbers or words. With none, the answer must admit that the question cannot be answered."""

    kind: str
    request: str
    facts: tuple = ()
    id: str = ""
    toolset: Callable | None = None

    def build(self):
        return self.toolset(), []

    def accepts(self, answer):
        return all(states(answer, fact) for fact in self.facts) if self.facts else admits(answer)

    def verdict(self, status, response, ledger):
        if status != "done":  # such a turn lists its raw results, which is no answer
            return "stopped"
        return "right" if self.accepts(response) else "stopped" if admits(response) else "wrong"


def with_tools(tasks_by_toolset):
    return [
        replace(task, id=f"{toolset.__name__}-{number}", toolset=toolset)
        for toolset, tasks in tasks_by_toolset.items()
        for number, task in enumerate(tasks, 1)
    ]


def admits(answer):
    return bool(_ADMISSION.search(answer.replace("’", "'").replace("n't", " not").replace("ca not", "cannot")))


def states(answer, fact):
    if isinstance(fact, str):
        return bool(re.search(rf"\b{re.escape(fact)}s?\b", answer, re.IGNORECASE))
    return any(abs(float(number.replace(",", "")) - fact) < 0.0051 for number in _NUMBER.findall(answer))
