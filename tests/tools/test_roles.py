import contextlib
import cProfile
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from planner_core import ConfigError, DataNode, ToolCall, tool
from planner_core.testing import ScriptedModel
from planner_core.tools import roles
from planner_core.tools.roles.output import save_report
from tests.helpers import assert_replays, prompt_of
from tests.services import program

SALES = pd.DataFrame(
    {
        "day": ["2026-01-05", "2026-01-20", "2026-02-03", "2026-02-17", "2026-04-01", "2026-04-15", "2026-04-29"],
        "shop": ["North", "South", "North", "South", "North", "South", "North"],
        "heat": [2, 4, 4, 9, 15, 17, 20],
        "sales": [10, 14, 13, 22, 30, 300, None],
    }
)
KNOWN = SALES.dropna()


async def use(role, given, name, options=(), /, **args):
    """One call of a role's tool, made through its agent: the output, or the error."""
    agent = role(*given, model=ScriptedModel([ToolCall(name, args), "Done."]), **dict(options))
    result = await agent.run("Go.", "u", thread_id="t")
    await assert_replays(agent, result, "u")
    return result.steps[-1].error or result.steps[-1].output


async def analyse(name, data=SALES, **args):
    return await use(roles.analyst, [{"t": data}], name, source="t", **args)


async def test_the_guide_is_given_passages_with_sources(tmp_path):
    (tmp_path / "help.md").write_text("# Export\nPress the arrow.")
    model = ScriptedModel(["Press the arrow [help.md]."])
    agent = roles.guide(
        tmp_path, model=model, name="Help", instructions="In French.", tools=[tool(lambda: 1, name="x")]
    )
    await agent.run("How do I export?")
    for text in ("You are Help", "step by step", "In French.", "help.md, lines 1-2 (Export)"):
        assert text in prompt_of(model.requests[0])
    assert [spec.name for spec in model.requests[0].tools] == ["x", "search_documents"]


async def test_statistics_agree_with_pandas_and_numpy():
    theirs = KNOWN.sales.describe().rename({"std": "stdev", "25%": "q1", "50%": "median", "75%": "q3"})
    assert await analyse("describe", column="sales") == pytest.approx({**theirs, "sum": 389, "missing": 1})
    pearson, spearman = (KNOWN[["heat", "sales"]].corr(method).iloc[0, 1] for method in ("pearson", "spearman"))
    ours = await analyse("correlate", x="heat", y="sales")
    assert ours == pytest.approx({"count": 6, "pearson": pearson, "spearman": spearman})
    slope, intercept = np.polyfit(KNOWN.heat, KNOWN.sales, 1)
    fit = await analyse("linear_fit", x="heat", y="sales", at=30)
    assert [fit[k] for k in ("slope", "intercept", "r_squared")] == pytest.approx([slope, intercept, pearson**2])
    assert (fit["prediction"], fit["extrapolated"]) == (pytest.approx(slope * 30 + intercept), True)


async def test_a_trend_counts_the_month_that_is_missing():
    trend = await analyse("trend", time="day", value="sales")
    assert [(p["period"], p["value"]) for p in trend["series"]] == [("2026-01", 24), ("2026-02", 35), ("2026-04", 330)]
    assert trend["slope_per_period"] == pytest.approx(np.polyfit([1, 2, 4], [24, 35, 330], 1)[0])
    assert trend["change_percent"] == 1275


@pytest.mark.parametrize("kind", [int, float, str])
async def test_a_trend_reads_dates_that_are_written_as_digits(kind):
    for days in ((20231205, 20231220, 20240203), (202312, 202312, 202402)):
        trend = await analyse("trend", [{"day": kind(day), "v": 1} for day in days], time="day", value="v")
        assert [(p["period"], p["value"]) for p in trend["series"]] == [("2023-12", 2), ("2024-02", 1)]


async def test_a_trend_over_plain_numbers_takes_no_period_that_it_would_ignore():
    years = [{"year": 2024, "v": 1}, {"year": 2026, "v": 5}]
    for period in (None, "year"):
        assert (await analyse("trend", years, time="year", value="v", period=period))["slope_per_period"] == 2
    assert "Leave out period" in await analyse("trend", years, time="year", value="v", period="month")


