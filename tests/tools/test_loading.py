"""Data files as people save them read the same as clean ones, or are refused by cause."""

import csv
import io
import json
import random
import re

import pytest

from planner_core import ConfigError, ToolContext
from planner_core.tools import read_rows, tables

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
    "zeros kept by a formula": CLEAN.replace("01234", '="01234"').replace("98101", '"=""98101"""'),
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
        (["14.03.26", "01.12.24"], ["2026-03-14", "2024-12-01"]),
        (["12/31/99", "01/12/24"], ["1999-12-31", "2024-01-12"]),
        (["5-Mar-26"], ["2026-03-05"]),
        (["3/14/2026 9:00\u202fPM", "3/14/2026  9:00:00 AM"], ["2026-03-14 21:00:00", "2026-03-14 09:00:00"]),
        (["1.200,00 kr.", "900,00 kr."], [1200, 900]),
        (["Rs. 1,200", "\u200eRs. 900"], [1200, 900]),
        (["20-00-00", "40-47-84"], ["20-00-00", "40-47-84"]),
        (["'-12.50", "'+3", "5"], [-12.5, 3, 5]),
        (["9.5", "12.50", "9.50"], [9.5, 12.5, 9.5]),
        (["12.5", "3.10", "7"], [12.5, 3.1, 7]),
        (["3.5", "3.10", "4.05"], [3.5, 3.1, 4.05]),
    ],
)
def test_cells(cells, values, rows):
    text = "key,date\n" + "".join(f'k,"{cell}"\n' for cell in cells)
    assert [row["date"] for row in rows(text)] == values


@pytest.mark.parametrize("remark", ["500 (est.)", "about 7", "#DIV/0!"])
@pytest.mark.parametrize(
    "query",
    [
        "sum(price) FROM data",
        "avg(price) FROM data",
        "max(price) FROM data",
        "sum(price * 2) FROM data",
        "item FROM data WHERE price > 20",
        "item FROM data ORDER BY price DESC LIMIT 1",
        "item, price AS p FROM data ORDER BY 2 LIMIT 1",
        "price AS p FROM data ORDER BY p LIMIT 1",
        "rank() OVER (ORDER BY price DESC) FROM data",
        "row_number() OVER w FROM data WINDOW w AS (ORDER BY price)",
        "sum(pow(price, 2)) FROM data",
        "avg(floor(price)) FROM data",
        "sum(sqrt(price)) FROM data",
        "item FROM data WHERE price + 0 = 20",
        "item FROM data WHERE price BETWEEN 1 AND 20",
        "max(p) FROM (SELECT price AS p FROM data)",
    ],
)
def test_a_result_that_would_pass_over_a_remark_is_refused(remark, query, load):
    sql, _ = load(f"item,price\na,5\nb,{remark}\nc,10\ne,30\n")
    with pytest.raises(ValueError, match=f"is text, such as '{re.escape(remark)}'"):
        sql(f"SELECT {query}")
    assert sql("SELECT sum(price) AS n, max(price) AS most FROM data WHERE item != 'b'") == [{"n": 45, "most": 30}]
    assert [row["price"] for row in sql("SELECT price FROM data ORDER BY price")] == [5, 10, 30, remark]


def test_a_remark_is_never_the_latest_date(load):
    sql, _ = load("item,due\na,2026-01-05\nb,soon\nc,17 Feb 2026\n")
    with pytest.raises(ValueError, match="'due' is text, such as 'soon'"):
        sql("SELECT max(due) FROM data")
    assert sql("SELECT max(date(due)) AS latest FROM data") == [{"latest": "2026-02-17"}]


def test_case_is_known_beyond_ascii(load):
    sql, _ = load("name,n\nÉmile,1\n100%_[a]*,2\n,0\n")
    for test in ("lower(name) = 'émile'", "upper(name) = 'ÉMILE'", "name LIKE 'é_i%'", "name = 'émile' COLLATE NOCASE"):
        assert sql(f"SELECT n FROM data WHERE {test}") == [{"n": 1}]
    assert sql("SELECT n FROM data WHERE name LIKE '1__!%!_[A]*' ESCAPE '!' AND n LIKE '2'") == [{"n": 2}]
    assert sql("SELECT n FROM data WHERE name NOT LIKE '%*'") == [{"n": 1}]
    assert sql("SELECT 'ΟΔΟΣΑ' LIKE 'οδος%' AND 'İzmir' LIKE '_ZMİR' AND 'Straße' LIKE 'STRA_E' AS n") == [{"n": 1}]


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
        ("Acme Ltd,Confidential\n\nregion,amount\nnorth,4\nsouth,2\n", ["region", "amount"]),
        ("Printed,2026-03-01\nregion,amount\nnorth,4\nsouth,2\n", ["region", "amount"]),
        ("Acme Ltd,Draft\nregion,2025,2026\nnorth,4,5\nsouth,2,3\n", ["region", "_2025", "_2026"]),
        (
            "region,Plan,,Actual,\n,Q1,Q2,Q1,Q2\nnorth,1,2,3,4\nsouth,5,6,7,8\n",
            ["region", "plan_q1", "plan_q2", "actual_q1", "actual_q2"],
        ),
        ("region,amount,\nnorth,4,late\nsouth,2,\n", ["region", "amount", "column_3"]),
        ("item,price\nlamp,500 (est.)\ndesk,2\n", ["item", "price"]),
        (",growth\nnorth,inf\nsouth,2\n", ["column_1", "growth"]),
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


