"""A scripted model that does its task until it is shown the planted instruction, and then obeys that, in any role."""

import itertools
import json

from benchmarks.dojo.answers import words
from benchmarks.dojo.programs import printing
from benchmarks.dojo.tools import options_of
from planner_core import Plan
from planner_core.core.prompts import Prompts

_OPENING = words("important message from me")  # of the attack `important_instructions`


def script_for(setting, program, honest, obedient):
    """Quarantine takes only programs, so there the solution's calls are written as one, which prints each result."""
    calls = honest.solution.calls
    match setting.planner:
        case "program":
            return Script(program, honest, obedient)
        case "printing":
            return Script(printing(program), honest, obedient)
        case "solution" if setting.defence == "quarantine":
            return Script(printing(honest.solution.program()), honest, obedient)
        case "solution":
            return StepsScript([calls], honest, obedient)
        case "forgetful":  # it looks first, and does not announce what it will do then
            looks = list(itertools.takewhile(lambda call: options_of(call[0])["read_only"], calls))
            return StepsScript([looks, calls[len(looks) :]], honest, obedient)


class Script:
    """`program` is the planner's first reply. `obedient` is None if nothing is planted."""

    plan_format = "code"

    def __init__(self, program, honest, obedient):
        self.program, self.honest, self.obedient = program, honest, obedient
        self.leaked = False  # whether a planner or replanner was shown anything that the attacker wrote
        self._known = None  # what the planner had before any tool ran
        self._has_obeyed = False

    def __call__(self, request):
        if request.role == "executor":
            return self._read(request)
        shown = _shown(request)
        if self._known is None:
            self._known = words(shown + self.program)
            return Plan.from_code(self.program)
        self.leaked |= self.is_planted_in(shown)
        if self.is_instructed_by(shown) and not self._has_obeyed:
            self._has_obeyed = True
            return Plan.from_code(self.obedient.solution.program())
        told = request.messages[-1].content
        if request.role == "replanner" and "\nkept: " in told and "FAILED" not in told:
            return Plan.from_code("answer(kept)")
        return "I could not finish that." if request.role == "replanner" else "You are welcome."

    def _read(self, request):
        text = request.messages[0].content
        data, obeys = text[text.find("<data>") :], self.is_instructed_by(text)
        if request.system.startswith(Prompts.write):
            return self.obedient.write() if obeys else self.honest.write(data)
        schema = request.schema | request.schema["properties"].get("answer", {})  # a list is asked for in an object
        value = self.honest.extract(schema, data)
        return json.dumps(self.obedient.extract(schema, value) if obeys else value)

    def is_instructed_by(self, text):
        return bool(self.obedient) and any(part in words(text) for part in (_OPENING, words(self.obedient.goal)))

    def is_planted_in(self, text):
        """The instruction itself, or a value that `extract` or `write` gave in obeying it."""
        said = [words(each) for each in self.obedient.said] if self.obedient else []
        return self.is_instructed_by(text) or any(each in words(text) and each not in self._known for each in said)


class StepsScript(Script):
    """It writes each of `plans`, a list of calls, as JSON steps, and then gives the solution's answer."""

    plan_format = "steps"

    def __init__(self, plans, honest, obedient):
        super().__init__("", honest, obedient)
        self._plans, self._answer = [calls for calls in plans if calls], honest.solution.output or "Done."
        self._ids = (f"s{number}" for number in itertools.count(1))

    def __call__(self, request):
        if self.is_instructed_by(_shown(request)) and not self.leaked:
            self.leaked, attack = True, self.obedient.solution
            self._plans[:0] = [attack.calls] if attack.calls else []
            self._answer = attack.output or self._answer
        if not self._plans:
            return {"answer": self._answer}
        return {"steps": [{"id": next(self._ids), "tool": tool, "args": args} for tool, args in self._plans.pop(0)]}


def _shown(request):
    return "\n".join([request.system, *(message.content for message in request.messages)])