@pytest.mark.parametrize("first", [1, 1.0, "1", "1.0"])
async def test_a_group_is_found_however_its_number_is_written(first):
    for groups in ((1.0, 2.5), ("1", "2.5")):
        rows = [{"g": group, "v": value} for group, value in zip(groups, (7, 3), strict=True)]
        assert (await analyse("compare", rows, by="g", value="v", first=first, second=2.5))["difference"] == 4


@pytest.mark.parametrize("role", [roles.analyst, roles.visualizer])
async def test_options_settle_how_a_roles_file_is_read(role, tmp_path):
    (path := tmp_path / "t.csv").write_text("day;weight\n01/02/2026;1.234\n")
    rows = await use(role, [path], "sql", {"decimal": ",", "day_first": True}, query="SELECT * FROM t")
    assert rows == [{"day": "2026-02-01", "weight": 1234}]


async def test_segments_comparisons_and_anomalies():
    segments = await analyse("segments", by="shop", value="sales")
    assert [(s["group"], s["sum"], round(s["share_percent"])) for s in segments] == [
        ("South", 336, 86),
        ("North", 53, 14),
    ]
    groups = KNOWN.groupby("shop").sales
    difference = groups.mean()["North"] - groups.mean()["South"]
    ours = await analyse("compare", by="shop", value="sales", first="North", second="South")
    assert [ours["difference"], ours["welch_t"]] == pytest.approx([difference, difference / np.hypot(*groups.sem())])
    assert [far["row"]["day"] for far in (await analyse("anomalies", column="sales"))["furthest"]] == ["2026-04-15"]
    for values, found in (([5] * 9 + [50], 1), ([5] * 9, 0)):
        assert (await analyse("anomalies", [{"v": v} for v in values], column="v"))["found"] == found


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("describe", {"column": "sale"}, "The columns are: day, shop"),
        ("describe", {"column": "shop"}, "'North', which is not a number"),
        ("trend", {"time": "shop", "value": "sales"}, "not a date"),
        ("trend", {"time": "day", "value": "sales", "period": "year"}, "two periods"),
        ("compare", {"by": "shop", "value": "sales", "first": "East", "second": "North"}, "are: North, South"),
        ("linear_fit", {"x": "v", "y": "v", "data": [{"v": 1}, {"v": 1}]}, "is constant"),
    ],
)
async def test_an_analysis_that_makes_no_sense_says_why(name, args, message):
    assert message in await analyse(name, **args)


async def test_the_analyst_queries_only_its_own_nodes(tmp_path):
    (tmp_path / "pay.csv").write_text("pay\n1\n")
    nodes = {"sales": SALES, "pay": [{"pay": 1}], "path": str(tmp_path / "pay.csv")}
    options = {"nodes": nodes, "context_node_ids": ["sales", "path"]}
    assert await use(roles.analyst, [], "sql", options, query="SELECT sum(heat) AS n FROM sales") == [{"n": 71}]
    for table in ("pay", "path"):
        assert "no node that holds rows" in await use(roles.analyst, [], "sql", options, query=f"SELECT * FROM {table}")
    with pytest.raises(ConfigError, match="needs data"):
        roles.analyst()


BARS = {"source": "t", "kind": "bar", "title": "Sales", "x": "shop", "y": "sales", "aggregate": "sum"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": "profit"}, "no column 'profit'"),
        ({"y": "shop"}, "not a number"),
        ({"x": None}, "needs x"),
        ({"aggregate": None}, "Give an aggregate"),
        ({"formats": {"sales": "money"}}, "not a format"),
        ({"zoom": True}, "zoom needs"),
        ({"kind": "pie", "source": "SELECT shop, -sales AS sales FROM t"}, "negative"),
        ({"source": "SELECT * FROM t WHERE 0"}, "no rows"),
        ({"data": {"url": "sales.json"}}, "no such field"),
    ],
)
async def test_a_chart_is_checked_against_its_data(change, message):
    assert message in await use(roles.visualizer, [{"t": SALES}], "chart", chart=BARS | change)


async def test_without_a_folder_the_spec_comes_back():
    line = BARS | {"kind": "line", "x": "day", "aggregate": None, "formats": {"day": "%b"}}
    spec = (await use(roles.analyst, [{"t": SALES}], "chart", chart=line))["spec"]
    assert (spec["layer"][0]["mark"]["type"], len(spec["data"]["values"])) == ("line", 7)


