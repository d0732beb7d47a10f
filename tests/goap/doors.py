"""A small world for tests: get through a door without an alarm."""

from planner_core.goap import GOAPAction, GOAPGoal

GOAL = GOAPGoal("inside", {"inside": True})


def action(name, needs, effects, *reports, cost=1):
    """It logs its name in `args`, and gives its reports in turn, repeating the last."""
    reports = list(reports) or [None]

    def run(state, log):
        log.append(name)
        report = reports.pop(0) if len(reports) > 1 else reports[0]
        if isinstance(report, Exception):
            raise report
        return report

    return GOAPAction(name, needs, effects, cost, run)


def enter():
    return action("enter", {"open": True, "alarm": False}, {"inside": True})
