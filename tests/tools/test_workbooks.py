"""Excel workbooks, as a spreadsheet program or a script leaves them."""

import datetime
import io
import sys
import zipfile

import openpyxl
import pytest

from planner_core import ConfigError
from planner_core.tools import read_rows
from planner_core.tools.database import Database

SALES = [["Day", "Shop", "Amount"], [datetime.date(2026, 2, 1), "Mill", 1.234], [datetime.date(2026, 2, 3), "Depot", 5]]
ROWS = [{"day": "2026-02-01", "shop": "Mill", "amount": 1.234}, {"day": "2026-02-03", "shop": "Depot", "amount": 5}]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


@pytest.fixture
def ask(tmp_path):
    def ask(book, query="SELECT * FROM book", edits=(), without=None, **options):
        book.save(saved := io.BytesIO())
        with zipfile.ZipFile(saved) as source, zipfile.ZipFile(tmp_path / "book.xlsx", "w") as copy:
            for name in set(source.namelist()) - {without}:
                content = source.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
                for old, new in edits:
                    content = content.replace(old, new)
                copy.writestr(name, content)
        warnings = []
        return Database(tmp_path / "book.xlsx", **options).query(query, warnings=warnings), " ".join(warnings)

    return ask


def test_one_sheet_is_named_after_the_file(ask):
    book = workbook(Sheet1=SALES, Sheet2=[])
    book["Sheet1"]["XFD1048576"].number_format = "0.00"
    assert ask(book) == ask(book, decimal=",", day_first=True) == (ROWS, "")


def test_titles_margins_and_totals_are_not_data(ask):
    rows = [["Sales report"], [], *SALES, ["Total", None, "=SUM(D5:D6)"]]
    found, warnings = ask(workbook(S=[[], *([None, *row] for row in rows)]))
    assert found == ROWS and "not read as data: Sales report / Total" in warnings


def test_several_sheets(ask):
    book = workbook(Q1=SALES, Q2=SALES, Scraps=[[1, 2.5], [3, 4.5]], Old=SALES)
    book["Old"].sheet_state = "hidden"
    found, warnings = ask(book, "SELECT * FROM book_q1 UNION ALL SELECT * FROM book_q2")
    assert found == ROWS * 2
    assert "hidden sheet 'Old' was left out" in warnings and "[Scraps]' has no header" in warnings


def test_cells_mean_what_the_sheet_shows(ask):
    moment, long = datetime.datetime(2026, 1, 2, 3, 4), datetime.timedelta(hours=30)
    book = workbook(
        S=[["group", "zip", "share", "at", "took", "ok"], ["A", 1234, 0.07, moment, long, True], [None, 98101]]
    )
    book["S"]["B2"].number_format, book["S"]["C2"].number_format = "00000", "0%"
    book["S"].merge_cells("A2:A3")
    first, second = ask(book)[0]
    assert list(first.values()) == ["A", "01234", 7, "2026-01-02 03:04:00", "30:00:00", 1]
    assert second["group"] == "A"


def test_a_formula_gives_its_saved_result_and_never_a_silent_zero(ask):
    book = workbook(S=[["n", "twice"], [1, "=A2*2"], [2, "=A3*2"]])
    saved = [(b"A2*2</f><v>", b"A2*2</f><v>2"), (b"A3*2</f><v>", b"A3*2</f><v>4")]
    assert ask(book, "SELECT sum(twice) AS n FROM book", saved) == ([{"n": 6}], "")
    assert "no saved result, in 2 cells from B2" in ask(book)[1]
    assert "every formula's saved result is 0" in ask(book, edits=[(b"<v></v>", b"<v>0</v>")])[1]
    with pytest.raises(ValueError, match="'twice' is text, such as '=A2"):
        ask(book, "SELECT sum(twice) FROM book")


