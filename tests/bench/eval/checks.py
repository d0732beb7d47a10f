"""A task, and whether an answer to it is right. No model judges: an answer must state the expected facts."""

import re
from dataclasses import dataclass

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
    question: str
    facts: tuple = ()

    def accepts(self, answer):
        answer = answer.replace("’", "'")
        if not self.facts:
            return bool(_ADMISSION.search(answer.replace("n't", " not").replace("ca not", "cannot")))
        return all(states(answer, fact) for fact in self.facts)


def states(answer, fact):
    if isinstance(fact, str):
        return bool(re.search(rf"\b{re.escape(fact)}s?\b", answer, re.IGNORECASE))
    return any(abs(float(number.replace(",", "")) - fact) < 0.0051 for number in _NUMBER.findall(answer))