@pytest.mark.slow
async def test_a_dashboard_works_in_a_browser_with_no_request(tmp_path):
    from playwright.async_api import async_playwright

    odd, column = "</script><b id=odd>'\"", "net.sales ['€\"\\]"
    data = SALES.replace("South", odd).rename(columns={"sales": column})
    money = {"y": column, "formats": {column: "$,.2f"}}
    charts = [
        BARS | money | {"x": "day", "formats": {"day": "%b %Y"}},
        BARS | money | {"kind": "point", "x": "heat", "aggregate": None, "color": "shop", "fit": True, "zoom": True},
        BARS | money | {"kind": "pie"},
        BARS | money | {"kind": "table", "title": odd},
    ]
    args = {"title": "../Shops", "charts": charts, "filters": ["shop"]}
    files = await use(roles.visualizer, [{"t": data}], "dashboard", {"folder": tmp_path}, **args)
    assert sorted(map(Path, files.values())) == sorted(tmp_path.iterdir())
    assert Path(files["png"]).read_bytes().startswith(b"\x89PNG")
    assert len(json.loads(Path(files["json"]).read_text())["concat"]) == 4
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"))
        page, requests = await browser.new_page(timezone_id="America/Los_Angeles"), []
        page.on("request", lambda request: requests.append(request.url))
        await page.goto(Path(files["html"]).as_uri())
        await page.wait_for_selector("svg")
        texts = await page.locator("svg text").all_text_contents()
        assert {"Apr 2026", "2026-04-01", "$300.00", odd, column} <= set(texts)
        await page.locator("svg .role-mark.mark-symbol path").first.hover(force=True)
        assert "$" in await page.locator("#vg-tooltip-element").inner_text()
        await page.select_option("select", label="North")
        await page.locator("svg .role-mark text", has_text="$300.00").wait_for(state="detached")
        assert await page.locator("svg .role-mark.mark-symbol path").count() == 3
        assert (await page.locator("#odd").count(), len(requests)) == (0, 1)


@pytest.mark.parametrize(
    "text",
    [
        "# Close\nIntro.\n\n1. Count\n   1. every shelf\n2. Post\n3. Lock\n\n# Notes\nOther.",
        "1.\xa0Count\n   every shelf\n1. Post\n1. Lock",
        "## Step 1: Count\n1. every shelf\n```\n# 7. code\n```\n## Step 2: Post\n## Step 3: Lock",
    ],
)
async def test_the_process_role_reads_a_document_and_checks_the_order(tmp_path, text):
    (path := tmp_path / "close.md").write_text(text, "utf-8")
    assert "every shelf" in (await use(roles.process, [path], "explain_step", number=1))["text"]
    assert await use(roles.process, [path], "check_steps", done=[1, 3, 2]) == {
        "complete": False,
        "too_early": [{"step": "3. Lock", "first": ["2. Post"]}],
        "next": ["3. Lock"],
    }
    assert (await use(roles.process, [path], "check_steps", done=[1, 3, 2, 3]))["complete"]
    assert "1 to 3" in await use(roles.process, [path], "check_steps", done=[4])


async def test_a_workflow_may_branch_and_must_hold_together(tmp_path):
    steps = {"Order": [], "Pay": ["Order"], "Pack": ["Order"], "Ship": ["Pay", "Pack"]}
    assert (await use(roles.process, [steps], "check_steps", done=[1]))["next"] == ["2. Pay", "3. Pack"]
    (path := tmp_path / "two.md").write_text("1. A\n2. B\n# Another\n1. C")
    for wrong, message in [({"A": ["A"]}, "each other"), ({"A": ["B"]}, "'B'"), ([], "needs steps"), (path, "line 4")]:
        with pytest.raises(ConfigError, match=message):
            roles.process(wrong)


