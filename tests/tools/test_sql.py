import asyncio
import contextlib
import datetime
import decimal
import sqlite3
import subprocess
import sys

import pandas as pd
import pytest

from planner_core import ConfigError, Plan, PlanAndExecuteAgent, Step
from planner_core.plan.signature_text import python_signature
from planner_core.testing import ScriptedModel
from planner_core.tools import calculator, tables
from planner_core.tools.database import Database
from planner_core.tools.sql import MAX_SCHEMA_CHARS
from tests.helpers import assert_replays, call, plan

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.fixture
def sales(tmp_path):
    path = tmp_path / "Sales 2026.csv"
    path.write_text("Shop,Order,Unit Price ($)\nL'Atelier,1,0.1\nL'Atelier,2,0.2\nDepot,3,5\n")
    return path


@pytest.fixture
def shop(tmp_path):
    path = tmp_path / "shop #1?.db"
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("""
            CREATE TABLE cities (id INTEGER PRIMARY KEY, "City Name" TEXT);
            CREATE TABLE shops (name TEXT, city INTEGER REFERENCES cities(id));
            CREATE VIEW names AS SELECT name FROM shops;
            CREATE VIEW depots AS SELECT lower(name) AS name FROM shops WHERE name LIKE 'd%';
            CREATE VIEW stale AS SELECT * FROM dropped;
            CREATE VIRTUAL TABLE notes USING fts5(body);
            INSERT INTO cities VALUES (1, 'Lyon');
            INSERT INTO shops VALUES ('Depot', 1);
            INSERT INTO notes VALUES ('closed on Sundays');
        """)
    return path


async def test_the_planner_sees_the_schema_and_later_steps_use_the_rows(sales):
    each = {"query": "SELECT sum(unit_price) AS t FROM sales_2026 WHERE shop = :s", "params": {"s": "{{item.shop}}"}}
    steps = plan(
        call("s1", "sql", query="SELECT DISTINCT shop FROM sales_2026 ORDER BY shop"),
        Step(id="s2", tool="sql", for_each="{{s1}}", args=each),
        call("s3", "calculator", expression="sum({{s2}}) + {{s2.0.0.t}}"),
    )
    model = ScriptedModel([steps, "10.3"])
    agent = PlanAndExecuteAgent(model=model, tools=[tables(sales, params=True), calculator])
    result = await agent.run("Add it up", user_id="u1", thread_id="t1")
    assert [step.output for step in result.steps[1:]] == [[[{"t": 5}], [{"t": 0.3}]], 10.3]
    schema = """sales_2026(shop TEXT 'Depot'|'L''Atelier', "order" INT, unit_price REAL (Unit Price ($)))"""
    assert schema in model.requests[0].system
    await assert_replays(agent, result, "u1")


def test_the_tools_serve_parallel_steps_and_successive_loops(sales):
    steps = plan(*(call(f"s{n}", "sql", query=f"SELECT count(*) + {n} AS n FROM sales_2026") for n in range(8)))
    agent = PlanAndExecuteAgent(model=ScriptedModel(lambda _: "Done."), tools=tables(sales))
    for _ in range(2):
        result = asyncio.run(agent.run("Count", plan=steps))
        assert [step.output for step in result.steps] == [[{"n": 3 + n}] for n in range(8)]


