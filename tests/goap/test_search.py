import math
import os
import random
import subprocess
import sys
from collections import Counter

import pytest

from planner_core import ConfigError, PlannerError
from planner_core.goap import GOAPAction, GOAPGoal, GOAPPlanner, GOAPState, NoPlanError, SearchLimitError
from tests.goap import problems
from tests.goap.problems import brute_force, price, strips, true


def names(actions, goal, state=None, **options):
    goal = goal if isinstance(goal, GOAPGoal) else GOAPGoal("goal", goal)
    return [action.name for action in GOAPPlanner(actions, goal, **options).plan(GOAPState(state or {}))]


def searched(actions, goal, state, **options):
    try:
        return price(GOAPPlanner(actions, goal, **options).plan(state), goal, state)
    except NoPlanError:
        return None


@pytest.mark.parametrize("first_seed", [0, *(pytest.param(n * 1000, marks=pytest.mark.slow) for n in range(1, 5))])
def test_agrees_with_brute_force_on_random_problems(first_seed):
    lengths = Counter()
    for seed in range(first_seed, first_seed + 1000):
        problem = problems.random_problem(random.Random(seed))
        expected = brute_force(*problem)
        assert searched(*problem) == expected, seed
        assert (searched(*problem, optimal=False) is None) == (expected is None), seed
        lengths[expected and min(expected[1], 4)] += 1
    assert min(lengths[kind] for kind in (None, 0, 1, 2, 3, 4)) >= 30


@pytest.mark.parametrize(
    "problem",
    [
        problems.gripper(4),
        problems.blocks(4, seed=1),
        problems.blocks(5),
        problems.blocks(4, cyclic=True),
        problems.crafting(3, 4, seed=0),
        problems.one_ticket(3),
    ],
    ids=["gripper", "4 blocks", "5 blocks", "ring of blocks", "crafting", "one ticket"],
)
def test_agrees_with_brute_force_on_the_classic_families(problem):
    expected = brute_force(*problem)
    assert searched(*problem) == expected
    assert (searched(*problem, optimal=False) is None) == (expected is None)


LARGE = problems.awkward_blocks(15) | {f"random {seed}": problems.random_blocks(15, seed) for seed in range(6)}


@pytest.mark.parametrize("name", LARGE)
def test_the_quick_search_stacks_15_blocks_in_few_states_and_few_moves(name):
    _, length = searched(*problems.shuffled(LARGE[name], seed=0), optimal=False, max_states=3000)
    assert length <= 4 * 15  # what it takes to put every block on the table and then in its place


def test_the_quick_search_may_cost_more_and_its_tool_says_so():
    actions = [strips("taxi", [], ["there"], cost=9), strips("ticket", [], ["t"]), strips("bus", ["t"], ["there"])]
    assert names(actions, {"there": True}) == ["ticket", "bus"]
    assert names(actions, {"there": True}, optimal=False) == ["taxi"]
    finder = GOAPPlanner(actions, GOAPGoal("there", {"there": True}), optimal=False).as_tool()
    assert "not always the cheapest" in finder.description


def test_only_the_optimal_search_suggests_the_quick_one():
    for optimal in (True, False):
        with pytest.raises(SearchLimitError) as caught:
            names(*problems.blocks(9), max_states=10, optimal=optimal)
        assert ("optimal=False" in str(caught.value)) == optimal


def test_independent_goals_and_irrelevant_actions_do_not_multiply_the_states():
    assert len(names(*problems.independent(40), max_states=200)) == 120
    assert len(names(*problems.chain(30, irrelevant=300), max_states=40)) == 30


def test_pruning_comes_back_after_a_stretch_where_order_matters():
    puzzle, solved, start = problems.gripper(3)
    errands, done, _ = problems.independent(12)
    gate = GOAPAction("gate", solved.conditions, true(*(f"at{n}-0" for n in range(12))))
    assert len(names([*puzzle, gate, *errands], done, start, max_states=20_000)) == 9 + 1 + 36