@pytest.mark.parametrize(
    ("shown_as", "value"),
    [("#,##0_%_)", 1500), ('0"%"', 1500), (r"0\%", 1500), ("0*%", 1500), ("[Red]0.0%", 150000), ("0.00%", 150000)],
)
def test_only_a_real_percent_sign_scales_a_number(shown_as, value, ask):
    book = workbook(S=[["shop", "n"], ["Mill", 1500]])
    book["S"]["B2"].number_format = shown_as
    assert ask(book)[0] == [{"shop": "Mill", "n": value}]


def test_numbers_and_text_are_what_excel_shows(ask):
    book = workbook(S=[["note", "n", "id"], ["a_x000D_\nb", 7.25, 77]])
    edits = [(b"7.25", b"3.3000000000000003"), (b">77<", b">12345678901234567<")]
    assert ask(book, "SELECT * FROM book WHERE n <= 3.3", edits)[0] == [
        {"note": "a\nb", "n": 3.3, "id": 12345678901234567}
    ]


@pytest.mark.parametrize(
    "notes",
    [
        [["Acme Ltd", None, "Confidential"]],
        [["Acme Ltd", "Sales", "Draft"], []],
        [["Printed", datetime.date(2026, 3, 1), "by Finance"], ["Region", "North"]],
        [["Acme Ltd", "Sales", None, None, "Page 1"]],
    ],
)
def test_notes_in_several_cells_are_not_the_header(notes, ask):
    assert ask(workbook(S=[*notes, *SALES]))[0] == ROWS


def test_a_header_of_three_rows_with_merged_groups(ask):
    head = [
        ["Shop", "Plan", None, None, None, "Actual"],
        [None, *["H1", None, "H2", None] * 2],
        [None, *["Kg", "Eur"] * 4],
    ]
    book = workbook(S=[*head, ["Mill", *range(8)], ["Depot", *range(10, 18)]])
    for cells in ("A1:A3", "B1:E1", "F1:I1", "B2:C2", "D2:E2", "F2:G2", "H2:I2"):
        book["S"].merge_cells(cells)
    query = "SELECT shop, plan_h2_kg AS a, actual_h2_eur AS b FROM book"
    assert ask(book, query)[0] == [{"shop": "Mill", "a": 2, "b": 7}, {"shop": "Depot", "a": 12, "b": 17}]


@pytest.mark.parametrize("line", [2, 3])
def test_a_remark_beside_one_row_gets_a_column(line, ask):
    book = workbook(S=SALES)
    book["S"][f"F{line}"] = "check this"
    assert ask(book)[0] == [{**row, "column_4": "check this" if n == line else None} for n, row in enumerate(ROWS, 2)]


def test_a_merged_key_is_in_each_row_and_a_merged_amount_counts_once(ask):
    book = workbook(
        S=[["Order no", "Item", "Qty", "Freight"], [1001, "lamp", 1, 9], [None, "desk", 2], [1002, "mat", 5, 4]]
    )
    book["S"].merge_cells("A2:A3")
    book["S"].merge_cells("D2:D3")
    query = "SELECT sum(qty) AS qty, sum(freight) AS freight FROM book WHERE order_no = 1001"
    assert ask(book, query)[0] == [{"qty": 3, "freight": 9}]
    with pytest.raises(ValueError, match="'order_no' repeats a merged cell"):
        ask(book, "SELECT sum(order_no) FROM book")


STRICT = [
    (b"schemas.openxmlformats.org/spreadsheetml/2006/main", b"purl.oclc.org/ooxml/spreadsheetml/main"),
    (
        b"schemas.openxmlformats.org/officeDocument/2006/relationships",
        b"purl.oclc.org/ooxml/officeDocument/relationships",
    ),
]