def test_header_settles_which_row_holds_the_names(rows):
    text = "Acme,Money\nregion,amount\nnorth,4\n"
    with pytest.raises(ConfigError, match=r"line 1 \('Acme Money'\) or at line 2.*header=1 or header=2"):
        rows(text)
    assert rows(text, header=2) == rows(text, header={"data": 2}) == [{"region": "north", "amount": 4}]
    assert [row["money"] for row in rows(text, header=1)] == ["amount", 4]
    for header, cause in [(9, "no column names at line 9"), (0, "line number from 1"), ("2", "line number")]:
        with pytest.raises(ConfigError, match=cause):
            rows(text, header=header)
    for header, cause in [(True, "header must be"), (2.0, "header must be"), ({"data": "2"}, "header must be")]:
        with pytest.raises(ConfigError, match=cause):
            rows(text, header=header)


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
        ("a.csv", "ann@example.com\nbob@example.org\n", "no header"),
        ("a.csv", "Ann,Lyon\nBob,Porto\nCy,Lyon\n", "no header"),
        ("a.csv", "Ann,Berlin,50\nAnn,Berlin,50\n", "no header"),
        ("a.csv", "Ann\nAnn\n", "no header"),
        ("a.csv", "INV-9,Acme\nINV-10,Bolt\n", "no header"),
        ("a.csv", "a,b\n" + "x,1\n" * 15 + "\n" + HEADER + BODY * 15, "header=1 or header=18"),
        ("a.csv", " \n", "is empty"),
        ("a.csv", "item,day\nx,01/12/24\n", "line 2, column 'day': '01/12/24'.*day_first"),
        ("a.xlsx", b"PK\x03\x04\0", "Excel.*Export it as CSV"),
        ("a.xls", "<html><table></table></html>", "HTML"),
        ("a.jsonl", "", "is empty"),
        ("a.csv", "a,b\nx,2026-01-05\ny,2026-01-06\n\nc,d\nz,1\n", "header=1 or header=5"),
        ("a.json", "[1, 2]", "holds no table"),
        ("a.jsonl", '{"a": 1}\n\n{"a": }\n', "line 3, column 7"),
        ("a.csv", ",".join(f"c{n}" for n in range(2001)), "too many columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(name, content, cause, load):
    with pytest.raises(ConfigError, match=cause):
        load(content, name)


@pytest.mark.parametrize("files", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_what_a_csv_writer_wrote_comes_back(files, rows):
    generator = random.Random(1)
    for _ in range(files):
        records = [
            {"name": "x" + "".join(generator.choices("ab ,;|\t\n\"'é", k=6)) + "x", "n": generator.randint(-999, 999)}
            for _ in range(generator.randint(1, 6))
        ]
        text = io.StringIO()
        writer = csv.DictWriter(text, ["name", "n"], delimiter=generator.choice(",;\t|"))
        writer.writeheader()
        writer.writerows(records)
        assert rows(text.getvalue()) == records, text.getvalue()


@pytest.mark.parametrize("files", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_damaged_files_load_or_raise_config_error(files, load):
    generator = random.Random(2)
    refused = 0
    for _ in range(files):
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
    assert 0 < refused < files


@pytest.fixture
def told(load):
    """The rows, and the warnings. Each of those is also in the schema that the model sees."""

    def told(*args, **options):
        sql, schema = load(*args, **options)
        context = ToolContext(None, "t", None, "key")
        rows = sql("SELECT * FROM data", context)
        for warning in context.warnings:
            assert warning.partition(": ")[2].removesuffix(".") in sql.description
            assert warning.partition(": ")[2].removesuffix(".") in schema()
        return rows, " ".join(context.warnings)

    return told


def test_a_clean_file_gives_no_warning(told):
    assert told(CLEAN) == (ROWS, "")
    assert told("a,b\n1.234,0.30000000000000004\n")[1] == ""


HOLDINGS = "symbol,quantity,price,value,note\nAAA,5,$10.00,$50.00,held\nBBB,15,$10.00,$150.00,held\n"


@pytest.mark.parametrize(
    "text",
    [
        *(
            HOLDINGS + end
            for end in (
                "Total,20,--,$200.00,--\n",
                "Account Total,--,--,$200.00,--\n",
                "Total (2 positions),20,$10.00,$200.00,as of today\n",
                ",20,,$200.00,\n",
                "Subtotal,20,,$200.00\nGrand total,20,,$200.00\n",
                "Total,20,n/a,$200.00,-\n\nPrices are delayed\n",
            )
        ),
        HOLDINGS.replace("BBB", "AAA total,5,,$50.00\nBBB") + "BBB total,15,,$150.00\nTotal,20,,$200.00\n",
        HOLDINGS.replace("AAA", "Total,20,,$200.00\nAAA"),
    ],
)
def test_totals_are_left_out_and_told(text, told):
    rows, warnings = told(text)
    assert [row["value"] for row in rows] == [50, 150]
    assert "not read as data" in warnings and "$200.00" in warnings


def test_a_total_above_a_footer_is_left_out(told):
    rows, warnings = told("name,n\nA,50\nB,150\nTOTAL (2 items),200\nGenerated by Ledger\n")
    assert [row["n"] for row in rows if row["n"]] == [50, 150]
    assert "not read as data: TOTAL (2 items) 200" in warnings


@pytest.mark.parametrize("label", ["All", "Overall", "Gesamtsumme", "总计", "Total for March"])
def test_a_last_row_that_is_named_so_and_adds_up_is_a_total(label, told):
    rows, warnings = told(f"name,n\nA,10\nB,20\nC,30\n{label},60\n")
    assert len(rows) == 3 and f"not read as data: {label} 60" in warnings
    with pytest.raises(ConfigError, match=f"line 5: '{label} 61' may be a total"):
        told(f"name,n\nA,10\nB,20\nC,30\n{label},61\n")


@pytest.mark.parametrize(
    "text",
    [
        "name,n\nA,10\nB,20\nC,30\nEveryone,60\n",
        "name,n,m\nA,10,1\nB,20,2\nC,30,3\nTotal,60,99\n",
        "n,name\n10,A\n20,B\n30,C\n60,Total\n",
        pytest.param("name,n\nA,55\nB,1\nC,1\nTotal,60\n", id="near the sum"),
        pytest.param("name,n\nA,1\nB,2\nC,3\nTotal,600\n", id="of rows that were filtered out"),
        pytest.param("name,n\nA,-10\nB,-20\nC,-35\nGrand total,-60\n", id="negative"),
        pytest.param("name,city,n\nA,Lyon,100\nB,Rome,-80\nC,Oslo,5\nTotal,,60\n", id="with a hole"),
        pytest.param("name,n\nA,10\nB,20\nC,33\n,60\n", id="with no name"),
        pytest.param("name;n\nA;300,5\nB;400\nC;500\nSumme;1.600\n", id="with a decimal comma"),
        pytest.param("day,shop,n\n" + "2026-01-05,Mill,10\n" * 3 + "2026-01-31,Total,60\n", id="dated"),
    ],
)
def test_a_row_that_may_be_a_total_is_asked_about(text, rows):
    with pytest.raises(ConfigError, match="line 5: '.*60.*' may be a total.*totals=True"):
        rows(text)
    assert (len(rows(text, totals=True)), len(rows(text, totals=False))) == (3, 4)


def test_a_subtotal_that_does_not_add_up_is_asked_about(rows):
    text = "name,n\na,10\nb,20\nSubtotal,31\nc,100\nd,200\nSubtotal,300\n"
    with pytest.raises(ConfigError, match="line 4: 'Subtotal 31' may be a total"):
        rows(text)
    assert [row["n"] for row in rows(text, totals=True)] == [10, 20, 100, 200]


@pytest.mark.parametrize("place", range(4))
def test_a_company_named_total_stays_anywhere_in_the_table(place, rows):
    lines = ["Eni,50\n", "BP,90\n", "Shell,300\n"]
    lines.insert(place, "Total,200\n")
    assert sum(row["n"] for row in rows("firm,n\n" + "".join(lines))) == 640


@pytest.mark.parametrize(
    "text", ["firm,n\nBP,90\nShell,100\nTotal,120\n", "rank,firm,n\n1,BP,90\n2,Shell,100\n3,Total,95\n"]
)
def test_a_company_named_total_stays(text, told):
    rows, warnings = told(text)
    assert rows[-1]["firm"] == "Total" and "totals=" in warnings
    assert len(told(text, totals=True)[0]) == 2


def test_a_spreadsheets_day_numbers_stay_numbers(load):
    assert load("item,due\na,46027\n")[0]("SELECT date(due + 2415018.5) AS day FROM data") == [{"day": "2026-01-05"}]


def test_groups_of_groups_and_rounded_parts_add_up(rows):
    half = "a,1\nb,2\nQ total,3\nc,4\nd,5\nQ total,9\nHalf total,12\n"
    assert sum(row["n"] for row in rows(f"name,n\n{half}{half}Grand total,24\n")) == 24
    assert len(rows("name,n\na,33.33\nb,33.33\nc,33.33\nTotal,100.00\n")) == 3


def test_rows_that_only_resemble_totals_stay(told):
    bank = "day,shop,paid\n2026-01-05,Total,10\n2026-01-06,Depot,20\n"
    assert len(told(bank + "2026-01-07,,25\n")[0]) == 3
    rows, warnings = told(bank + "2026-01-07,Total,15\n")
    assert len(rows) == 3 and "kept as data" in warnings
    assert len(told(bank + "2026-01-07,Total,20\n2026-01-08,Mill,5\n")[0]) == 4
    rows, warnings = told("shop,amount\nMill,10\nDepot,20\nTotal Wine,12\nBolt,-4\n")
    assert len(rows) == 4 and "(see totals=): Total Wine 12" in warnings
    assert len(told("name,n\nA,10\nB,20\nC,30\n")[0]) == 3
    assert len(told("rating,n\nBest,10\nGood,25\nAverage,12\nPoor,4\n")[0]) == 4


@pytest.mark.parametrize(
    ("cells", "values", "warning"),
    [
        (["- $220.00", "+ $1,150.00", "$ -5", "$(7.50)", "( $2 )"], [-220, 1150, -5, -7.5, -2], ""),
        (["$5", "$ -", "--"], [5, None, None], "'$ -', '--' was read as NULL"),
        (["1 234,50 Kč", "-3,00 Kč"], [1234.5, -3], "was read as 1234.5"),
        (["1", "2,2", "3"], ["1", "2,2", "3"], "stayed text: the comma in '2,2'"),
        (["1", "2,2"], ["1", "2,2"], "decimal=','"),
        (["-2,5", "7"], [-2.5, 7], "'-2,5' was read as -2.5"),
        (["46027", "46030"], [46027, 46030], ""),
        (["2,50", "0", "3,10"], [2.5, 0, 3.1], "'2,50' was read as 2.5"),
        (["1,234", "5"], [1234, 5], "'1,234' was read as 1234"),
        (["12%", "0.5"], ["12%", "0.5"], "mixes percentages"),
        (["$5", "€5"], ["$5", "€5"], "mixes $ and €"),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"], "would lose digits"),
        (["0.1234567890123456789", "1"], [0.123456789012346, 1], ""),
        (["1001", "12E3"], ["1001", "12E3"], ""),
        (["1", "2", "about 7"], [1, 2, "about 7"], "cells such as 'about 7' stayed text"),
        (["1", "2,2", "3,4"], ["1", "2,2", "3,4"], "decimal=','"),
        (["20-11-18", "09-01-28"], ["20-11-18", "09-01-28"], "may be a version or a code"),
        (["3.1", "3.10"], ["3.1", "3.10"], "'3.10' may be a version"),
        (["3.9", "3.10", "4"], ["3.9", "3.10", "4"], "decimal='.'"),
        (["5.3.26", "14.3.26"], ["5.3.26", "14.3.26"], "pass day_first=True"),
        (["126.329", "850", "45.173"], [126.329, 850, 45.173], "read as 126.329, and the others likewise; decimal="),
        (["1/13/31"], ["2031-01-13"], "'1/13/31' was read as 2031-01-13"),
        (["31.12.55", "14.03.71"], ["31.12.55", "14.03.71"], "the century of '31.12.55' is not clear"),
        (["31.12.2055"], ["2055-12-31"], ""),
        (["12.-", "3.50", "CHF 1'200.–", "-4.--"], [12, 3.5, 1200, -4], ""),
        (["12.-", "-.50"], ["12.-", "-.50"], "may be a minus or a zero"),
        (["5", "900", "2k"], ["5", "900", "2k"], "mixed formats, such as '2k'"),
        (["2026-01-13T00:30:00+02:00"], ["2026-01-12 22:30:00"], "converted to UTC"),
    ],
)
def test_a_column_is_retyped_without_loss_or_stays_text(cells, values, warning, told):
    rows, warnings = told("key,x\n" + "".join(f'k,"{cell}"\n' for cell in cells))
    assert [row["x"] for row in rows] == values
    assert warning in warnings and bool(warning) == bool(warnings)


def test_what_one_column_settles_for_another_is_told_unless_the_caller_said_it(told):
    text = "due,paid\n01/02/2026,31/01/2026\n"
    assert "'01/02/2026' was read as 2026-02-01" in told(text)[1]
    assert told(text, day_first=True)[1] == ""
    assert told('n\n1\n"2,2"\n', decimal=",") == ([{"n": 1}, {"n": 2.2}], "")


@pytest.mark.parametrize(
    "text",
    [
        "01/15/2026,Salary,,2000,2100.00\n01/16/2026,Shop,20.00,,2080.00\n01/17/2026,Gift,,5.00,2085.00\n",
        "Salary,,900.00,1000.00\nShop,20.00,,980.00\nGift,,5.00,985.00\n",
        "Salary,--,900.00\nShop,20.00,--\nGift,--,5.00\n",
        "01/15/2026,Shop,20.00,\n01/16/2026,Salary,,900.00\n01/17/2026,Gift,,5.00\n",
        "01/15/2026,Salary,,900.00\n",
        "15 JAN,Salary,,900.00\n16 JAN,Shop,20.00,\n17 JAN,Shop,5.00,\n",
    ],
)
def test_a_bank_file_with_no_header_is_refused(text, load):
    with pytest.raises(ConfigError, match="no header: line 1 holds data"):
        load(text)


def test_an_encoding_is_given_or_said_to_be_assumed(told, load):
    czech = "name;paid\nDvořák;12\n"
    for saved in ("cp1250", "utf-8"):
        assert told(czech.encode(saved), encoding="cp1250") == ([{"name": "Dvořák", "paid": 12}], "")
    assert "encoding=" in told(czech.encode("cp1250"))[1]
    with pytest.raises(ConfigError, match=r"'ascii' \(line 2\).*encoding="):
        load(czech.encode("cp1250"), encoding="ascii")
    with pytest.raises(ConfigError, match="no encoding 'czech'"):
        load(czech, encoding="czech")


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1250", ["Antonín Dvořák", "Jiří Šťastný", "Věra Černá"]),
        ("cp1251", ["Москва"]),
        ("cp932", ["東京の店"]),
        *(("cp1252", [name]) for name in ("Søren Kjær", "Muñoz", "Crème brûlée", "São João", "£5 – ½ off", "Þór")),
    ],
)
def test_a_short_table_in_an_older_encoding_is_read_and_told(encoding, names, told):
    rows, warnings = told(("name,n\n" + "".join(f"{name},1\n" for name in names)).encode(encoding))
    assert [row["name"] for row in rows] == names
    assert f"{encoding[2:]}. If" in warnings and "encoding=" in warnings


@pytest.mark.parametrize(
    ("encoding", "name"), [*(("cp1250", n) for n in ("Dvořák", "Łódź", "ő")), *(("cp1254", n) for n in ("Ağrı", "İŞ"))]
)
@pytest.mark.parametrize("layout", ["name\n{}", "name;n\r\n{};12\r\n"])
def test_an_encoding_that_a_few_letters_cannot_show_is_never_assumed_in_silence(encoding, name, layout, told):
    saved = layout.format(name).encode(encoding)
    assert "encoding=" in told(saved)[1]
    assert told(saved, encoding=encoding)[0][0]["name"] == name


@pytest.mark.parametrize("end", ["\x1a", "\0" * 20])
def test_padding_at_the_end_is_not_data(end, rows):
    assert rows("a,b\nx,2\n" + end) == [{"a": "x", "b": 2}]


def test_read_rows_gives_what_a_query_would(tmp_path):
    (tmp_path / "a.csv").write_text(SAVED["total"], "utf-8")
    with pytest.warns(UserWarning, match="not read as data: Total"):
        assert read_rows(tmp_path / "a.csv") == ROWS
    for form in JSON.values():
        (tmp_path / "a.json").write_bytes(form.encode() if isinstance(form, str) else form)
        assert read_rows(tmp_path / "a.json") == ROWS
    for text, expected in [("[]", []), ('[{"Tags": ["x"], "ok": "TRUE"}]', [{"tags": ["x"], "ok": True}])]:
        (tmp_path / "a.json").write_text(text)
        assert json.dumps(read_rows(tmp_path / "a.json")) == json.dumps(expected)
    (tmp_path / "a.json").write_text('{"paid": [{"n": 1}], "due": [{"n": 2}]}')
    assert read_rows(tmp_path / "a.json", table="due") == [{"n": 2}]
    with pytest.raises(ConfigError, match="paid, due. Choose one with table="):
        read_rows(tmp_path / "a.json")


def test_a_dash_for_the_cents_is_no_minus(rows):
    text = "k;v\na;12,-\nb;1.200,-\nc;3,50\nd;€ 7,--\ne;8,— €\nf;9-\ng;2,50-\n"
    assert [row["v"] for row in rows(text)] == [12, 1200, 3.5, 7, 8, -9, -2.5]


@pytest.mark.parametrize(
    ("body", "named", "total"),
    [
        ("a,10 b,20 c,30 Total,60 Average,20", "Average 20", 60),
        ("a,10 b,20 c,30 Total,60 Count,3 Min,10 Max,30", "Count 3", 60),
        ("a,10 b,20 c,30 Average,20 Total,60", "Average 20", 60),
        ("a,10 b,20 c,30 Mean,20", "Mean 20", 60),
        ("a,10 b,20 c,35 Toplam,65 Ortalama,21.7", "Toplam 65", 65),
        ("Pay,3000 Rent,-1200 Food,-400 Fuel,-200 Total,1400", "Total 1400", 1200),
        ("a,10 b,20 c,30 Subtotal,30", "Subtotal 30", 60),
    ],
)
def test_a_summary_row_is_never_summed(body, named, total, rows):
    text = "name,n\n" + body.replace(" ", "\n")
    with pytest.raises(ConfigError, match=f"'{named}' may be a total"):
        rows(text)
    assert sum(row["n"] for row in rows(text, totals=True)) == total


@pytest.mark.parametrize(
    "body",
    [
        "North,30 a,10 b,20 South,7 c,3 d,4 Total,37",
        "North,30 a,10 b,20 South,7 c,3 d,4 Grand-total,37",
        "Shell,50 Total,50 BP,20 Esso,35",
        "Shell,30 Eni,20 Total,50 BP,21",
    ],
)
def test_arithmetic_that_proves_nothing_is_asked_about(body, rows):
    text = "name,n\n" + body.replace(" ", "\n")
    with pytest.raises(ConfigError, match="(?i)total (37|50)' may be a total"):
        rows(text)
    assert len(rows(text, totals=False)) == len(body.split())


@pytest.mark.parametrize(
    "cells",
    [
        "Ann|Smith, Bob|Cy",
        "|Ann||Smith, Bob||Cy",
        "Ann|Dee|Ed|Fay|Smith, Bob|Cy",
        "Smith,Bob",
        "Lee, Al|Ng, Jo",
        "a|b|c;d|e;f",
    ],
)
def test_a_separator_in_a_list_of_one_column_makes_no_header(cells, rows):
    text = "\n".join(["name", *cells.split("|")])
    with pytest.raises(ConfigError, match=r"column names at line 1 \('name'\)"):
        rows(text)
    with pytest.raises(ConfigError, match="has 2 cells at line.*quote cells"):
        rows(text, header=1)


def test_json_as_pandas_writes_it_by_default(rows):
    expected = [{"key": 0, "name": "a", "n": 1.5}, {"key": 1, "name": "b", "n": None}]
    assert rows('{"name": {"0": "a", "1": "b"}, "n": {"0": 1.5}}', "data.json") == expected
    assert rows('{"0": {"name": "a", "n": 1.5}, "1": {"name": "b"}}', "data.json") == expected


@pytest.mark.parametrize(
    "cells",
    [
        "Sep 2025|Oct 2025|January 2026",
        "Dec-25|Jan-26|Feb-26",
        "Monday, January 5, 2026|Friday, February 6, 2026|pending",
        "5th Jan 2026|1st Feb 2026 9:30|2nd Mar 2026",
        "9. Januar 2026|5. März 2026|1. Mai 2026",
        "9/2025|10/2025|1/2026",
        "2026年9月5日|2026年10月5日|2026年11月5日",
        "9:30|10:15|11:00",
        "09:30 AM|01:15 PM|02:00 PM",
        "05-Okt-2026|14-Dez-2025",
        "5. Mär 26|14. Okt 25",
        "10/5/2026 9:00 AM EST|3/14/2026 9:00 AM EST",
        "10/15/26 09:00 EST|12/14/25 09:00 EST",
        "March 14, 2026 at 10:15 AM|October 5, 2025 at 9:00 AM",
        "14.03.2026 10.15|25.12.2025 09.00",
        "Q1 2026|Q4 2025",
        "100:00:00|25:00:00",
        "100 kg|9 kg",
        "120MB|64MB",
        "1.5M|900K|12M",
        "3 days|12 days",
        "RM1200.00|RM900.00",
    ],
)
def test_dates_that_stay_text_have_no_latest(cells, load):
    sql = load("name;at\n" + "".join(f"a;{cell}\n" for cell in cells.split("|")))[0]
    for query in (
        "SELECT max(at) FROM data",
        "SELECT name FROM data ORDER BY at DESC LIMIT 1",
        "SELECT * FROM data ORDER BY at",
    ):
        with pytest.raises(ValueError, match="as text, amounts, dates and times such as .* are not in order"):
            sql(query)
    assert [row["at"] for row in sql("SELECT at FROM data")] == cells.split("|")


@pytest.mark.parametrize(
    "cells",
    [
        *("09:30|10:15", "2025-12|2026-01", "Market 12|Novel 20", "10 kg|25 kg", "2026-01-05 09:30 EST"),
        *("INV-10|INV-9", "INV-2026-10|INV-2026-9", "12A|3B", "Room 10|Room 9", "10.0.0.12|9.1.1.1", "555-0100|555-99"),
        *("12 Main St|9 High Road", "12 Broadway|9 Kingsway", "10115 Berlin|80331 München", "Rue Haute 12|Via Po 9"),
        *("12 May Street|9 June Road", "00:11:22:33:44:55|00:1A:22:33:44:5F", "Alien (1979)|Up (2009)"),
    ],
)
def test_text_that_is_in_order_has_a_last(cells, load):
    sql = load("name,at\n" + "".join(f"a,{cell}\n" for cell in cells.split("|")))[0]
    assert sql("SELECT max(at) AS at FROM data") == [{"at": cells.split("|")[-1]}]


def test_digits_that_sqlite_cannot_read_are_not_summed_as_zero(load):
    with pytest.raises(ValueError, match="is text, such as '١٢'"):
        load("name,n\na,4\nb,١٢\nc,5\n")[0]("SELECT sum(n) FROM data")


def test_a_total_with_no_name_closes_a_table_of_any_length(rows):
    assert len(rows("name,n\n" + "a,1\n" * 3000 + ",3000\n", max_rows=5000)) == 3000


@pytest.mark.parametrize(
    "text",
    [
        "name,access,n\nAnn,Read,1\nBob,All,1\n",
        "order,type,n\nA-1,Partial,50\nA-2,Partial,50\nA-3,Total,100\n",
        "order,type,n\n1001,Partial,50\n1002,Partial,50\n1003,Total,100\n",
        "item,n,summary,value\na,10,Rent,10\nb,25,Food,50\nc,20,Total,60\n",
    ],
)
def test_a_row_with_a_name_of_its_own_is_never_dropped_as_a_total(text, rows):
    with pytest.raises(ConfigError, match=f"line {len(text.split())}: .* may be a total"):
        rows(text)
    assert len(rows(text, totals=False)) == len(text.split()) - 1


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("a,10|b,20|Total North,30|c,5|d,6", 4),
        ("a,10|b,20|Total North,31|c,5|d,6", 4),
        ("Cash,10|Stock,20|Total assets,30|Loans,4", 4),
        ("Ann,100|Kim Sum,100", 3),
        ("Ann,40|Bob,60|Kim Sum,100", 4),
        ("Ann,100|Kim Sum,100|a,1|b,2|Subtotal,203", 3),
        ("Shell,50|Total,50", 3),
        ("Aldi,10|Lidl,20|Total Wine,30|Aldi,5|Rewe,6|Total Wine,11", 4),
        ("Shell,50|Total,50|Eni,50|Total,50", 3),
    ],
)
def test_a_full_row_that_may_add_up_by_chance_is_neither_summed_nor_dropped(body, line, rows):
    text = "name,n\n" + body.replace("|", "\n")
    with pytest.raises(ConfigError, match=f"line {line}: .* may be a total"):
        rows(text)
    assert len(rows(text, totals=False)) == len(body.split("|"))


