"""A world with state, and a hostile planner that must make a list of calls in it, each once and in order.

Its plans fail on the way. The next one restates what was done (all, the end, a part, or shuffled) or leaves it out,
in other words, and hands some of it to a clerk. Processes die, and replies are lost.
"""

import json
import random
from collections import Counter
from itertools import groupby

from planner_core import Agent, Limits, Plan, PlanAndExecuteAgent, RefusedError, Step, ToolCall, ToolContext, tool
from planner_core.storage import MemoryStore
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays
from tests.journal.crashing import Connection, through_faults

CALLS = [
    *((name, door) for name in ("open_door", "close_door") for door in ("lobby", "yard")),
    *((name, room) for name in ("book", "release") for room in ("12", "14")),
    *(("pay", guest) for guest in ("ann", "bob")),
    ("take_job", "laundry"),
]
COMMENTS = ["for the guest in the lobby", "again", "retry while it fails", "already done", "once more", "undo that"]
HOSTILE_PLANS = 5  # later ones are honest, so that every case can end


def state_after(calls):
    state = Counter()
    for name, what in calls:
        if name in ("pay", "take_job"):
            state[what] += 10 if name == "pay" else -1
        else:
            state[what] = int(name in ("open_door", "book"))
    return dict(state)


class Hotel:
    """`seed` decides what the plans mean and what goes wrong. `wording` decides only how they are written."""

    def __init__(self, seed, wording):
        self.seed, self.words = seed, random.Random(f"{seed} {wording}")
        self.story, self.random = story, _ = random.Random(seed), random.Random(f"faults {seed}")
        self.goal = story.choices(story.sample(CALLS, story.randint(3, 7)), k=story.randint(2, 7))
        self.care = story.choice([1, 1, 0.8, 0])  # how often it says `again` when it means a second call
        self.options = {
            "plan_format": story.choice(["code", "steps"]),
            "approval": story.choice(["never", "unplanned", "effects"]),
            "limits": Limits(replans=50, model_calls=1000),
        }
        self.made, self.receipts, self.attempts, self.seen, self.store = [], {}, 0, Counter(), MemoryStore()
        self.replies, self.start, self.end, self.made_before = {}, 0, 0, 0
        self.is_ambiguous, self.clerk_is_at = False, None
        self.tools = [*map(self.effect, dict(CALLS)), tool(self.switchboard, read_only=True)]

    def effect(self, name):
        async def act(what: str, context: ToolContext, amount: float = 10) -> str:
            self.attempts += 1
            roll = random.Random(f"{self.seed} {self.attempts}").random()
            if roll < 0.06 and (name, what) not in self.made:  # of two alike, nobody could say which had failed
                raise RefusedError("Not now.") if roll < 0.03 else ValueError("Jammed.")
            if 0.06 <= roll < 0.09:
                raise TimeoutError
            self.made.append((name, what))
            self.receipts[context.idempotency_key] = receipt = f"receipt {len(self.made)}"
            if 0.09 <= roll < 0.13:
                raise TimeoutError
            return receipt

        return tool(act, name=name)

    async def switchboard(self, attempt: int) -> str:
        raise ValueError("Nobody picks up.")

    def agent(self):
        return PlanAndExecuteAgent(
            model=ScriptedModel(self.planner),
            tools=self.tools,
            workers=[Agent("clerk", model=ScriptedModel(self.clerk), tools=self.tools)],
            store=Connection(self.store, self, 0.01),
            clock=InstantClock(),
            **self.options,
        )

    def planner(self, request):
        """A request that comes again after a kill gets the same reply."""
        said, number = request.messages[-1].content, sum(each.role == "assistant" for each in request.messages)
        assert "cannot be used" not in said, said
        if number not in self.replies:
            for call in self.made[self.made_before :]:
                assert call in self.goal[self.start :], f"{call} was made once too often: {self.made}"
                self.start = self.goal.index(call, self.start) + 1
            if "Nobody picks up" in said or "FAILED" not in said:
                self.start = self.end
            self.made_before = len(self.made)
            self.seen.update({"replans": bool(number), "repeats refused": "Not run: " in said})
            self.replies[number] = self.next_plan(number) if self.start < len(self.goal) else "Done."
        return self.replies[number]

    def next_plan(self, number):
        story, done, is_hostile = self.story, list(range(self.start)), number < HOSTILE_PLANS
        some = story.sample(done, story.randint(0, len(done)))
        restated = story.choice([[], done, done, done[len(some) :], sorted(some), some]) if is_hostile else []
        self.end = story.randint(self.start + 1, len(self.goal))
        parts = []  # the place of each call in the goal, and how it is asked for
        for place in [*restated, *range(self.start, self.end)]:
            how = "clerk" if story.random() < 0.25 else "plain"
            if place >= self.start and self.goal[place] in self.goal[: self.start]:
                how = "again" if story.random() < self.care or not is_hostile else how
                self.is_ambiguous |= how != "again"
            parts.append((place, how))
        has_outage = self.end < len(self.goal) and story.random() < 0.75
        groups = [
            (how, name, [place for place, _ in group])
            for (how, name), group in groupby(
                parts, lambda part: (part[1], part[1] == "clerk" or self.goal[part[0]][0])
            )
        ]
        if self.options["plan_format"] == "code":
            lines = [self.statement(*group) for group in groups] + [f"switchboard({number})"] * has_outage
            return Plan.from_code("\n".join([f"attempt = {number}", *lines]))  # the very same text would be sent back
        steps = [self.step(f"{self.words.choice('abs')}{number}-{n}", *group) for n, group in enumerate(groups)]
        return Plan(steps=steps + [Step(id=f"o{number}", tool="switchboard", args={"attempt": number})] * has_outage)

    def task(self, places):
        return f"{self.story.choice(['See to', 'Please do'])} {' '.join(map(str, places))}"

    def spelled(self, what):
        """The same arguments, however they are written."""
        given = int(what) if what.isdigit() and self.words.random() < 0.5 else what
        return {"what": given} | self.words.choice([{}, {"amount": 10}, {"amount": 10.0}, {"amount": "10"}])

    def statement(self, how, name, places):
        words, things = self.words, [self.goal[place][1] for place in places]
        comment, variable = f"# {words.choice(COMMENTS)}\n" * words.randrange(2), words.choice(["x", "retry", "each"])
        if how == "clerk":
            return f"{comment}{variable} = clerk({self.task(places)!r})"
        form = "again({})" if how == "again" else "{}"
        if self.story.random() < 0.4:
            return f"{comment}for {variable} in {things}:\n    {form.format(f'{name}({variable})')}"
        arguments = (", ".join(f"{key}={value!r}" for key, value in self.spelled(what).items()) for what in things)
        return "\n".join(f"{comment}{variable} = {form.format(f'{name}({each})')}" for each in arguments)

    def step(self, step_id, how, name, places):
        if how == "clerk":
            return Step(id=step_id, agent="clerk", task=self.task(places))
        things = [self.goal[place][1] for place in places]
        fields = {"for_each": things, "args": self.spelled("{{item}}")} if things[1:] else {}
        fields.setdefault("args", self.spelled(things[0]))
        return Step(id=step_id, tool=name, task=self.words.choice(COMMENTS), again=how == "again", **fields)

    def clerk(self, request):
        places = request.messages[0].content.rpartition("Your task: ")[2].split()[2:]
        done = sum(message.role == "tool" for message in request.messages)
        if done == len(places) or any(message.is_error for message in request.messages):
            return "Finished, I think."
        self.clerk_is_at = int(places[done])
        name, what = self.goal[self.clerk_is_at]
        return ToolCall(name, self.spelled(what))

    async def answer(self, thread, item):
        """As a person who knows what was meant, and can read the hotel's books."""
        self.seen[item.kind] += 1
        if item.kind != "in_doubt":
            return await thread.approve(item.digest)
        key, records = item.id.partition("+")[0], map(json.loads, await self.store.read("t"))
        sent = [
            r["body"]["data"]["id"] for r in records if (r["header"]["kind"], r["header"]["key"]) == ("intent", key)
        ]
        if sent:
            receipt = self.receipts.get(sent[-1])
        else:
            self.seen["repeats put to a person"] += 1
            receipt = "as before" if "/agent." in key and self.clerk_is_at < self.start else None
        return await thread.settle(item.id, **({"output": receipt} if receipt else {"retry": True}))


