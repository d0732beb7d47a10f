"""Data files as people save them read the same as clean ones, or are refused by cause."""

import csv
import io
import json
import random

import pytest

from planner_core import ConfigError
from planner_core.tools import tables

HEADER = "zip,day,item,price\n"
BODY = '01234,2026-01-05,Café,1249.5\n98101,2026-02-17,"Desk, oak",-3\n'
CLEAN = HEADER + BODY
ROWS = [
    {"zip": "01234", "day": "2026-01-05", "item": "Café", "price": 1249.5},
    {"zip": "98101", "day": "2026-02-17", "item": "Desk, oak", "price": -3},
]
SAVED = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "split accents": CLEAN.replace("é", "e\u0301"),
    "european": "zip;day;item;price\n01234;05.01.2026;Café;1.249,50\n98101;17.02.2026;Desk, oak;−3\n",
    "american": HEADER + '01234,"Jan 5, 2026",Café,"$1,249.50"\n98101,2/17/26,"Desk, oak",($3.00)\n',
    "tabs": "zip\tday\titem\tprice\n01234\t5 Jan 2026\tCafé\t1 249,5\n98101\t2026/02/17\tDesk, oak\t3-\n",
    "hint": "sep=|\nzip|day|item|price\n01234|05/01/2026|Café|１２４９.５\n98101|17/02/2026|Desk, oak|-3e0\n",
    "title": "Sales\n" + CLEAN,
    "title with a comma": "Sales, first quarter\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "export details": "Report,Sales\nExported,2026-03-01\n\n" + CLEAN,
    "colons": "Exported:,2026-03-01,By:,sales\nzip:,day:,item:,price:\n" + BODY,
    "groups": "Where,,,Money\n" + CLEAN,
    "units": HEADER + ",,,$\n" + BODY,
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "padding": 'Zip , DAY,Item ,Price\n01234 , 2026-01-05, Café ,1249.5\n98101,2026-02-17, "Desk, oak" ,-3',
    "total": CLEAN + "Total,,,1246.5\n",
    "footnote": CLEAN + "\nPrices include tax\n",
    "joined files": CLEAN.replace("98101", "\ufeff" + HEADER + "98101"),
    "fence": f"```csv\n{CLEAN}```\n",
}
JSON = {
    "rows": json.dumps(ROWS),
    "utf-16": json.dumps(ROWS, indent=2).encode("utf-16"),
    "lines": "\n".join(map(json.dumps, ROWS)),
    "wrapped": json.dumps({"count": 2, "result": {"data": ROWS}}),
    "columns": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "numbers as text": json.dumps([{**ROWS[0], "price": "1249.50"}, ROWS[1]]),
}


@pytest.fixture
def load(tmp_path):
    def load(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tables(tmp_path / name, **options)

    return load


@pytest.fixture
def rows(load):
    return lambda *args, **options: load(*args, **options)[0]("SELECT * FROM data")


@pytest.mark.parametrize("form", SAVED)
def test_csv_forms(form, rows):
    assert rows(SAVED[form]) == ROWS


@pytest.mark.parametrize("form", JSON)
def test_json_forms(form, rows):
    assert rows(JSON[form], "data.JSON") == ROWS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "n/a"], [1, None, None]),
        (["NA", "DE"], ["NA", "DE"]),
        (["1,234", "12,34,567"], [1234, 1234567]),
        (["12%", "0.5%"], [12, 0.5]),
        (["$5", "€5"], ["$5", "€5"]),
        (["TRUE", "false"], [1, 0]),
        (["10001", "10002", "85123A"], ["10001", "10002", "85123A"]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["+33123456789", "+33123456780"], ["+33123456789", "+33123456780"]),
        (["192.168.100.200"], ["192.168.100.200"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["1/13/2026 12:05 AM", "2026-01-13T10:00:00+02:00"], ["2026-01-13 00:05:00", "2026-01-13 08:00:00"]),
        (["46027", "46027.5"], ["2026-01-05", "2026-01-05 12:00:00"]),
    ],
)
def test_cells(cells, values, rows):
    text = "key,date\n" + "".join(f'k,"{cell}"\n' for cell in cells)
    assert [row["date"] for row in rows(text)] == values