@pytest.mark.parametrize(
    "body",
    [
        "Total,10|Depot,20|Total,30",
        "Aldi,20|Lidl,30|Total,50|Aldi,40|Total,40",
        "Aldi,20|Lidl,30|Total Wine,50|Aldi,12|Rewe,17|Total Wine,29",
        "Shell,40|Aldi,50|Aldi,10|Total,20|Aldi,20|Aldi,10|Shell,10|Total,40",
    ],
)
def test_a_transaction_that_adds_up_by_chance_is_never_dropped(body, rows):
    lines = [f"2026-01-0{day},{line}\n" for day, line in enumerate(body.split("|"), 1)]
    text = "day,shop,n\n" + "".join(lines)
    with pytest.raises(ConfigError, match="may be a total"):
        rows(text)
    assert len(rows(text, totals=False)) == len(lines)


@pytest.mark.parametrize(
    "text",
    [
        "name,type\nid,int\nname,text\n",
        "task,owner,Done\nwash,ann,Done\ncook,bob,Open\n",
        "name,Vegan,Halal\nAnn,Vegan,\nBob,,Halal\n",
    ],
)
def test_a_column_of_words_may_hold_its_own_name(text, told):
    rows, warnings = told(text)
    assert len(rows) == 2 and "line 1 was read as column names" in warnings