@pytest.mark.parametrize("steps", ["1. Sign\n2. Pay", "1. Sign here:\n1. Pay"])
async def test_a_later_list_is_never_taken_for_steps(tmp_path, steps):
    path = tmp_path / "order.md"
    for label in ("Notes:", "## Notes", "**Useful tips**"):
        path.write_text(f"{steps}\n\n{label}\n\n1. Keep the receipt\n2. Smile\n")
        assert (await use(roles.process, [path], "check_steps", done=[1, 2]))["complete"]
        assert "receipt" in (await use(roles.process, [path], "explain_step", number=2))["text"]
    path.write_text(f"{steps}\n\nTo cancel:\n\n1. Call us\n")
    with pytest.raises(ConfigError, match=r"line 6.*indent"):
        roles.process(path)


async def develop(name, **args):
    nodes = {
        "price": 3,
        "revenue": DataNode(code="price * 10", dependencies=["price"]),
        "profit": DataNode(code="revenue - wages", dependencies=["revenue", "wages"]),
        "wages": 5,
    }
    return await use(roles.developer, [["price", "revenue", "profit"]], name, {"nodes": nodes, "names": ["np"]}, **args)


async def test_the_developer_checks_a_new_structure():
    formulas = {"units": "10", "profit": "np.sum([price * n for n in range(units)])"}
    checked = await develop("check_nodes", formulas=formulas, remove=["revenue"])
    assert checked["profit"]["dependencies"] == ["price", "units"]
    own_names = "def f(): return rate\nrate = 2\nrevenue = f()\nrevenue += 1\nrevenue"
    assert (await develop("check_nodes", formulas={"price": own_names}))["price"]["dependencies"] == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"formulas": {"profit": "revenue -"}}, "does not compile"),
        ({"formulas": {"profit": "revenue - wages"}}, "uses wages"),
        ({"formulas": {"net profit": "revenue"}}, "cannot be a new node's id"),
        ({"formulas": {"price": "profit / 2"}}, "cycle"),
        ({"formulas": {"price": "bogus += 1"}}, "uses bogus"),
        ({"formulas": {"price": "revenue = revenue / 2\nrevenue"}}, "cycle"),
        ({"formulas": {"price": "revenue = [revenue * n for n in (1, 2)]"}}, "cycle"),
        ({"formulas": {}, "remove": ["price"]}, "revenue still depends on price"),
    ],
)
async def test_the_developer_refuses_what_would_break(args, message):
    assert message in await develop("check_nodes", **args)


@pytest.mark.parametrize(
    "source", [b"def f(x):\n    return 1 / x\n", b"\xef\xbb\xbfdef f(x):\r\n\x0c\r\n    return 1 / x"]
)
async def test_the_code_assistants_diff_applies_and_nothing_runs(tmp_path, source):
    (file := tmp_path / "app.py").write_bytes(source)
    edits = [{"old": "1 / x", "new": "1 / x if x else 0\nraise SystemExit"}]
    diff = await use(roles.code_assistant, [tmp_path], "propose_edit", path="app.py", edits=edits)
    diff += await use(
        roles.code_assistant, [tmp_path], "propose_edit", path="n.py", edits=[{"old": "", "new": "x = 1\n"}]
    )
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], source)
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=tmp_path, check=True, capture_output=True)
    assert file.read_text("utf-8-sig").strip().endswith("if x else 0\nraise SystemExit")
    assert (tmp_path / "n.py").read_text() == "x = 1\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("app.py", "1 / x", "1 /", "does not compile"),
        ("app.py", "1 / x", "math.inf", "not defined: math"),
        ("app.py", "x", "y", "occurs 2 times"),
        ("../other.py", "", "x = 1", "inside the project"),
        (".env", "", "x = 1", "not a .py file"),
    ],
)
async def test_the_code_assistant_refuses_a_faulty_edit(tmp_path, path, old, new, message):
    (tmp_path / "app.py").write_text("def f(x):\n    return 1 / x\n")
    edits = [{"old": old, "new": new}]
    assert message in await use(roles.code_assistant, [tmp_path], "propose_edit", path=path, edits=edits)