def test_remarks_among_numbers_are_kept_beside_them(load):
    sql, _ = load("item,price\na,5\nb,about 7\nc,10\nd,#DIV/0!\ne,30\n")
    assert sql("SELECT avg(price) AS mean, max(price) AS most FROM data") == [{"mean": 15, "most": 30}]
    assert "price_text TEXT (what was written where price is NULL) '#DIV/0!'|'about 7'" in sql.description


def test_every_column_gets_a_plain_name_of_its_own(rows):
    (row,) = rows(',Größe,größe,Prénom,2026 total,"a""); DROP TABLE data; --",売上\n0,1,2,x,3,4,5\n')
    assert list(row) == ["column_1", "große", "große_2", "prenom", "_2026_total", "a_drop_table_data", "売上"]


def test_tables_of_one_column_of_years_and_of_no_rows(rows):
    assert rows("city\nLyon\nPorto\n") == [{"city": "Lyon"}, {"city": "Porto"}]
    assert rows("city,2025,2026\nLyon,1,2\n") == [{"city": "Lyon", "_2025": 1, "_2026": 2}]
    assert rows("city,1/22/26\nLyon,1\n") == [{"city": "Lyon", "_1_22_26": 1}]
    assert rows("0,1,2\n5,6,7\n") == [{"_0": 5, "_1": 6, "_2": 7}]
    assert rows("city,size\n") == []
    assert rows("city,size\nLyon,1\nPorto\n")[1] == {"city": "Porto", "size": None}


@pytest.mark.parametrize("above", ["", "Sales\n", "Sales report, March 2026\n\n"])
@pytest.mark.parametrize(
    "layout", ["{}\n{}\n{}\n", "{}\n\n{}\n{}\n", "{}\n\n{}\n\n{}\n"], ids=["tight", "gap", "double-spaced"]
)
@pytest.mark.parametrize("first", ["", "name"])
@pytest.mark.parametrize("values", [("Lyon", "Porto"), (4, 2), (None, 2)])
def test_the_header_of_two_columns(above, layout, first, values, rows):
    text = layout.format(f"{first},x", f"Ann,{values[0] or 'n/a'}", f"Bob,{values[1]}")
    assert rows(above + text) == [{first or "column_1": n, "x": x} for n, x in zip(("Ann", "Bob"), values, strict=True)]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (",0\nnorth,4\nsouth,2\n", ["column_1", "_0"]),
        (",home city\n\nAnn,Lyon\n\nBob,Porto\n", ["column_1", "home_city"]),
        (",Staff list\n\nname,city\n\nAnn,Lyon\nBob,Porto\n", ["name", "city"]),
        (",growth\nnorth,inf\nsouth,2\n", ["column_1", "growth"]),
        (",Money\nregion,amount\nnorth,4\nsouth,2\n", ["region", "amount"]),
        ("Sales report, Q1\nregion,amount\nnorth,4\nsouth,2\n", ["region", "amount"]),
        ("Sales, Q1\n\nregion, amount\nnorth, 4\nsouth, 2\n", ["region", "amount"]),
        ("Sales report, Q1\nAcme Ltd, Lyon\n\nregion,amount\nnorth,4\nsouth,2\n", ["region", "amount"]),
        ("Sales report, March, 2026\n\nregion,amount\nnorth,4\nsouth,2\n", ["region", "amount"]),
        ("full name, city\n\nAnn Lee, Lyon\nBob, Porto\n", ["full_name", "city"]),
        ("full name, age\n\nAnn,4\nBob,2\n", ["full_name", "age"]),
        ("item,unit price\n\nlamp,unknown\ndesk,2\n", ["item", "unit_price"]),
    ],
)
def test_a_title_is_told_from_a_header(text, columns, rows):
    assert [list(row) for row in rows(text)] == [columns] * 2