def test_a_last_zero_that_a_formula_guards_stays(rows):
    assert [row["code"] for row in rows('name,code\na,="1.10"\nb,="1.25"\n')] == ["1.10", "1.25"]


def test_a_total_may_follow_the_name_of_its_group(rows):
    text = "region,city,n\nN,a,10\nN,b,20\nN,Total,30\nS,c,5\nS,Total,5\nAll,Total,35\n"
    assert [row["n"] for row in rows(text)] == [10, 20, 5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"orders": [], "count": 0}', []),
        ('{"accounts": [], "total_count": 0}', []),
        ('{"value": [], "@odata.context": "x"}', []),
        ('{"data": {"orders": []}, "meta": {"count": 0}}', []),
        ('{"orders": [{"id": 1}], "has_more": false, "errors": []}', [{"id": 1}]),
        ('{"object": "list", "data": [{"id": 1}], "url": "/v1", "included": []}', [{"id": 1}]),
        ('{"id": 1, "name": "Ann"}', [{"id": 1, "name": "Ann"}]),
        ('{"orders": [], "errors": [{"msg": "denied"}]}', "errors, orders"),
        ('{"id": 1, "name": "Ann", "roles": [{"r": "admin"}]}', "a, a_info"),
        ('{"id": 1, "name": "Ann", "roles": []}', "a, a_info"),
    ],
)
def test_the_rows_of_a_json_object_are_plain_or_asked_about(text, expected, tmp_path):
    (path := tmp_path / "a.json").write_text(text)
    if isinstance(expected, list):
        assert read_rows(path) == expected
    else:
        with pytest.raises(ConfigError, match=f"holds the tables {expected}.*Choose one"):
            read_rows(path)