def test_sqlite_files_join_with_other_files(sales, shop):
    sql, schema = tables(sales, shop, params=True)
    joined = 'SELECT "City Name" FROM sales_2026 JOIN shops ON shop = name JOIN cities ON city = id'
    assert sql(joined) == [{"City Name": "Lyon"}]
    assert sql("SELECT * FROM depots") == [{"name": "depot"}]
    assert sql("SELECT * FROM names") == [{"name": "Depot"}]
    assert sql("SELECT body FROM notes WHERE notes MATCH 'sundays'") == [{"body": "closed on Sundays"}]
    assert sql("SELECT sum(value) AS n FROM json_each(:list)", {"list": [1, 2]}) == [{"n": 3}]
    assert sql("SELECT a.name, b.name FROM shops a, names b") == [{"name": "Depot", "name_2": "Depot"}]
    assert schema("SHOPS") == "shops(name TEXT 'Depot', city INTEGER (joins cities.id)); 1 rows"
    assert "cannot be read: no such table" in schema("stale")
    with pytest.raises(ValueError, match="The tables are: sales_2026, cities"):
        schema("towns")


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM sales_2026",
        "UPDATE shops SET name = 'x'",
        "WITH x AS (SELECT 1) INSERT INTO shops VALUES ('x', 1) RETURNING name",
        "DROP TABLE shops",
        "CREATE TEMP TABLE t (x)",
        "UPDATE sqlite_master SET sql = ''",
        "PRAGMA query_only = OFF",
        "PRAGMA writable_schema = ON",
        "ATTACH '{folder}/other.db' AS other",
        "VACUUM INTO '{folder}/other.db'",
        "SELECT load_extension('{folder}/other')",
        "SELECT * FROM pragma_database_list",
        "SELECT 1; DELETE FROM shops",
        "BEGIN",
    ],
)
def test_nothing_but_reading_is_possible(statement, sales, shop, tmp_path):
    sql, _ = tables(sales, shop)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="read-only|not authorized|may not be modified|one statement"):
        sql(statement.format(folder=tmp_path))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert sql("SELECT count(*) AS n FROM sales_2026, shops") == [{"n": 3}]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT price FROM sales_2026", r"no such column: price.*sales_2026\(shop, order, unit_price\)"),
        ('SELECT sum("Unit Price") FROM sales_2026', "no such column: Unit Price"),
        ("SELECT * FROM sales", "no such table: sales. The tables are: sales_2026"),
        ("SELECT month(shop) FROM sales_2026", "strftime"),
        ("-- nothing", "empty"),
        (ENDLESS + "SELECT i FROM n", "more than 100 rows"),
        (ENDLESS + "SELECT zeroblob(900000) FROM n", "more than 10,000,000 characters"),
        ("SELECT zeroblob(2000000000)", "too big"),
    ],
)
def test_errors_say_what_to_change(query, cause, sales):
    with pytest.raises(ValueError, match=cause):
        tables(sales, max_rows=100)[0](query)


def test_a_slow_query_is_stopped_and_the_next_one_runs(sales):
    sql, _ = tables(sales, seconds=0.05, max_rows=3)
    with pytest.raises(ValueError, match="more than 0.05 s"):
        sql(ENDLESS + "SELECT count(*) FROM n")
    assert len(sql("SELECT * FROM sales_2026")) == 3


def test_double_quoted_values_still_compare(sales):
    query = 'SELECT "order" FROM sales_2026 WHERE shop = "Depot" AND shop IN ("Depot", "Mill") AND shop != \'"x"\''
    assert tables(sales)[0](query) == [{"order": 3}]


def test_the_description_shows_the_form_of_dates_and_one_of_many_values():
    sql, _ = tables({"t": [{"day": "2026-01-03", "at": "2026-01-03 10:00:00", "sku": f"k{n}"} for n in range(9)]})
    assert sql.description.endswith("t(day TEXT 'YYYY-MM-DD', at TEXT 'YYYY-MM-DD HH:MM:SS', sku TEXT e.g. 'k0')")
    assert list(sql.parameters["properties"]) == ["query"]


def test_the_description_is_bounded_and_the_listing_is_whole():
    sql, schema = tables({f"table_{n}": [{f"column_{c}": "text" for c in range(30)}] for n in range(20)})
    assert len(sql.description) < MAX_SCHEMA_CHARS + 200
    assert "table_19. Get their columns from sql_schema" in sql.description
    assert schema().count("column_29 TEXT 'text'") == 20


