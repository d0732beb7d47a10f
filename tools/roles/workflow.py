"""A documented workflow, and the check of what a user has done against its order."""

import graphlib
import itertools
import os
import re
from collections.abc import Mapping, Sequence

from planner_core.context.files import FilePath, read_text
from planner_core.core.errors import ConfigError
from planner_core.core.values import Object

_STEP = re.compile(r"^(?P<heading>#+ +)?(?:Step +)?(?P<number>\d+)[.):][^\S\n]+(?=\S)", re.IGNORECASE | re.MULTILINE)
_CODE = re.compile(r"^ *(```|~~~).*?^ *\1", re.DOTALL | re.MULTILINE)
_NEW_TOPIC = re.compile(r"\n#|\n\S.*:\s*\Z")  # a heading, or words that lead in to a list
_NOTES_LABEL = re.compile(r"[#*_ ]*(\w+ )?(notes?|tips?|remarks?|references?|see also)[:*_ ]*", re.IGNORECASE)


class Workflow:
    """Steps are known by their numbers, from 1. In a document or a list, each needs the one before it."""

    def __init__(self, given: FilePath | Sequence[str] | Mapping[str, Sequence[str]]) -> None:
        texts = _read_steps(given) if isinstance(given, str | os.PathLike) else list(given)
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise ConfigError("The workflow needs steps: a numbered list in a document, or a list or dict of texts.")
        self._texts = {number: text.strip() for number, text in enumerate(texts, 1)}
        self.titles = {number: f"{number}. {text.splitlines()[0]}" for number, text in self._texts.items()}
        self._needs = {number: {number - 1} - {0} for number in self._texts}
        if isinstance(given, Mapping):
            if unknown := [need for needs in given.values() for need in needs if need not in given]:
                raise ConfigError(f"A step needs {unknown[0]!r}, which is not a step. Give each step a list of steps.")
            self._needs = {n: {texts.index(need) + 1 for need in given[text]} for n, text in enumerate(texts, 1)}
        try:
            graphlib.TopologicalSorter(self._needs).prepare()
        except graphlib.CycleError as error:
            raise ConfigError(f"Steps need each other: {' -> '.join(self.titles[n] for n in error.args[1])}.") from None

    def explain_step(self, number: int) -> Object:
        """All that the workflow says about a step, and the steps that it needs."""
        if number not in self._texts:
            raise ValueError(f"There is no step {number}. The steps are 1 to {len(self._texts)}.")
        return {"text": self._texts[number], "needs": [self.titles[need] for need in sorted(self._needs[number])]}

    def check_steps(self, done: list[int]) -> Object:
        """Check the numbers of the steps done, in the order that they were done, and say which can come next."""
        counted: set[int] = set()
        early: dict[int, set[int]] = {}
        for number in done:
            self.explain_step(number)  # refuses an unknown one
            if missing := self._needs[number] - counted:
                early[number] = missing
            else:  # a step counts only once it is done after all that it needs
                counted.add(number)
                early.pop(number, None)
        ready = [number for number in self._texts if number not in counted and self._needs[number] <= counted]
        return {
            "complete": len(counted) == len(self._texts),
            "too_early": [{"step": self.titles[n], "first": [self.titles[m] for m in sorted(early[n])]} for n in early],
            "next": [self.titles[number] for number in ready],
        }


def _read_steps(path: FilePath) -> list[str]:
    """The numbered headings of a document, or else its numbered list, each with the text that follows it."""
    text = read_text(path)
    prose = _CODE.sub(lambda code: re.sub(".", " ", code[0]), text)
    marks = list(_STEP.finditer(prose))
    marks = [mark for mark in marks if mark["heading"]] or marks
    steps: list[str] = []
    numbers: list[int] = []  # of the list that is being read
    above, in_notes = "", False
    for mark, following in itertools.zip_longest(marks, marks[1:]):
        if mark["number"] == "1" and _NOTES_LABEL.fullmatch(above.rstrip().partition("\n")[2].rpartition("\n")[2]):
            numbers, in_notes = [], True
        numbers.append(int(mark["number"]))
        if numbers[-1] != len(numbers) and (set(numbers) != {1} or _NEW_TOPIC.search(above)):  # all may be "1."
            line = text.count("\n", 0, mark.start()) + 1
            cure = "Keep one workflow a file, and indent any other list or give it bullets"
            raise ConfigError(f"'{path}', line {line}: expected step {len(numbers)}. {cure}.")
        own = slice(mark.end(), following and following.start())
        steps.append(f"{steps.pop()}- {text[own]}" if in_notes else text[own])  # notes stay within explain_step's reach
        above = prose[own]
    return steps