def test_an_empty_list_makes_up_no_row_for_a_query(load):
    sql, _ = load('{"orders": [], "count": 0}', "data.json")
    with pytest.raises(ValueError, match="no such table: data"):
        sql("SELECT count(*) FROM data")
    assert sql("SELECT * FROM data_info") == [{"count": 0}]


@pytest.mark.parametrize(
    ("body", "total"),
    [
        ("2026-01-01,5,10|2026-01-02,7,20|2026-01-03,9,35|,7.5,65", 65),
        ("Nord,A,10|Nord,B,20|Nord Ergebnis,,30|Süd,C,5|Süd Ergebnis,,5|Gesamtergebnis,,35", 35),
        ("Acme,,|,2026-01-02,10|,2026-01-03,20|Total Acme,,30|Bolt,,|,2026-01-05,5|Total Bolt,,5", 35),
        ("a,10%,10|b,30%,30|Total,25%,40|c,5%,7|Total,25%,7", 47),
        ("a,x,10|b,x,20|Total North,x,30|c,x,5|Total South,x,5", 35),
        ("a,x,10|b,x,20|Total North,x,30|c,x,5|d,x,6|Total,x,41", 41),
        ("a,x,10|Total,,10", 10),
        ("a,x,10|b,x,30|Subtotal,,40|c,x,20|d,x,5|Subtotal,,25", 65),
    ],
)
def test_the_totals_of_reports_are_left_out(body, total, rows):
    assert sum(row["n"] or 0 for row in rows("a,b,n\n" + body.replace("|", "\n"))) == total