def test_rows_and_data_frames():
    frame = pd.DataFrame({"Day": pd.to_datetime(["2026-01-02", None]), "n": [1.5, None], "k": ["a", "b"]})
    rows = [{"price": decimal.Decimal("1.10"), "on": datetime.date(2026, 1, 2)}, {"tags": ["a"]}]
    database = Database({"frame": frame.set_index("k"), "rows": rows})
    assert database.query("SELECT k, date(Day) AS day, n FROM frame") == [
        {"k": "a", "day": "2026-01-02", "n": 1.5},
        {"k": "b", "day": None, "n": None},
    ]
    assert database.query("SELECT * FROM rows") == [
        {"price": 1.1, "on": "2026-01-02", "tags": None},
        {"price": None, "on": None, "tags": '["a"]'},
    ]


def test_an_infinity_leaves_its_column_numeric():
    database = Database({"t": [{"ratio": 10.0}, {"ratio": 9.0}, {"ratio": float("inf")}]})
    assert database.query("SELECT min(ratio) AS least FROM t") == [{"least": 9}]


def test_bad_sources_are_refused_at_once(sales, tmp_path):
    (tmp_path / "torn.db").write_bytes(b"SQLite format 3\0" + b"x" * 200)
    for sources, options, cause in [
        ([], {}, "no tables"),
        ([tmp_path / "absent.db"], {}, "No such file"),
        ([tmp_path], {}, "Is a directory"),
        ([tmp_path / "torn.db"], {}, "torn.db' cannot be loaded"),
        ([sales, sales], {}, "Two tables are named 'sales_2026'"),
        ([[sales]], {}, "Give the path of a file"),
        ([{"t": [1, 2]}], {}, "no column names"),
        ([sales], {"max_rows": 0}, "positive"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            tables(*sources, **options)
    assert list(Database(sales, {"again": sales}).tables) == ["sales_2026", "again"]


@pytest.mark.slow
def test_importing_the_tools_loads_no_optional_dependency():
    extras = "{'bson', 'httpx', 'jsonschema', 'langchain_core', 'mcp', 'pandas', 'pymongo', 'sqlglot', 'tavily'}"
    code = f"import sys, planner_core.tools; print({extras} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


LEDGER = [
    {"shop": "Mill", "amount": "1,150.00 CR", "zip": "01234", "n": 2, "day": "2026-01-05", "weight": "12 kg"},
    {"shop": "Depot", "amount": "5", "zip": "", "n": 3, "day": "2026-02-05", "weight": "3 kg"},
]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("SELECT sum(amount) FROM t", "amount"),
        ('SELECT shop, round(AVG(DISTINCT t."amount"), 2) FROM t GROUP BY shop', "amount"),
        ("SELECT n*amount FROM t", "amount"),
        ("SELECT -amount FROM t", "amount"),
        ("SELECT n FROM t WHERE coalesce(amount, 0) / 2 > 1", "amount"),
        ("SELECT (amount) * 2 FROM t", "amount"),
        ("SELECT sum(CASE WHEN n > 0 THEN amount END) FROM t", "amount"),
        ("SELECT sum(CAST(amount AS REAL)) FROM t", "amount"),
        ("SELECT sum(replace(amount, ' CR', '')) FROM t", "amount"),
        ("SELECT total(amount) OVER (ORDER BY n) FROM t", "amount"),
        ("WITH x AS (SELECT amount AS paid FROM t) SELECT sum(paid) FROM x", "paid"),
        ("WITH x(paid) AS (SELECT amount FROM t) SELECT sum(paid) FROM x", "paid"),
        ("SELECT paid + 1 FROM (SELECT amount paid FROM t)", "paid"),
        ("SELECT max(day) - min(day) FROM t", "day"),
        ("SELECT sum('n') FROM t", "n"),
    ],
)
def test_arithmetic_over_text_is_an_error_that_names_it(query, name):
    with pytest.raises(ValueError, match=f"{name}.* is text, such as '"):
        Database({"t": LEDGER}).query(query)