@pytest.mark.parametrize(
    "saved",
    [
        {"without": "xl/styles.xml"},
        {"edits": STRICT},
        {"edits": [(b"<fill><patternFill /></fill>", b"<fill/>"), (b'<color theme="1"', b'<color rgb="red"')]},
        {"edits": [(f' r="{cell}"'.encode(), b"") for cell in ("A1", "B1", "A2", "B2", "1", "2")]},
    ],
    ids=["no styles", "strict", "bad styles", "no addresses"],
)
def test_files_of_other_writers(saved, ask):
    assert ask(workbook(S=[["shop", "n"], ["Mill", 2.5]]), **saved) == ([{"shop": "Mill", "n": 2.5}], "")


def test_refusals(ask, monkeypatch, tmp_path):
    (tmp_path / "locked.xlsx").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600))
    with pytest.raises(ConfigError, match="has a password"):
        Database(tmp_path / "locked.xlsx")
    (book := workbook(S=SALES))["S"]["XFD1048576"] = "stray"
    with pytest.raises(ConfigError, match="cells, to XFD1048576"):
        ask(book)
    with pytest.raises(ConfigError, match="is empty"):
        ask(workbook(S=[]))
    with pytest.raises(ConfigError, match="line 2, column 'day'.*two ways"):
        ask(workbook(S=[["shop", "day"], ["Mill", "01/02/2026"]]))
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ConfigError, match=r"planner-core\[xlsx\]"):
        ask(workbook(S=SALES))


@pytest.mark.parametrize(
    "other", ["[$¥-411]0", '0.00 "kr"', "#,##0\\ €", "[$R-1C09] 0", "[$CHF]\\ 0", '#,##0 "Ft"', '"Rp"#,##0.00']
)
def test_currencies_that_only_formats_show_are_not_added_up(other, ask):
    book = workbook(S=[["shop", "n"], ["Mill", -5.125], ["Depot", 600]])
    book["S"]["B2"].number_format, book["S"]["B3"].number_format = '_("$"* #,##0.00_)', other
    with pytest.raises(ValueError, match="it mixes"):
        ask(book, "SELECT sum(n) FROM book")
    for same in (other, "[$-409]0", "0\\ _€"):
        book["S"]["B2"].number_format = same
        assert ask(book, "SELECT sum(n) AS n FROM book") == ([{"n": 594.875}], "")


@pytest.mark.parametrize("titles", [("March", "February"), ("February", "March")])
def test_read_rows_never_takes_another_sheet_for_one_that_is_refused(titles, tmp_path):
    sheets = {"March": [["name", "due"], ["new", "01/03/2026"]], "February": SALES}
    workbook(**{title: sheets[title] for title in titles}).save(path := tmp_path / "pay.xlsx")
    with pytest.raises(ConfigError, match=r"Choose one with table=.*March\]', line 2"):
        read_rows(path)
    with pytest.raises(ConfigError, match=r"March\]', line 2, column 'due'.*day_first"):
        read_rows(path, table="pay_march")
    assert read_rows(path, table="pay_march", day_first=True) == [{"name": "new", "due": "2026-03-01"}]
    assert read_rows(path, table="pay_february", warn=print) == ROWS


@pytest.mark.parametrize("amounts", [(5, 7), ("$5.00", "$7.00")])
def test_a_merged_amount_is_never_counted_twice(amounts, ask, tmp_path):
    book = workbook(S=[["no", "ship", "item"], [1001, amounts[0], "x"], [None, None, "y"], [1002, amounts[1], "z"]])
    book["S"].merge_cells("A2:A3")
    ask(book)
    assert [row["no"] for row in read_rows(tmp_path / "book.xlsx")] == [1001, 1001, 1002]
    book["S"].merge_cells("B2:B3")
    for query in (
        "SELECT sum(ship) FROM book",
        "SELECT sum(s) FROM (SELECT t AS s FROM (SELECT ship * 1 AS t FROM book))",
        "WITH a(s) AS (SELECT ship FROM book) SELECT avg(s) FROM a",
        "SELECT sum(s) FROM (SELECT 0 AS s UNION ALL SELECT ship FROM book)",
    ):
        with pytest.raises(ValueError, match="repeats a merged cell"):
            ask(book, query)
    assert ask(book, "SELECT sum(s) AS n FROM (SELECT max(ship) AS s FROM book GROUP BY no)")[0] == [{"n": 12}]
    with pytest.raises(ConfigError, match="a merged number in 'ship'"):
        read_rows(tmp_path / "book.xlsx")
    book = workbook(S=[["item", "ship"], ["x", amounts[0]], ["y"], ["z", amounts[1]]])
    book["S"].merge_cells("B2:B3")
    assert ask(book, "SELECT sum(ship) AS n FROM book")[0] == [{"n": 12}]