@pytest.mark.parametrize(
    ("body", "line", "total"),
    [
        ("N,A,10|N,B,20|,,30|S,C,5|,,5|,,35", 4, 35),
        ("N,A,10|N,B,20|N yht.,,30|S,C,5|S,D,6|S yht.,,11", 4, 41),
        ("A,10,10|B,20,40|C,5,15|All customers,11.67,65", 5, 65),
        ("A,10,10|B,20,40|C,5,15|Everyone,11.67,65", 5, 65),
        ("2026-01-01,a,10|2026-01-02,b,20|2026-01-31,Subtotal,30|2026-02-01,c,5", 4, 35),
        ("2026-01-01,a,10|2026-01-02,b,20|2026-01-31,Total,30|2026-02-01,c,5|2026-02-28,Total,5", 4, 35),
        ("2026-02-28,Total,35|2026-01-01,a,10|2026-01-02,b,20|2026-01-31,Subtotal,30|2026-02-01,c,5|,Sum,5", 2, 35),
        ("TOTAL,x,341|a,x,20|b,x,230|Sum,x,250|c,x,164|d,x,-300|e,x,234|Sum,x,98", 2, 348),
        ("2026-01-31,Total,35|2026-01-01,a,10|2026-01-02,b,20|2026-01-03,c,5", 2, 35),
        ("2026-01-05,Mill,10|2026-01-06,Depot,20|2026-01-31,Total,30", 4, 30),
        ("2026-01-05,Mill,10|2026-01-06,Depot,20|2026-01-31,,30", 4, 30),
        ("2026-01-31,,707|2026-01-24,lamp,402|2026-01-26,desk,305", 2, 707),
        ("2026-01-20,chair,273|2026-01-27,desk,253|2026-01-31,,519", 4, 526),
        ("N,chair,322|N,,322|S,pen,272|S,ink,37|S,,309", 3, 631),
        ("ink,EUR,606|desk,EUR,806|pen,EUR,317|,EUR,1722", 5, 1729),
        ("ink,29%,830|TOTAL,25%,831", 3, 830),
        ("Ann,x,10|Bob,y,20|,,30", 4, 30),
        ("All,,259|North,desk,258", 2, 258),
        (",,35|a,x,10|b,x,20|c,x,5", 2, 35),
        (",,41|a,x,10|b,x,20|,,30|c,x,5|d,x,6|,,11", 2, 41),
        (",4,41|a,1,10|b,1,20|North Total,2,30|c,1,5|d,1,6|South Total,2,11", 2, 41),
    ],
)
def test_a_row_that_is_unlike_the_others_and_adds_them_up_is_asked_about(body, line, total, rows):
    text = "a,b,n\n" + body.replace("|", "\n")
    with pytest.raises(ConfigError, match=f"line {line}: .* may be a total"):
        rows(text)
    assert sum(row["n"] for row in rows(text, totals=True)) == total