def test_the_listing_shows_what_was_not_read_as_data(load):
    assert load("Sales\n" + SAVED["total"])[1]().endswith("2 rows; not read as data: Sales / Total   1246.5")


def test_nested_json(load):
    shop = {"name": "Depot", "orders": [{"to": {"city": "Lyon"}, "tags": ["a"]}], "items": [{"id": 2**70}]}
    sql, _ = load(json.dumps(shop), "shop.json")
    assert sql("SELECT * FROM orders, items, shop_info") == [
        {"to_city": "Lyon", "tags": '["a"]', "id": str(2**70), "name": "Depot"}
    ]
    sql, _ = load('{"a": {"n": 1}, "b": {"n": 2}}', "keyed.json")
    assert sql("SELECT * FROM keyed") == [{"key": "a", "n": 1}, {"key": "b", "n": 2}]


def test_options_settle_what_a_file_leaves_open(rows):
    text = "day;weight\n01/02/2026;1.234\n"
    assert rows(text, decimal=",", day_first=True) == [{"day": "2026-02-01", "weight": 1234}]
    assert rows(text, decimal=".", day_first=False) == [{"day": "2026-01-02", "weight": 1.234}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "item;weight\nx;1.234\n", "line 2, column 'weight': '1.234' can be read in two ways.*decimal="),
        ("a.tsv", "item\tweight\nx\t1,234\n", "'1,234' can be read in two ways"),
        ("a.csv", "item,day\nx,01/01/2026\nx,01/02/2026\n", "line 3, column 'day'.*day_first"),
        ("a.csv", CLEAN + "1,2026-01-01,Desk, pine,4\n", "5 cells at line 4"),
        ("a.csv", "item,price\nx,1,5\ny,2,5\nz,3,5\n", "3 cells at line 2"),
        ("a.csv", HEADER + '1,2026-01-01,"Desk,4\n2,2026-01-01,Lamp,4\n', "not valid CSV at line 2"),
        ("a.csv", BODY, "no header"),
        ("a.csv", "a,b\n" + "x,1\n" * 15 + "\n" + HEADER + BODY * 15, "second table, from line 18"),
        ("a.csv", " \n", "is empty"),
        ("a.csv", "город,n\nМосква,1\n".encode("cp1251"), "Save it as UTF-8"),
        ("a.xlsx", b"PK\x03\x04\0", "Excel.*Export it as CSV"),
        ("a.xls", "<html><table></table></html>", "HTML"),
        ("a.json", "[1, 2]", "holds no table"),
        ("a.jsonl", '{"a": 1}\n\n{"a": }\n', "line 3, column 7"),
        ("a.csv", ",".join(f"c{n}" for n in range(2001)), "2,001 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(name, content, cause, load):
    with pytest.raises(ConfigError, match=cause):
        load(content, name)


def test_what_a_csv_writer_wrote_comes_back(rows):
    generator = random.Random(1)
    for _ in range(200):
        records = [
            {"name": "x" + "".join(generator.choices("ab ,;|\t\n\"'é", k=6)) + "x", "n": generator.randint(-999, 999)}
            for _ in range(generator.randint(1, 6))
        ]
        text = io.StringIO()
        writer = csv.DictWriter(text, ["name", "n"], delimiter=generator.choice(",;\t|"))
        writer.writeheader()
        writer.writerows(records)
        assert rows(text.getvalue()) == records, text.getvalue()


def test_damaged_files_load_or_raise_config_error(load):
    generator = random.Random(2)
    refused = 0
    for _ in range(600):
        name, forms = generator.choice([("a.csv", SAVED), ("a.json", JSON)])
        content = generator.choice(list(forms.values()))
        data = bytearray(content.encode() if isinstance(content, str) else content)
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(data) + 1)
            data[at : at + generator.randint(0, 12)] = generator.choices(b'\n,;"{}[]:.-/e019 \xff', k=2)
        try:
            load(bytes(data), name)
        except ConfigError:
            refused += 1
    assert 0 < refused < 600
