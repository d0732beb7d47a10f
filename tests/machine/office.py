"""A small business with state, and a planner that says what it is told to."""

from planner_core import Agent, Plan, PlanAndExecuteAgent, RefusedError, ToolCall, tool
from planner_core.testing import ScriptedModel
from tests.helpers import assert_replays


class Office:
    """Each effect is logged. One that is in `refused` is refused once, and one in `failing` acts and then raises."""

    def __init__(self, refused=(), failing=()):
        self.log, self.refused, self.failing = [], list(refused), list(failing)

        @tool(read_only=True, trusted=True)
        def broken() -> str:
            raise ValueError("down")

        self.tools = [broken, *(self.effect(name) for name in ("pay", "mail", "door", "book"))]

    def effect(self, name, **options):
        async def function(what: str, memo: str = "") -> str:
            entry = f"{name} {what}"
            if entry in self.refused:
                self.refused.remove(entry)
                raise RefusedError("declined")
            self.log.append(entry)
            if entry in self.failing:
                self.failing.remove(entry)
                raise RuntimeError("bank said 504")
            return f"r{len(self.log)}"

        return tool(function, name=name, **options)

    def having(self, *tools):
        self.tools = list({each.name: each for each in (*self.tools, *map(as_tool, tools))}.values())
        return self

    def clerk(self, *replies, **options):
        return Agent("clerk", model=ScriptedModel(replies), tools=self.tools, **options)

    def hire(self, *replies, **options):
        """A text is a program, unless it ends in a full stop."""
        script = [Plan.from_code(it) if isinstance(it, str) and not it.endswith(".") else it for it in replies]
        self.model = ScriptedModel(script)
        model = {"model": self.model} if replies else {}
        self.agent = PlanAndExecuteAgent(
            **{"tools": self.tools, "plan_format": "code", "store": "memory", **model, **options}
        )
        self.thread = self.agent.thread("t", user_id="u")
        return self

    async def run(self, *replies, **options):
        return await self.hire(*replies, **options).ask()

    async def ask(self, request="go", code=None, **options):
        plan = code and Plan.from_code(code)
        return await self.checked(self.agent.run(request, "u", **{"thread_id": "t", "plan": plan, **options}))

    async def checked(self, move):
        result = await move
        await assert_replays(self.agent, result, "u")
        return result

    def settle(self, paused, **verdict):
        return self.checked(self.thread.settle(paused.pending[0].id, **verdict))

    def approve(self, paused, **options):
        return self.checked(self.thread.approve(paused.pending[0].digest, **options))

    @property
    def told(self):
        return self.model.requests[-1].messages[-1].content


def as_tool(function):
    return function if hasattr(function, "spec") else tool(function)


def pay(what):
    return ToolCall("pay", {"what": what})