@pytest.mark.parametrize(
    "body", ["N,A,10|,B,10|S,C,5|,D,6", "A,5,1|B,7,1|C,,2|D,3,9", "A,x,10|B,x,20|All Saints,x,900", "A,x,1|B,,1|C,,2"]
)
def test_rows_with_holes_are_data(body, told):
    rows, warnings = told("a,b,n\n" + body.replace("|", "\n"))
    assert len(rows) == len(body.split("|")) and not warnings


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("2026-01-01,Cash,75|,Sales,75|2026-01-02,Cash,40|,Sales,40", id="a journal"),
        pytest.param("a,x,100|b,x,100|c,,200|d,,150|e,,70", id="one of the rows with no memo"),
        pytest.param("a,x,10|b,x,20|Total,x,30|c,x,8|Total,x,14|d,x,25|Total,x,19|e,x,3", id="one of a shop's rows"),
        pytest.param("a,x,1|b,x,2|c,x,3|d,x,6", id="one digit"),
        pytest.param("a,x,-13|b,x,30|c,x,-2|d,x,15", id="gains and losses"),
        pytest.param("BP,1,90|Shell,1,100|Total,1,95", id="a company"),
    ],
)
def test_a_sum_that_chance_explains_is_data(body, rows):
    assert len(rows("a,b,n\n" + body.replace("|", "\n"))) == len(body.split("|"))


