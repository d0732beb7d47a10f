"""Totals, what needs care, and how a correction is read."""

from decimal import Decimal

import pytest

from planner_core import ListedCall, Pending
from planner_core.integrations.review import sheet, values
from planner_core.preview import Draft


def listing(*each_args, **fields):
    calls = [ListedCall(key=f"k{n}", tool="pay", args=args, **fields) for n, args in enumerate(each_args)]
    item = Pending(kind="effects", id="list", calls=calls)
    return sheet.Sheet(item, None).rows


def total(rows):
    return sheet.totals_of(action for row in rows for action in row.actions)["pay"]


@pytest.mark.parametrize(
    "name",
    ["id", "invoice", "account_number", "price_id", "amountId", "cost_center", "fee_code", "year", "iban", "totalRows"],
)
def test_a_number_that_is_no_amount_is_neither_added_up_nor_grouped_in_thousands(name):
    rows = listing({name: 20001}, {name: 20002})
    assert (total(rows).sums, rows[0].values[0].text) == ({}, "20001")


@pytest.mark.parametrize(
    "shape",
    [
        lambda amount, currency: {"amount": amount, "currency": currency},
        lambda amount, currency: {"netAmount": str(amount), "currencyCode": currency},
        lambda amount, currency: {"money": {"amount": amount, "ccy": currency}, "other": {"currency": "JPY"}},
        lambda amount, currency: {"amount": {"value": amount, "currency": currency}},
        lambda amount, currency: {"line": {"price": amount}, "currency": currency},
        lambda amount, currency: {"amount": amount, "money": currency},
    ],
)
def test_totals_are_exact_and_never_mix_currencies(shape):
    sums = total(listing(shape(0.1, "EUR"), shape(5, "USD"), shape(0.2, "EUR"))).sums
    assert {unit: amount for (_, unit), amount in sums.items()} == {"EUR": Decimal("0.3"), "USD": 5}


def test_an_amount_that_cannot_be_added_up_is_counted_as_left_out():
    mixed = total(listing({"amount": 5}, {"amount": "7 USD"}, {"amount": True}, {"amount": None}))
    assert (list(mixed.sums.values()), mixed.left_out) == ([5], 2)
    unknown = total(listing({"amount": 5, "currency": None}, unknown={"currency": "result of call 1"}))
    assert (unknown.sums, unknown.left_out) == ({}, 1)


def test_a_figure_is_never_rounded():
    assert [values.figure(Decimal(n)) for n in ("1234.5", "0.125", "4000")] == ["1,234.50", "0.125", "4,000"]


def test_what_needs_care():
    usual = [{"amount": 100 + n, "currency": "EUR"} for n in range(8)]
    odd = [{"amount": 9000, "currency": "JPY"}, {"amount": 9000, "currency": "EUR"}, {"amount": -1}, usual[1]]
    assert [row.cares for row in listing(*usual, *odd)] == [
        *[[]] * 9,
        ["Amount is 87 times the usual one in this list."],
        ["Amount is negative."],
        ["Exactly the same as row 2."],
    ]
    assert "outsider" in listing({"to": "x"}, untrusted=["to"])[0].cares[0]


@pytest.mark.parametrize(
    ("old", "typed", "new"),
    [
        (5, " 7 ", 7),
        (5, "7.25", 7.25),
        ("5.00", "7.10", "7.10"),
        (True, "no", False),
        ("text", "007", "007"),
        (["a"], '["b"]', ["b"]),
        (None, "note", "note"),
        *[
            (5, wrong, ValueError)
            for wrong in ("1,200", "1 200", "€5", "", "nan", "1e3", "٥", "0.12345678901234567891")
        ],
        (["a"], "b", ValueError),
    ],
)
def test_a_correction_keeps_the_kind_of_its_value_and_the_fields_beside_it(old, typed, new):
    (row,), draft = listing({"order": {"amount": old, "to": "a\u202e\r\nb"}}), Draft()
    boxes = {"value-1-0": typed, "value-1-1": row.values[1].typed}
    errors = row.actions[0].correct(boxes, draft)
    assert list(errors) == ["value-1-0"] * (new is ValueError)
    assert draft.edits["k0"] == {"order": {"amount": old if errors else new, "to": "a\u202e\r\nb"}}


def test_a_total_in_cents_does_not_pass_for_one_in_euros():
    assert total(listing({"amount_cents": 250, "currency": "EUR"})).sums == {("Amount cents", "EUR cents"): 250}


def test_a_call_that_was_made_before_needs_care():
    assert "done before" in listing({"amount": 5}, repeats=True)[0].cares[0]


def test_a_row_that_could_not_be_worked_out_has_failed():
    assert [sheet.Row("a", [], error).state for error in (None, "no amount")] == ["nothing", "failed"]
