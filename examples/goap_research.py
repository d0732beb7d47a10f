"""Research a topic in a folder of notes. Search plans the steps; a model only writes the summary.

    PLANNER_MODEL=local python examples/goap_research.py "idempotency key" docs

If it is killed, the same command resumes it. Delete research.db to start afresh.
"""

import re
import sys
from functools import partial
from pathlib import Path

from planner_core import Agent, PlanAndExecuteAgent
from planner_core.goap import GOAPAction, GOAPGoal, GOAPPlanner

ENOUGH, MOST = 2, 5


def passages(folder, phrases):
    """The paragraphs that hold any of the phrases, those with the most first."""
    found = [
        {"file": path.name, "text": text.strip()[:600], "matches": matches}
        for path in sorted(Path(folder).rglob("*.md"))
        for text in path.read_text(errors="replace").split("\n\n")
        if (matches := sum(text.lower().count(phrase.lower()) for phrase in phrases))
    ]
    return sorted(found, key=lambda passage: -passage["matches"])[:MOST]


def search(state, folder):
    print("search", flush=True)
    results = passages(folder, [state.data["request"]])
    return state.copy(data={**state.data, "results": results, "searched": True, "results_poor": len(results) < ENOUGH})


def refine(state, folder):
    print("refine", flush=True)
    results = passages(folder, re.findall(r"\w{3,}", state.data["request"]))
    return {"results": results, "results_poor": not results}


def analyze(state, folder):
    print("analyze", flush=True)
    return {"sources": sorted({passage["file"] for passage in state.data["results"]})}


def build(model=None, store="sqlite:///research.db"):
    writer = Agent("Writer", model=model, instructions="Use only the results in the state. Write three sentences.")
    look = partial(GOAPAction, idempotent=True)  # it only reads, so it may run again after a crash
    # Analysis needs results that are not poor. So `refine` is in no plan until a search reports that they are.
    actions = [
        look("search", {"searched": False}, {"searched": True}, 2, search),
        look("refine", {"results_poor": True, "refined": False}, {"results_poor": False, "refined": True}, 1.5, refine),
        look("analyze", {"searched": True, "results_poor": False}, {"analyzed": True}, 1, analyze),
        GOAPAction("summarize", {"analyzed": True}, {"summarized": True}, 1, writer, description="Sum up the results"),
    ]

    def report(state):
        return f"{state.data['summarize_result']}\nSources: {', '.join(state.data['sources'])}"

    planner = GOAPPlanner(actions, GOAPGoal("summary", {"summarized": True}))
    return PlanAndExecuteAgent(strategy=planner.as_strategy(answer=report), model=model, store=store)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    topic, folder = sys.argv[1:]
    print(build().run_sync(topic, "researcher", turn_id=f"{topic} in {folder}", deps=folder).response)