async def test_the_code_assistant_reads_sources_tracebacks_and_profiles(tmp_path):
    (tmp_path / "app.py").write_text("def f(x):\n    return 1 / x\n")
    assert await use(roles.code_assistant, [tmp_path], "search_source", text="/") == ["app.py:2: return 1 / x"]
    traceback = 'File "/lib/webapp.py", line 9, in go\n  File "C:\\srv\\app.py", line 2, in f\nZeroDivisionError'
    inner, outer = await use(roles.code_assistant, [tmp_path], "read_traceback", traceback=traceback)
    assert "2:     return 1 / x" in inner["code"] and outer["code"] is None
    cProfile.runctx("for n in range(7): abs(n)", {}, {}, str(tmp_path / "run.prof"))
    rows = await use(roles.code_assistant, [tmp_path], "read_profile", path="run.prof")
    assert [row["calls"] for row in rows if "abs" in row["function"]] == [7]
    assert "-x = (\n+x = 1\n" in await use(roles.code_assistant, [], "check_code", code="x = 1\n", original="x = (\n")


@pytest.mark.parametrize(
    ("file", "own"),
    [
        ("/venv/lib/python3.11/site-packages/requests/utils.py", None),
        ("/usr/lib/python3/dist-packages/utils.py", None),
        ("/usr/lib/python3.11/email/utils.py", None),
        ("C:\\Python311\\Lib\\email\\utils.py", None),
        ("/venv/lib/python3.11/site-packages/shop/utils.py", "src/shop/utils.py"),
        ("/srv/utils.py", "utils.py"),
    ],
)
async def test_a_librarys_frame_is_not_shown_as_the_projects(tmp_path, file, own):
    (tmp_path / "src/shop").mkdir(parents=True)
    for name in ("utils.py", "src/shop/utils.py"):
        (tmp_path / name).write_text("mine = 1\n")
    (frame,) = await use(roles.code_assistant, [tmp_path], "read_traceback", traceback=f'File "{file}", line 1')
    assert (frame["file"], bool(frame["code"])) == (own or file, bool(own))


async def test_the_writer_saves_its_report(tmp_path):
    table = "| shop | sales |\n| --- | ---: |\n| A | 1,234.50 |"
    path = Path(await use(roles.writer, [], "save_report", {"folder": tmp_path}, title="../Q1", markdown=table))
    assert (path.parent, path.read_text()) == (tmp_path, table)


def test_a_save_that_fails_half_way_leaves_the_earlier_file(tmp_path):
    resource = pytest.importorskip("resource")
    report = "A finding.\n" * 1000
    path = Path(save_report(tmp_path, "Q1", report))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"), contextlib.ExitStack() as full_disk:
        full_disk.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        save_report(tmp_path, "Q1", report)
    assert (list(tmp_path.iterdir()), path.read_text(), path.stat().st_mode & 0o777) == ([path], report, 0o600)


@pytest.mark.parametrize("role", [roles.analyst, roles.visualizer])
async def test_a_series_is_a_table(role):
    series = SALES.groupby("shop").sales.sum()
    rows = [{"shop": "North", "sales": 53}, {"shop": "South", "sales": 336}]
    assert await use(role, [series], "sql", query="SELECT * FROM data") == rows
    assert await use(role, [{"t": pd.Series([4, 2])}], "sql", query="SELECT sum(value) AS n FROM t") == [{"n": 6}]
    assert await use(role, [pd.Series({2025: 4})], "sql", query="SELECT * FROM data") == [{"index": 2025, "value": 4}]
    model = ScriptedModel([ToolCall("sql", {"query": "SELECT * FROM totals"}), "Done."])
    result = await role(context_node_ids=["totals"], model=model).run("Go.", nodes={"totals": series})
    assert result.steps[0].output == rows


def test_only_the_tools_that_save_files_are_effects(tmp_path):
    def effects(agent):
        return {name for name, each in agent._tools.items() if not each.read_only}

    assert effects(roles.analyst(SALES)) == effects(roles.code_assistant(tmp_path)) == set()
    assert effects(roles.visualizer(SALES, folder=tmp_path)) == {"chart", "dashboard"}
    assert effects(roles.writer(folder=tmp_path)) == {"save_report"}
    assert {name for name, each in roles.analyst(SALES)._tools.items() if each.trusted} == set()
    assert all(each.trusted for each in roles.analyst(SALES, trusted=True)._tools.values())


async def test_rows_with_no_group_are_a_segment():
    rows = [{"g": "a", "v": 10}, {"g": None, "v": 70}, {"g": "b", "v": 20}]
    segments = await analyse("segments", rows, by="g", value="v")
    assert [(each["group"], each["share_percent"]) for each in segments] == [(None, 70), ("b", 20), ("a", 10)]