def test_a_goal_that_holds_needs_no_action():
    assert names([strips("a", [], ["x"])], {"x": True, "y": False}, {"x": True}) == []
    assert names([], {}) == []


def test_one_action_that_meets_several_goals_is_not_overestimated():
    actions = [strips(name, [], [name]) for name in "xyz"] + [strips("key", [], ["k"]), strips("all", ["k"], "xyz")]
    assert names(actions, true(*"xyz")) == ["key", "all"]


def test_actions_repeat_and_undo_each_other():
    actions = [
        GOAPAction("fill", {"bucket": False}, {"bucket": True}),
        *(GOAPAction(f"pour{n}", {"bucket": True, "level": n}, {"bucket": False, "level": n + 1}) for n in range(2)),
    ]
    assert names(actions, {"level": 2}, {"level": 0}) == ["fill", "pour0", "fill", "pour1"]


def test_a_free_action_is_not_run_for_nothing():
    actions = [strips("detour", [], ["d"], cost=0), strips("via", ["d"], ["x"]), strips("direct", [], ["x"])]
    assert names(actions, {"x": True}) == ["direct"]


def test_other_data_is_ignored_even_under_the_name_of_a_fact():
    state = {"rows": [1, 2], "x": {"nested": True}, "connection": object()}
    assert names([strips("a", [], ["x"])], {"x": True}, state) == ["a"]


def test_a_tie_goes_to_the_action_listed_first():
    actions = [strips("b", [], ["x"]), strips("a", [], ["x"])]
    assert (names(actions, {"x": True}), names(actions[::-1], {"x": True})) == (["b"], ["a"])


@pytest.mark.slow
def test_ties_break_the_same_way_in_every_process():
    code = (
        "from tests.goap.problems import *; from planner_core.goap import *; actions, goal, state = gripper(3);"
        "print(*(action.name for action in GOAPPlanner(actions, goal).plan(state)))"
    )
    for seed in "12":
        printed = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed})
        assert printed.decode().split() == names(*problems.gripper(3))


def test_no_plan_names_what_nothing_can_reach():
    with pytest.raises(NoPlanError, match="nothing can make opened=true. No action has the effect key=true") as caught:
        names(*problems.missing_fact(2))
    assert caught.value.unreachable == {"opened": True}


def test_no_plan_blames_no_condition_when_each_can_be_reached_alone():
    with pytest.raises(NoPlanError, match="every order") as caught:
        names(*problems.one_ticket(20), max_states=500)
    assert caught.value.unreachable == {}


def test_a_spent_budget_is_not_a_proof():
    with pytest.raises(SearchLimitError, match="Raise max_states") as caught:
        names(*problems.blocks(6), max_states=100)
    assert isinstance(caught.value, PlannerError) and not isinstance(caught.value, NoPlanError)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        *((lambda cost=cost: GOAPAction("a", {}, {}, cost), "cost") for cost in (-1, math.nan, math.inf, "1", None)),
        (lambda: GOAPAction(" ", {}, {}), "name"),
        (lambda: GOAPAction("a", ["x"], {}), "preconditions must be a dict"),
        (lambda: GOAPAction("a", {}, {"x": [1]}), "effects must map"),
        (lambda: GOAPAction("a", {}, {}, run="search"), "run must be"),
        (lambda: GOAPGoal("g", {"x": math.nan}), "conditions must map"),
        (lambda: GOAPState(["x"]), "A state is"),
        (lambda: names([strips("a", [], "x"), strips("a", [], "y")], {}), "Two actions are named 'a'"),
        (lambda: names(["a"], {}), "list of GOAPAction"),
        (lambda: names([], {}, max_states=0), "max_states"),
        (lambda: names([], {}, optimal="no"), "optimal must be"),
        (lambda: GOAPPlanner([], {"x": True}), "GOAPGoal"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_a_copy_shares_no_dict_with_its_state():
    data = {"x": True}
    state = GOAPState(data)
    data["x"] = state.copy().data["x"] = False
    assert (state.data, state.copy(data={"y": 1}).data, state.copy(data={}).data) == ({"x": True}, {"y": 1}, {})