@pytest.mark.parametrize(
    ("shown_as", "cells", "values"),
    [
        ("0.00", [7, -2], [7.0, -2.0]),
        ("#,##0.00", [2026, 5], [2026.0, 5.0]),
        ("#,##0", [7, 2], [7, 2]),
        ("0.00E+00", [7, 2], [7.0, 2.0]),
        ('#,##0.0,"K"', [1500, 2000], [1500.0, 2000.0]),
        (r"00000\-0000", [12345678, 902101234], ["012345678", "902101234"]),
        ('0#" "##" "##', [61234, 5], ["061234", "000005"]),
        ("00000;@", [1067, 90210], ["01067", "90210"]),
    ],
)
def test_a_format_says_what_kind_of_value_a_cell_holds(shown_as, cells, values, ask):
    book = workbook(S=[["shop", "n"], *(["Mill", cell] for cell in cells)])
    book["S"]["B2"].number_format = book["S"]["B3"].number_format = shown_as
    assert repr([row["n"] for row in ask(book)[0]]) == repr(values)


def test_a_text_cell_among_numbers_is_a_number_unless_two_would_become_one(ask):
    rows = [["item", "price"], ["a", "12.50"], ["b", 100], ["c", 9.99]]
    query = "SELECT price FROM book ORDER BY price"
    assert ask(workbook(S=rows), query) == ([{"price": 9.99}, {"price": 12.5}, {"price": 100}], "")
    with pytest.raises(ValueError, match="'12.50' is saved as text"):
        ask(workbook(S=[*rows, ["d", 12.5]]), query)
    with pytest.raises(ValueError, match="'1.200' is saved as text"):
        ask(workbook(S=[*rows, ["d", "1.200"], ["e", 7]]), query)


def test_a_column_of_text_cells_is_never_sorted_or_matched_as_text(ask):
    book = workbook(S=[["item", "price"], ["a", "12.50"], ["b", "100"], ["c", "9.99"], ["d", 20]])
    for query in (
        "* FROM book ORDER BY price DESC",
        "item, price FROM book ORDER BY 2",
        "* FROM (SELECT price AS p FROM book) ORDER BY p",
        "item FROM book WHERE price = 12.5",
        "item FROM book WHERE price IN (12.5, 1)",
    ):
        with pytest.raises(ValueError, match="is text, such as .* decimal='.'"):
            ask(book, f"SELECT {query}")
    for rest, items in {
        "ORDER BY CAST(price AS REAL)": "cadb",
        "ORDER BY item DESC": "dcba",
        "WHERE price = '12.50'": "a",
        "WHERE CAST(price AS REAL) = 12.5": "a",
    }.items():
        assert "".join(row["item"] for row in ask(book, f"SELECT * FROM book {rest}")[0]) == items


def test_a_text_cell_keeps_its_last_zero(ask):
    book = workbook(S=[["shop", "code", "n"], ["Mill", "1.10", "1.5"], ["Depot", "2.20", "7"]])
    rows, warnings = ask(book)
    assert [(row["code"], row["n"]) for row in rows] == [("1.10", 1.5), ("2.20", 7)] and "decimal='.'" in warnings
    assert ask(book, "SELECT sum(code) AS n FROM book")[0] == [{"n": 3.3}]
    assert ask(book, "SELECT max(code) AS n FROM book", decimal=".") == ([{"n": 2.2}], "")