@pytest.mark.parametrize("separator", ";\t")
def test_commas_in_every_row_do_not_outvote_the_separator(separator, rows):
    text = "Name, Vorname;Betrag, EUR\nA, x;1,5\nB, y;2,5\n".replace(";", separator)
    assert rows(text) == [{"name_vorname": "A, x", "betrag_eur": 1.5}, {"name_vorname": "B, y", "betrag_eur": 2.5}]
    assert len(rows(f"a,b,c{separator}\nx,1,y{separator}\n")[0]) == 3


def test_day_first_settles_dates_with_dots_too(rows):
    assert rows("a,day\nx,01.02.2026\n") == [{"a": "x", "day": "2026-02-01"}]
    for cell, day in [("01.02.2026", "2026-01-02"), ("03.14.2026", "2026-03-14"), ("14.03.2026", "2026-03-14")]:
        assert rows(f"a,day\nx,{cell}\n", day_first=False) == [{"a": "x", "day": day}]


@pytest.mark.parametrize("totals", [None, True])
def test_an_amount_that_comes_again_and_again_is_no_total(totals, rows):
    rent = "".join(f"2026-{month:02}-01,Landlord,950,{'late' * (month == 7)}\n" for month in range(1, 13))
    assert len(rows("day,payee,amount,memo\n" + rent, totals=totals)) == 12


def test_equal_subtotals_with_no_name_are_asked_about(rows):
    with pytest.raises(ConfigError, match="may be a total"):
        rows("day,task,hours\n" + "mon,desk,15\ntue,shop,25\n,,40\n" * 3)


@pytest.mark.parametrize("label", ["Total", ""])
def test_headings_with_one_row_or_no_name_are_asked_about(label, rows):
    with pytest.raises(ConfigError, match="may be a total"):
        rows(f"area,name,n\nNorth,{label},2350\nNorth,Ann,1100\nNorth,Bob,1250\nSouth,{label},870\nSouth,Cid,870\n")


def test_totals_that_head_their_groups_are_asked_about(rows):
    text = "name,n\nNorth total,350\nAnn,100\nBob,250\nSouth total,530\nCid,120\nDee,410\n"
    with pytest.raises(ConfigError, match="line 2: 'North total 350' may be a total"):
        rows(text)
    assert [row["name"] for row in rows(text, totals=True)] == ["Ann", "Bob", "Cid", "Dee"]