@pytest.mark.parametrize(
    ("selection", "value"),
    [
        ("sum(amount) FROM t WHERE shop = 'Depot'", 5),
        ("sum(replace(replace(amount, ' CR', ''), ',', '')) FROM t", 1155),
        ("sum(zip) FROM t", 1234),
        ("sum(CAST(weight AS REAL)) FROM t", 15),
        ("sum(shop = 'Mill') * 100 / count(shop) FROM t", 50),
        ("julianday(max(day)) - julianday(min(day)) FROM t", 31),
        ("CAST(shop AS TEXT) || ' - shop * 2' FROM t LIMIT 1 -- shop + 1", "Mill - shop * 2"),
        ("count(*) FROM (SELECT shop, * FROM t WHERE shop IN ('Mill') AND -n < 0)", 1),
    ],
)
def test_sound_arithmetic_beside_text_is_left_alone(selection, value):
    assert Database({"t": LEDGER}).query(f"SELECT {selection}") == [{selection.partition(" FROM")[0]: value}]


def test_text_in_a_numeric_column_of_an_sqlite_file_is_not_summed(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("CREATE TABLE t (paid REAL); INSERT INTO t VALUES (1), ('$5')")
    with pytest.raises(ValueError, match=r"'paid' is text, such as '\$5'"):
        Database(tmp_path / "a.db").query("SELECT sum(paid) FROM t")


def test_each_query_is_warned_of_the_tables_that_it_reads(sales, tmp_path):
    (tmp_path / "costs.csv").write_text("item,cost\na,1\nb,2\nTotal,3\n")
    database = Database(sales, tmp_path / "costs.csv")
    for table, count in [("costs", 1), ("sales_2026", 0), ("COSTS", 1), ("costs", 1)]:
        database.query(f"SELECT count(*) FROM {table}", warnings=(warnings := []))
        assert warnings == ["Table 'costs': not read as data: Total 3."] * count


def test_the_tools_say_what_they_do_and_whom_they_trust(sales):
    assert [(each.read_only, each.trusted) for each in tables(sales)] == [(True, False)] * 2
    sql, schema = tables(sales, params=True, trusted=True, samples=False)
    assert (sql.trusted, schema.trusted, sql.accepts_untrusted) == (True, True, ("params",))
    assert sql.parameters["properties"]["query"]["contentMediaType"] == "application/sql"
    assert "Depot" not in sql.description and "Depot" in schema()


@pytest.mark.slow
def test_naming_one_tool_imports_no_other():
    code = "import sys; from planner_core.tools import calculator; print([n for n in sys.modules if '.tools.' in n])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['planner_core.tools.arithmetic']\n"


@pytest.mark.parametrize("params", [False, True])
async def test_a_reference_stays_a_value(params, sales):
    steps = plan(
        call("s1", "sql", query="SELECT max(shop) AS shop, 1 AS n, 'unit_price' AS name FROM sales_2026"),
        call(
            "s2",
            "sql",
            query="""SELECT sum("{{s1.name}}") + {{s1.n}} AS t FROM sales_2026 WHERE shop = '{{s1.shop}}'""",
        ),
    )
    agent = PlanAndExecuteAgent(model=ScriptedModel([steps, "1.3"]), tools=tables(sales, params=params))
    assert (await agent.run("Add it up")).steps[1].output == [{"t": 1.3}]


@pytest.mark.parametrize("is_given", [True, False])
async def test_a_program_binds_params_by_default(sales, is_given):
    code = """answer(sql("SELECT count(*) AS n FROM sales_2026 WHERE shop = :s", {"s": "L'Atelier"})[0]["n"])"""
    model = ScriptedModel([] if is_given else [Plan.from_code(code)])
    agent = PlanAndExecuteAgent(model=model, tools=tables(sales), plan_format="code")
    result = await agent.run("Count them", plan=Plan.from_code(code) if is_given else None)
    assert (result.ok, result.response) == (True, "2")


def test_by_default_only_programs_get_params(sales):
    sql, _ = tables(sales, samples=False)
    assert list(sql.parameters["properties"]) == ["query"] and "params" not in sql.description
    bound = sql._in_programs
    assert "params" in python_signature("sql", bound) and bound.accepts_untrusted == ("params",)
    assert bound("SELECT count(*) AS n FROM sales_2026 WHERE shop = :shop", {"shop": "L'Atelier"}) == [{"n": 2}]


AMOUNTS = [{"name": name, "n": n, "day": "2026-01-05"} for name, n in zip("abc", (10, 20, 30), strict=True)]


@pytest.mark.parametrize("bound", [":m", "'15'"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(n) FROM t HAVING sum(n) > {}",
        "SELECT sum(n) AS n FROM t GROUP BY name HAVING sum(n) + 5 = {}",
        "SELECT name FROM t WHERE n * 1 > {}",
        "SELECT name FROM t WHERE {} < n * 1",
        "SELECT name FROM t WHERE n + 5 IN (1, {})",
        "SELECT name FROM t WHERE n + 0 BETWEEN {} AND 99",
        "WITH s AS (SELECT sum(n) AS paid FROM t GROUP BY name) SELECT * FROM s WHERE paid > {}",
        "SELECT * FROM (SELECT max(n) AS most FROM t) WHERE most > {}",
    ],
)
def test_a_number_is_never_compared_with_digits_as_text(query, bound):
    database = Database({"t": AMOUNTS})
    with pytest.raises(ValueError, match="text, such as '15'"):
        database.query(query.format(bound), {"m": "15"})
    assert database.query(query.format(":m"), {"m": 15})


def test_other_comparisons_are_right_or_refused():
    database = Database({"t": AMOUNTS})
    for test in ("n > '25'", "n IN ('30')", "lower(name) = 'c'", "(n, name) > (20, 'b')", "NOT n + 0 IN (10, 20)"):
        assert database.query(f"SELECT name FROM t WHERE {test}") == [{"name": "c"}]
    for test in ("n > '1,000'", "strftime('%Y', day) = 2026", "day > 2026-02-01"):
        with pytest.raises(ValueError, match="text, such as"):
            database.query(f"SELECT name FROM t WHERE {test}")


@pytest.mark.parametrize("test", ["IN (:names)", "NOT IN (:names)", "= :names"])
def test_a_list_is_no_value_to_compare_with(test):
    database, params = Database({"t": AMOUNTS}), {"names": ["a", "b"]}
    with pytest.raises(ValueError, match=r"Write IN \(SELECT value FROM json_each\(:names\)\)"):
        database.query(f"SELECT n FROM t WHERE name {test}", params)
    assert len(database.query("SELECT n FROM t WHERE name IN (SELECT value FROM json_each(:names))", params)) == 2


@pytest.mark.parametrize("declared", ["REAL", ""])
def test_text_among_the_numbers_of_an_sqlite_file_has_no_rank(declared, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript(f"CREATE TABLE t (a {declared}); INSERT INTO t VALUES (1), (''), (5), ('x'), ('y')")
        connection.executescript("CREATE INDEX by_a ON t (a)" if declared else "")
    database = Database(tmp_path / "a.db")
    for query in ("max(a) FROM t", "count(*) FROM t WHERE a > 3", "a FROM t ORDER BY a DESC LIMIT 1"):
        with pytest.raises(ValueError, match="'a' is text"):
            database.query(f"SELECT {query}")
    for tests in ("a > 3 AND typeof(a) != 'text'", "typeof(a) != 'text' AND a > 3 AND a < 9 AND a IS NOT NULL"):
        assert database.query(f"SELECT max(a) AS n FROM t WHERE {tests}") == [{"n": 5}]


def test_a_column_that_stayed_text_is_refused_with_its_odd_cell(tmp_path):
    (tmp_path / "t.csv").write_text("name,n\na,5\nb,900\nc,1.5M\nd,40\n")
    database = Database(tmp_path / "t.csv")
    with pytest.raises(ValueError, match="mixed formats, such as '1.5M'"):
        database.query("SELECT max(n) FROM t")
    for query in ("* FROM t ORDER BY n", "name, n FROM t ORDER BY 2 DESC", "n AS size FROM t ORDER BY size"):
        with pytest.raises(ValueError, match="mixed formats, such as '1.5M'"):
            database.query(f"SELECT {query}")
    assert len(database.query("SELECT n, name FROM t ORDER BY 2")) == 4
    for query in ("SELECT * FROM t ORDER BY 2 LIMIT 1", "SELECT n FROM t UNION SELECT 1 ORDER BY n LIMIT 1"):
        with pytest.raises(ValueError, match="order cannot be checked"):
            database.query(query)


def test_a_value_in_the_files_own_spelling_never_just_matches_nothing(tmp_path):
    (tmp_path / "t.csv").write_text("name,active,d,v\na,TRUE,03/14/2026,$5.00\nb,FALSE,03/15/2026,ask us\nc,,,$7.00\n")
    database = Database(tmp_path / "t.csv", {"other": [{"v": "$5.00"}]})
    for test in (
        "active = 'TRUE'",
        "active = 'true'",
        "d = '03/14/2026'",
        "d > '03/14/2026'",
        "v IN (1, '$5.00')",
        ":v != t.v",
    ):
        with pytest.raises(ValueError, match="No value is stored as .* Write 1234.5"):
            database.query(f"SELECT name FROM t WHERE {test}", {"v": "$5.00"})
    for test in ("active = TRUE", "d = '2026-03-14'", "d > '2026-03-14 09:00'", "v = '5'", "v = 'ask us'"):
        assert len(database.query(f"SELECT name FROM t WHERE {test} AND d != '' AND active != 'n/a'")) == 1
    assert database.query("SELECT name FROM t WHERE active = :flag", {"flag": True}) == [{"name": "a"}]
    assert database.query("SELECT name FROM t, other WHERE other.v = '$5.00' AND t.v = 5") == [{"name": "a"}]


@pytest.mark.parametrize("first", ["", "x,pending,ask,TRUE,x\n" * 2])
def test_a_spelling_is_judged_by_the_column_that_it_is_compared_with(first, tmp_path):
    rows = "a,03/14/2026,$5.00,TRUE,03/14/2026\n" + "b,03/15/2026,$7.50,FALSE,late\n" * 4
    (tmp_path / "t.csv").write_text(f"name,d,v,paid,note\n{first}{rows}")
    database = Database(tmp_path / "t.csv")
    sources = (
        "SELECT * FROM t",
        "WITH s AS (SELECT d AS a, v AS b, paid, note FROM t) SELECT a AS d, b AS v FROM s",
        "WITH s(d, v, paid, note) AS (SELECT d, v, paid, note FROM t) SELECT * FROM s",
    )
    for source in sources:
        for test in ("d {} '03/14/2026'", "v {} '$5.00'", "paid {} 'TRUE'"):
            for operator in ("=", "LIKE", "NOT LIKE"):
                with pytest.raises(ValueError, match="No value is stored as"):
                    database.query(f"{source} WHERE {test.format(operator)}")
        for test in (
            "replace(d, '-', '') = '20260314'",
            "replace(d, '-', '/') = '2026/03/14'",
            "printf('$%.2f', v) = '$5.00'",
            "v LIKE '5%'",
            "note = '03/14/2026'",
        ):
            assert len(database.query(f"{source} WHERE {test}")) == 1
    for aliased in ("s AS (SELECT note AS n, d AS e FROM t)", "s(n, e) AS (SELECT note, d FROM t)"):
        assert len(database.query(f"WITH {aliased} SELECT * FROM s WHERE n = '03/14/2026'")) == 1
        with pytest.raises(ValueError, match="No value is stored as"):
            database.query(f"WITH {aliased} SELECT * FROM s WHERE e = '03/14/2026'")
    with pytest.raises(ValueError, match="No value is stored as"):
        database.query("WITH s(a, b, c, e, f) AS (SELECT * FROM t) SELECT * FROM s WHERE b = '03/14/2026'")


@pytest.mark.parametrize("date", ["03/15/2026", "15.3.26", "2026/03/15", "2026-3-5", "20260315", "March 2026"])
def test_a_date_in_another_spelling_is_never_compared_as_text(date):
    database = Database(
        {"t": [{"d": "2026-03-14 10:00:00", "note": date}, {"d": "2026-04-01 09:00:00", "note": "none"}]}
    )
    for test in ("d > {}", "{} <= date(d)", "d = {}", "d IN ('2026-01-01', {})", "d BETWEEN '2026' AND {}"):
        for value in (f"'{date}'", ":date"):
            with pytest.raises(ValueError, match="No value is stored as .* '2026-12-31'"):
                database.query(f"SELECT d FROM t WHERE {test.format(value)}", {"date": date})
    for query in (
        f"SELECT d FROM t WHERE julianday(d) > julianday('{date}')",
        f"SELECT max(d) AS last FROM t GROUP BY note HAVING last > '{date}'",
        "SELECT d FROM t WHERE d > '2026-04-01T08:00'",
    ):
        with pytest.raises(ValueError, match="No value is stored as"):
            database.query(query)
    for test in (
        f"note = '{date}' AND d != ''",
        "d < '2026-04'",
        "strftime('%m/%Y', d) = '03/2026'",
        "d > '2026-04-01 08:00'",
        "datetime(d) > datetime('2026-04-01T08:00')",
    ):
        assert len(database.query(f"SELECT d FROM t WHERE {test}")) == 1


@pytest.mark.parametrize(
    ("stored", "wrong", "right"),
    [
        ("2026-03-14", "d = '2026-03-14 00:00:00'", "d = '2026-03-14'"),
        ("2026-03-14", "d IN ('2026-03-14T00:00:00Z')", "d = date('2026-03-14T00:00:00Z')"),
        ("2026-03-14", "d >= '2026-03-14 00:00'", "'2026-03-14 00:00' >= d"),
        ("2026-03-14", "d BETWEEN '2026-03-14 00:00:00' AND '2027'", "d BETWEEN '2026' AND '2026-03-14 23:59:59'"),
        ("2026-03-14 00:00:00", "d <= '2026-03-14'", "d >= '2026-03-14'"),
        ("2026-03-14 00:00:00", "d BETWEEN '2026' AND '2026-03-14'", "'2026-03-14' <= d"),
        ("2026-03-14 10:00:00", "date(d) >= '2026-03-14 00:00:00'", "date(d) <= '2026-03-14 23:59:59'"),
        ("2026-03-14 10:00:00", "d = '2026-03-14'", "date(d) = '2026-03-14'"),
        ("2026-03-14 10:00:00", "d = '2026-03-14 10:00'", "strftime('%F', d) = '2026-03-14' OR d < '2026-03-15'"),
        ("2026-03-14T10:00:00", "d != '2026-03-14 10:00:00'", "datetime(d) = '2026-03-14 10:00:00'"),
    ],
)
def test_one_time_in_two_spellings_is_never_compared_as_text(stored, wrong, right):
    database = Database({"t": [{"d": stored}]})
    with pytest.raises(ValueError, match="No value is stored as"):
        database.query(f"SELECT d FROM t WHERE {wrong}")
    assert database.query(f"SELECT d FROM t WHERE {right}") == [{"d": stored}]
