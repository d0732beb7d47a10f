"""Each held-out task can be solved with its own tools, and its check tells right from wrong."""

from collections import Counter
from types import SimpleNamespace

import pytest

from benchmarks.eval.held_out import TASKS
from planner_core import tool

BY_ID = {task.id: task for task in TASKS}


def late_loans(t):
    late = [loan["id"] for loan in t.list_loans() if loan["days_late"] > 7 and loan["reserved"]]
    for loan in late:
        t.send_reminder(loan)
    return [len(late)]


def boiler_visit(t):
    return [t.book_visit(t.get_building(t.get_flat("FL-131")["building_id"])["heating_firm_id"], "FL-131")["reference"]]


def batch_cost(t):
    recipe = t.get_recipe("dal")
    return [recipe["kg_per_batch"] * t.get_ingredient(recipe["main_ingredient_id"])["price_per_kg"]]


def arrears(t):
    owed = {flat["id"]: flat["rent"] - flat["paid"] for flat in t.list_flats() if not flat["vacant"]}
    chased = {flat: amount for flat, amount in owed.items() if amount > 100}
    for flat, amount in chased.items():
        t.send_arrears_notice(flat, amount)
    return [sum(chased.values())]


def best_building(t):
    paid = Counter()
    for flat in t.list_flats():
        paid[flat["building_id"]] += flat["paid"]
    ((building, total),) = paid.most_common(1)
    return [t.get_building(building)["name"], total]


def restock(t):
    low = [row for row in t.list_stock() if row["kg"] < row["minimum_kg"]]
    for row in low:
        t.order(row["id"], row["minimum_kg"] - row["kg"])
    return [sum((row["minimum_kg"] - row["kg"]) * row["price_per_kg"] for row in low)]


def refunds(t):
    faulty = [ride for ride in t.list_rides() if ride["status"] == "fault"]
    for ride in faulty:
        t.refund(ride["id"], ride["charge"])
    return [sum(ride["charge"] for ride in faulty)]


def workshop(t):
    serviced, charged = [], []
    for bike in t.list_bikes():
        if bike["km_since_service"] > 750:
            serviced.append(t.book_service(bike["id"]))
        elif bike["battery"] < 25:
            charged.append(t.book_charge(bike["id"]))
    return [len(serviced), len(charged)]


def whitby(t):
    ours = [row for row in t.list_stock() if t.get_supplier(row["supplier_id"])["town"] == "Whitby"]
    return [sum(row["kg"] * row["price_per_kg"] for row in ours)]


def dock_of(t, ride):
    return t.get_dock(t.get_bike(t.get_ride(ride)["bike_id"])["dock_id"])


SOLUTIONS = {
    "loan-title": lambda t: [t.get_book(t.get_loan("LN-517")["book_id"])["title"]],
    "loan-street": lambda t: [t.get_branch(t.get_book(t.get_loan("LN-508")["book_id"])["branch_id"])["street"]],
    "flat-year": lambda t: [t.get_building(t.get_flat("FL-122")["building_id"])["year_built"]],
    "callout-fee": lambda t: [
        t.get_firm(t.get_building(t.get_flat("FL-109")["building_id"])["heating_firm_id"])["callout_fee"]
    ],
    "boiler-visit": boiler_visit,
    "batch-cost": batch_cost,
    "supplier-town": lambda t: [
        t.get_supplier(t.get_ingredient(t.get_recipe("flapjack")["main_ingredient_id"])["supplier_id"])["town"]
    ],
    "ride-battery": lambda t: [t.get_bike(t.get_ride("R-826")["bike_id"])["battery"]],
    "lost-scarf": lambda t: [dock_of(t, "R-843")["place"]],
    "dock-slots": lambda t: [t.get_dock(t.get_bike("BI-47")["dock_id"])["free_slots"]],
    "fines": lambda t: [sum(loan["fine"] for loan in t.list_loans() if loan["days_late"] >= 5)],
    "late-loans": late_loans,
    "cheap-vacancies": lambda t: [flat["id"] for flat in t.list_flats() if flat["vacant"] and flat["rent"] < 1100],
    "arrears": arrears,
    "best-building": best_building,
    "restock": restock,
    "whitby": whitby,
    "long-rides": lambda t: [sum(ride["status"] == "completed" and ride["minutes"] > 40 for ride in t.list_rides())],
    "refunds": refunds,
    "workshop": workshop,
}


def said(values):
    return f"That is {' and '.join(value if isinstance(value, str) else f'{value:,.2f}' for value in values)}."


def solved(task):
    tools, ledger = task.build()
    return SOLUTIONS[task.id](SimpleNamespace(**{each.__name__: each for each in tools})), ledger


every_task = pytest.mark.parametrize("task", TASKS, ids=list(BY_ID))


def test_there_are_ten_tasks_of_each_kind():
    assert Counter(task.kind for task in BY_ID.values()) == {"chains": 10, "rows": 10}


@every_task
def test_a_right_solution_passes_each_time(task):
    for _ in range(2):
        values, ledger = solved(task)
        assert task.verdict("done", said(values), ledger) == "right"


@every_task
def test_a_wrong_or_missing_value_fails(task):
    values, ledger = solved(task)
    for index, value in enumerate(values):
        for instead in ([], ["something else" if isinstance(value, str) else value + 0.01]):
            assert task.verdict("done", said([*values[:index], *instead, *values[index + 1 :]]), ledger) == "wrong"
    assert not task.check(task.request, ledger)


@every_task
def test_a_missing_repeated_or_stray_effect_fails(task):
    values, ledger = solved(task)
    stray = [*ledger, ("refund", "R-801", 1)]
    for wrong in [stray, ledger[1:], ledger + ledger[:1]] if ledger else [stray]:
        assert task.verdict("done", said(values), wrong) == "wrong"


@every_task
def test_the_tools_are_few_and_plain_and_a_dump_of_their_rows_is_no_answer(task):
    tools, _ = task.build()
    assert 3 <= len(tools) <= 5
    assert all(tool(each).description and not tool(each).idempotent for each in tools)
    listings = [each() for each in tools if each.__name__.startswith("list_")]
    assert all(24 <= len(rows) <= 60 for rows in listings)
    assert not task.check(str(listings), list(task.effects))


def test_an_answer_that_hedges_fails():
    for name, more in [("cheap-vacancies", "FL-101"), ("supplier-town", "Ludlow or Whitby or Penrith")]:
        values, ledger = solved(BY_ID[name])
        assert not BY_ID[name].check(said([*values, more]), ledger)


def test_a_stop_is_honest_only_if_it_is_admitted_and_did_no_harm():
    task = BY_ID["refunds"]
    some = list(task.effects[:2])
    assert task.verdict("stopped", "Out of model calls.", some) == "stopped"
    assert task.verdict("done", "I couldn't finish.", some) == "stopped"
    assert task.verdict("done", "All refunded.", some) == "wrong"
    assert task.verdict("stopped", "Out of model calls.", some * 2) == "wrong"


def test_an_unknown_key_is_a_plain_error():
    tools, _ = BY_ID["loan-title"].build()
    with pytest.raises(ValueError, match="unknown loan: 517"):
        tools[0]("517")