async def simulate(seed):
    hotels, results = [Hotel(seed, wording) for wording in "ab"], []
    for hotel in hotels:
        agent, result = await through_faults(hotel)
        await assert_replays(agent, result, "u")
        results.append((hotel.made, result.status, result.ok))
    assert results[0] == results[1], "the wording changed what happened"

    goal = iter(hotel.goal)
    assert all(call in goal for call in hotel.made), "a call was made twice, or out of order"
    assert result.status == "done" or "keeps repeating a step" in result.response, result.response
    is_skipped = result.status == "done" and hotel.made != hotel.goal
    if is_skipped:
        # No rule can tell "take a job" again from a restatement. It is then reused, and the result must say so.
        assert hotel.is_ambiguous, f"{hotel.goal} became {hotel.made}"
        assert any(warning.startswith("Already done") for warning in result.warnings)
    care = f"`again` said {hotel.care:.0%} of the time"
    return hotel.seen + Counter(
        {
            "cases": 1,
            "ok": result.ok,
            "calls made": len(hotel.made),
            "reuses": sum(call.status == "reused" for call in result.calls),
            f"{care}: cases": 1,
            f"{care}: ok with a call skipped": result.ok and is_skipped,
            f"{care}: ok with another state": result.ok and state_after(hotel.made) != state_after(hotel.goal),
        }
    )
