import asyncio
import datetime
import gc
import json
import queue
import threading
import uuid

import bson
import pymongo
import pytest

from planner_core import ConfigError, PlanAndExecuteAgent, ToolContext
from planner_core.testing import ScriptedModel
from planner_core.tools import mongo_query
from tests.helpers import assert_replays, call, plan
from tests.services import free_port
from tests.tools.running import run_step

MINE, ALSO_MINE, THEIRS = (bson.ObjectId(digit * 24) for digit in "abc")
SECRET = "the-secret-of-u2"
JANUARY, MARCH = datetime.datetime(2026, 1, 5), datetime.datetime(2026, 3, 5, 12)
SCRIPT = {"$function": {"body": "function() { return 1 }", "args": [], "lang": "js"}}
LOOKUP = {"$lookup": {"from": "orders", "pipeline": [], "as": "all"}}


@pytest.fixture
def db(mongo_url):
    with pymongo.MongoClient(mongo_url) as client:
        db = client.get_default_database()
        db.orders.insert_many(
            [
                {"_id": MINE, "user_id": "u1", "total": 5, "at": JANUARY, "lines": [{"sku": THEIRS, "n": 1}]},
                {"_id": ALSO_MINE, "user_id": "u1", "total": 7, "at": MARCH, "day": "2026-03-05"},
                {"_id": THEIRS, "user_id": "u2", "total": 900, "note": SECRET, SECRET: 1},
                {"total": 1000, "note": SECRET},
            ]
        )
        db.orders.create_index("user_id")
        db.private.insert_one({"user_id": "u1", "note": SECRET})
        yield db


@pytest.fixture
def ask(db, mongo_url):
    def ask(name, user_id="u1", options=None, collection="orders", **args):
        tools = mongo_query(**{"collections": ["orders"], "url": mongo_url, **(options or {})})
        return run_step(
            tools, f"mongo_{name}", args if name == "schema" else {"collection": collection, **args}, user_id
        )

    return ask


def test_the_tools_are_look_ups_whose_results_are_not_trusted(mongo_url):
    for made in mongo_query(["orders"], url=mongo_url):
        assert (made.read_only, made.trusted, made.accepts_untrusted) == (True, False, True)


async def test_ids_and_dates_pass_from_one_step_to_the_next(db, mongo_url, monkeypatch):
    monkeypatch.setenv("MONGODB_URI", mongo_url)
    steps = plan(
        call("s1", "mongo_find", collection="orders", sort={"total": -1}, limit=1, projection={"at": 1}),
        call("s2", "mongo_count", collection="orders", filter={"_id": "{{s1.0._id}}", "at": "{{s1.0.at}}"}),
    )
    agent = PlanAndExecuteAgent(model=ScriptedModel([steps, "One."]), tools=mongo_query(["orders"]))
    result = await agent.run("My largest order?", user_id="u1", thread_id="t1")
    assert [step.output for step in result.steps] == [[{"_id": "b" * 24, "at": "2026-03-05T12:00:00Z"}], 1]
    await assert_replays(agent, result, "u1")


@pytest.mark.parametrize(
    ("query", "totals"),
    [
        ({}, [5, 7]),
        ({"user_id": "u2"}, []),
        ({"user_id": {"$ne": "u1"}}, []),
        ({"user_id": {"$exists": False}}, []),
        ({"$or": [{"user_id": "u2"}, {"total": {"$gt": 0}}]}, [5, 7]),
        ({"$nor": [{"total": 5}]}, [7]),
        ({"_id": str(THEIRS)}, []),
        ({"_id": {"$oid": str(MINE)}}, [5]),
        ({"_id": {"$ne": str(MINE)}}, [7]),
        ({"_id": {"$in": [str(MINE), str(THEIRS)]}}, [5]),
        ({"at": {"$gte": "2026-02-01", "$lt": "2026-04-01T00:00:00+02:00"}}, [7]),
        ({"at": {"$not": {"$gte": {"$date": "2026-02-01T00:00:00Z"}}}}, [5]),
        ({"day": {"$gte": "2026-02-01"}}, [7]),
        ({"user_id": {"$regex": "^U", "$options": "i"}}, [5, 7]),
        ({"lines": {"$elemMatch": {"sku": str(THEIRS), "n": {"$lt": 2}}}}, [5]),
    ],
)
async def test_filters_see_only_the_users_documents(query, totals, ask):
    assert [order["total"] for order in (await ask("find", filter=query, sort={"total": 1})).output] == totals
    assert (await ask("count", filter=query)).output == len(totals)


async def test_aggregation(ask):
    late = {"$cond": [{"$gt": ["$at", {"$date": "2026-02-01"}]}, "$$ROOT.total", 0]}
    facets = {"sums": [{"$group": {"_id": None, "all": {"$sum": "$total"}, "late": {"$sum": late}}}]}
    step = await ask("aggregate", pipeline=[{"$facet": facets}])
    assert step.output == [{"sums": [{"_id": None, "all": 12, "late": 7}]}]


def total_where(condition):
    return [{"$group": {"_id": None, "total": {"$sum": {"$cond": [condition, "$total", 0]}}}}]


async def test_an_expression_compares_values_of_one_kind(ask, db):
    db.orders.update_one({"_id": MINE}, {"$set": {"n": bson.Decimal128("1.10")}})
    for condition, total in [
        ({"$gt": ["$at", {"$date": "2026-02-01"}]}, 7),
        ({"$let": {"vars": {"b": {"$date": "2026-02-01"}}, "in": {"$lt": ["$$b", "$at"]}}}, 7),
        ({"$gt": ["$day", "2026-02-01"]}, 7),
        ({"$gt": ["$day", None]}, 7),
        ({"$eq": ["$_id", {"$oid": str(MINE)}]}, 5),
        ({"$in": ["$total", [7.0, None]]}, 7),
        ({"$gte": ["$n", 1.1]}, 5),
        ({"$ne": ["$total", False]}, 12),
        ({"$ne": ["", "$at"]}, 12),
        ({"$in": ["$total", ["open", 5]]}, 5),
    ]:
        step = await ask("aggregate", pipeline=total_where(condition))
        assert (step.error, step.output) == (None, [{"_id": None, "total": total}]), condition
    for condition in (
        {"$gt": ["$at", "2026-02-01"]},
        {"$eq": [{"$cmp": ["$at", {"$concat": ["2026-", "02-01"]}]}, -1]},
        {"$gt": ["$day", {"$date": "2026-02-01"}]},
        {"$eq": ["$_id", str(MINE)]},
        {"$in": [str(THEIRS), {"$ifNull": ["$lines.sku", []]}]},
        {"$ne": ["5", "$total"]},
        {"$ne": [{"$mod": ["$total", 5]}, False]},
        {"$eq": ["$total", "true"]},
        {"$eq": ["$lines", "open"]},
        {"$eq": [{"$gt": ["$total", 6]}, "true"]},
        {"$min": ["$at", "2026-02-01"]},
    ):
        assert 'one type: {"$date": ISO}' in (await ask("aggregate", pipeline=total_where(condition))).error


async def test_an_expression_that_would_rank_two_types_is_refused(ask):
    for condition in ({"$gt": ["$at", "last week"]}, {"$lt": ["$total", "6"]}, {"$gt": ["$at", 1767225600]}):
        assert "could not compare" in (await ask("aggregate", pipeline=total_where(condition))).error
    for stage in (
        {"$bucket": {"groupBy": "$at", "boundaries": ["2026-01-01", "2026-02-01"], "default": "other"}},
        {"$set": {"others": {"$setDifference": ["$lines.sku", [str(THEIRS)]]}}},
    ):
        assert "give the type" in (await ask("aggregate", pipeline=[stage])).error
    bounds = [{"$literal": "2026-03-01"}, {"$literal": "2026-04-01"}]
    step = await ask("aggregate", pipeline=[{"$bucket": {"groupBy": "$day", "boundaries": bounds, "default": 0}}])
    assert step.output == [{"_id": 0, "count": 1}, {"_id": "2026-03-01", "count": 1}]
    assert "24 hex digits" in (await ask("count", filter={"_id": {"$oid": "abc"}})).error


@pytest.mark.parametrize(
    "stage",
    [
        LOOKUP,
        {"$facet": {"a": [LOOKUP]}},
        {"$unionWith": "orders"},
        {"$graphLookup": {"from": "orders", "startWith": 900, "connectFromField": "x", "connectToField": "total"}},
        {"$out": "copy"},
        {"$merge": "copy"},
        {"$collStats": {}},
        {"$match": {"$where": "true"}},
        {"$match": {"_id": str(THEIRS), "$expr": {"$toInt": "$note"}}},
        {"$match": {"$or": [{"$and": [{"$expr": True}]}]}},
        {"$match": {"lines": {"$elemMatch": {"$where": "true"}}}},
        {"$match": {"total": {"$not": {"$where": "true"}}}},
        {"$project": {"a": {"b": [{"$add": [1, SCRIPT]}]}}},
        {"$group": {"_id": None, "a": {"$accumulator": {}}}},
        {"$set": {"roles": "$$USER_ROLES"}},
    ],
    ids=lambda stage: json.dumps(stage)[:50],
)
async def test_what_is_not_listed_is_refused(stage, ask, db):
    assert "is not allowed here" in (await ask("aggregate", pipeline=[stage])).error
    assert sorted(db.list_collection_names()) == ["orders", "private"]


async def test_other_ways_round_the_lists(ask):
    assert "one key" in (await ask("aggregate", pipeline=[{"$match": {}, **LOOKUP}])).error
    assert "no collection 'private'. There are: orders" in (await ask("find", collection="private")).error
    assert "not allowed" in (await ask("count", filter={"$where": "true"})).error
    with pytest.raises(ConfigError, match="projection"):
        await ask("find", projection={"a": SCRIPT})


async def test_errors_tell_nothing_about_documents(ask):
    def convert(field):
        return [{"$set": {"n": {"$toInt": field}}}, {"$match": {"n": 1}}]

    theirs = await ask("aggregate", pipeline=[{"$match": {"_id": str(THEIRS)}}, *convert("$note")])
    assert (theirs.error, theirs.output) == (None, [])
    own = await ask("aggregate", user_id="u2", pipeline=convert("$note"))
    assert "ConversionFailure" in own.error
    assert SECRET not in own.error


def test_even_an_unchecked_filter_never_meets_another_users_document(db, mongo_url):
    reader = mongo_query(["orders"], url=mongo_url)[0].function.__self__
    probe = {"$match": {"_id": THEIRS, "$expr": {"$toInt": "$note"}}}
    assert reader._read(ToolContext("u1", "t1", None, "key"), "orders", [probe]) == []


async def test_the_user_comes_from_the_run_alone(ask, mongo_url):
    assert "Pass user_id" in (await ask("find", user_id=None)).error
    find = mongo_query(["orders"], url=mongo_url)[0]
    assert "context" not in find.parameters["properties"]
    for user_id in ({"$ne": None}, ""):
        with pytest.raises(ConfigError, match="Pass user_id"):
            find(ToolContext(user_id, "t1", None, "key"), "orders")


async def test_owner_fields_types_and_collations(ask, db):
    db.create_collection("notes", collation={"locale": "en", "strength": 1})
    db.notes.insert_many([{"owner": {"id": owner}} for owner in ("u1", "U1", MINE)])
    options = {"collections": {"notes": "owner.id"}}
    assert (await ask("count", "u1", options, "notes")).output == 1
    assert (await ask("count", str(MINE), {**options, "user_type": bson.ObjectId}, "notes")).output == 1


async def test_a_view_with_a_collation_is_read_and_users_stay_apart(ask, db):
    db.notes.insert_many({"user_id": owner} for owner in ("u.1", "U.1", "ü.1", "ux1", "u.1\n", ["u.1", "u2"]))
    db.create_collection("view", viewOn="notes", pipeline=[], collation={"locale": "en", "strength": 1})
    options = {"collections": ["view"]}
    assert (await ask("count", "u.1", options, "view")).output == 2
    assert "user_id" in (await ask("schema", "u.1", options)).output["view"]


async def test_the_schema_comes_from_the_users_own_documents(ask):
    fields = (await ask("schema")).output["orders"]
    assert fields.items() >= {"_id": "ObjectId", "at": "datetime", "lines": "list", "lines.n": "int"}.items()
    assert not {"note", SECRET} & fields.keys()


async def test_other_bson_values(ask, db):
    key = uuid.uuid4()
    values = {"price": bson.Decimal128("19.99"), "key": bson.Binary.from_uuid(key), "to": bson.DBRef("orders", MINE)}
    db.orders.insert_one({"_id": 1, "user_id": "u3", **values})
    (found,) = (await ask("find", "u3", projection={"_id": 0, "user_id": 0})).output
    assert found == {"price": 19.99, "key": str(key), "to": {"$ref": "orders", "$id": str(MINE)}}


async def test_every_bson_type_is_read(ask, db):
    values = [bson.Regex("^a", "i"), bson.Code("f()"), bson.Code("f()", {"x": 1}), float("nan"), bson.Int64(3)]
    values += [bson.Decimal128("1E+400"), bson.MinKey(), bson.MaxKey()]
    db.orders.insert_one({"user_id": "u3", "values": values})
    (found,) = (await ask("find", "u3")).output
    assert found["values"] == [
        *[{"$regularExpression": {"pattern": "^a", "options": "i"}}, "f()", "f()", "nan", 3, "1E+400"],
        *[{"$minKey": 1}, {"$maxKey": 1}],
    ]


@pytest.mark.parametrize("stored", [bson.Decimal128, float])
async def test_fractions_compare_alike_as_decimals_and_as_doubles(stored, ask, db):
    # As doubles, 0.3 is below its decimal and 1.1 above it.
    db.orders.insert_many({"user_id": "u3", "n": stored(n), "list": [stored(n)]} for n in ("0.3", "1.10", "2.2"))
    for query, found in [
        ({"n": 1.1}, [1.1]),
        ({"n": {"$ne": 1.1}}, [0.3, 2.2]),
        ({"n": {"$in": [0.3, 1.1]}}, [0.3, 1.1]),
        ({"n": {"$nin": [0.3, 1.1]}}, [2.2]),
        ({"n": {"$gte": 0.3, "$lte": 1.1}}, [0.3, 1.1]),
        ({"n": {"$gt": 0.3, "$lt": 1.1}}, []),
        ({"n": {"$gte": 1.1}}, [1.1, 2.2]),
        ({"n": {"$gt": 1.1}}, [2.2]),
        ({"n": {"$not": {"$gte": 1.1}}}, [0.3]),
        ({"list": {"$elemMatch": {"$gt": 0.3, "$lte": 1.1}}}, [1.1]),
    ]:
        assert [order["n"] for order in (await ask("find", "u3", filter=query, sort={"n": 1})).output] == found, query


async def test_a_value_matches_in_the_form_that_was_returned(ask, db):
    values = {
        "key": bson.Binary.from_uuid(uuid.uuid4()),
        "stamp": bson.Timestamp(1767225600, 1),
        "bytes": b"\xff",
        "old_key": bson.Binary(bytes(16), 3),
        "far": bson.DatetimeMS(2**60),
        "text_key": str(uuid.uuid4()),
        "long": bson.Decimal128("0.12345678901234567890"),
        "price": {"amount": bson.Decimal128("1.10"), "currency": "EUR"},
    }
    db.orders.insert_many([{"user_id": "u3", **values}, {"user_id": "u3"}])
    (found,) = (await ask("find", "u3", filter={"key": {"$exists": True}})).output
    for field in values:
        assert (await ask("find", "u3", filter={field: found[field]})).output == [found]
        assert (await ask("count", "u3", filter={field: {"$ne": found[field]}})).output == 1


async def test_rows_and_time_are_capped(ask, db):
    assert len((await ask("find", options={"max_rows": 2})).output) == 2
    assert "more than 1 documents" in (await ask("find", options={"max_rows": 1})).error
    db.orders.insert_one({"user_id": "u3", "n": list(range(200))})
    endless = [{"$set": dict.fromkeys("abcde", "$n")}, *({"$unwind": f"${name}"} for name in "abcde")]
    step = await ask("aggregate", "u3", {"seconds": 1}, pipeline=[*endless, {"$count": "n"}])
    assert "more than 1 s" in step.error


def test_one_set_of_tools_serves_successive_loops_and_users(db, mongo_url):
    tools = mongo_query("orders", url=mongo_url)
    steps = [asyncio.run(run_step(tools, "mongo_count", {"collection": "orders"}, user)) for user in ("u1", "u2")]
    assert [step.output for step in steps] == [2, 1]


def test_tools_that_are_dropped_close_their_client_in_another_thread(mongo_url, monkeypatch):
    closed_in = queue.Queue()
    monkeypatch.setattr(pymongo.MongoClient, "close", lambda client: closed_in.put((client, threading.get_ident())))
    tools = mongo_query("orders", url=mongo_url)
    client = tools[0].function.__self__.database.client
    del tools
    gc.collect()
    while (closed := closed_in.get(timeout=60))[0] is not client:
        pass
    assert closed[1] != threading.get_ident()


async def test_bad_settings_are_named_without_the_password():
    url = f"mongodb://reader:hunter2@127.0.0.1:{free_port()}"
    for collections, given, cause in [
        ([], url, "names of collections"),
        (["a"], None, "MONGODB_URI"),
        (["a"], url, "db_name"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            mongo_query(collections, url=given)
    step = await run_step(mongo_query(["a"], url=url, db_name="shop", seconds=0.1), "mongo_schema")
    assert "cannot be reached" in step.error
    assert "hunter2" not in step.error


async def test_text_as_a_bound_is_read_in_the_fields_type_or_refused(ask, db):
    values = {"at": MARCH, "price": bson.Decimal128("2.2"), "n": 7, "day": "2026-03-05", "log": [{"at": MARCH}]}
    db.orders.insert_one({"user_id": "u3", **values})
    for query in (
        {"at": {"$gte": "2026-02", "$lt": "2026-04"}},
        {"price": {"$gte": "1.5"}},
        {"day": {"$regex": "^2026-03", "$gt": "2026"}},
        {"log": {"$elemMatch": {"at": {"$gte": "2026-03"}}}},
    ):
        assert (await ask("count", "u3", filter=query)).output == 1, query
    for query in (
        {"at": {"$regex": "^2026-03"}},
        {"at": {"$not": {"$lt": "2026"}}},
        {"n": {"$gte": "5"}},
        {"$or": [{"log.at": {"$gte": "March"}}]},
        {"log": {"$elemMatch": {"at": {"$regex": "^2026", "$options": "i"}}}},
    ):
        assert "could not compare" in (await ask("count", "u3", filter=query)).error, query


async def test_a_value_of_a_type_that_its_field_never_has_is_refused(ask, db):
    values = {"n": 5, "f": 5.1, "zip": "5", "paid": False, "day": "2026-03-05", "at": MARCH, "log": [{"n": 1}]}
    db.orders.insert_one({"user_id": "u3", **values})
    db.orders.insert_one({"user_id": "u4", "n": "5", "zip": 5})
    for query in (
        {"n": "5"},
        {"f": "5.1"},
        {"zip": 5},
        {"zip": {"$ne": 5}},
        {"zip": {"$gt": 1}},
        {"zip": {"$in": [5, None]}},
        {"paid": "false"},
        {"paid": 0},
        {"at": "March"},
        {"at": {"$gte": 2026}},
        {"day": {"$gt": {"$date": "2026-01-01"}}},
        {"$or": [{"n": 5}, {"log": {"$elemMatch": {"n": "1"}}}]},
    ):
        assert "the field has another type" in (await ask("count", "u3", filter=query)).error, query
    renamed = {"$project": {"code": "$zip"}}
    for pipeline in ([renamed, {"$match": {"code": 5}}], [renamed, {"$facet": {"a": [{"$match": {"code": 5}}]}}]):
        assert "compare 'code' with 5" in (await ask("aggregate", "u3", pipeline=pipeline)).error


async def test_a_field_of_several_types_takes_a_value_of_any_of_them(ask, db):
    db.orders.insert_many({"user_id": "u3", "n": n} for n in (5, "open", None))
    for query, count in [({"n": 5}, 1), ({"n": "open"}, 1), ({"n": "shut"}, 0), ({"n": None}, 1), ({"m": 5}, 0)]:
        assert (await ask("count", "u3", filter=query)).output == count, query
    assert (await ask("count", filter={"total": {"$nin": [None, ""]}})).output == 2


async def test_a_sum_that_would_pass_over_text_is_refused(ask, db):
    db.orders.insert_many({"user_id": "u1", "total": total} for total in (None, "30"))
    for operator in ("$sum", "$avg"):
        group = {"$group": {"_id": None, "n": {operator: "$total"}}}
        assert "could not compare or convert" in (await ask("aggregate", pipeline=[group])).error
    group = {"$group": {"_id": None, "n": {"$sum": {"$toInt": "$total"}}, "none": {"$sum": "$absent"}}}
    assert (await ask("aggregate", pipeline=[group])).output == [{"_id": None, "n": 42, "none": 0}]


async def test_no_expression_or_bound_passes_over_a_number_that_is_text(ask, db):
    db.orders.insert_many({"user_id": "u3", "n": n, "lines": [{"n": n}, {"n": 1}]} for n in (10, "500", 20))
    for term in ({"$cond": [True, "$n", 0]}, {"$ifNull": ["$n", 0]}, {"$sum": "$lines.n"}, {"$avg": ["$n", 1]}):
        group = {"$group": {"_id": None, "n": {"$sum": term}}}
        assert "could not compare or convert" in (await ask("aggregate", "u3", pipeline=[group])).error
        assert (await ask("aggregate", "u3", pipeline=[{"$match": {"n": {"$type": "int"}}}, group])).output[0]["n"] > 15
    assert "Convert mixed types" in (await ask("count", "u3", filter={"n": {"$gt": 15}})).error
    converted = [{"$set": {"n": {"$toDouble": "$n"}}}, {"$match": {"n": {"$gt": 15}}}, {"$count": "n"}]
    assert (await ask("aggregate", "u3", pipeline=converted)).output == [{"n": 2}]
    db.orders.update_one({"n": "500"}, {"$set": {"n": "open"}})
    assert (await ask("count", "u3", filter={"n": {"$gt": 15}})).output == 1


@pytest.mark.parametrize(
    "stage",
    [
        {"$sort": {"n": -1}},
        {"$group": {"_id": None, "n": {"$max": "$n"}}},
        {"$group": {"_id": None, "n": {"$min": {"$ifNull": ["$n", 0]}}}},
        {"$group": {"_id": None, "n": {"$top": {"sortBy": {"n": -1}, "output": "$n"}}}},
        {"$bucketAuto": {"groupBy": "$n", "buckets": 2}},
        {"$project": {"n": {"$max": ["$n", 15]}}},
        {"$project": {"n": {"$max": "$lines.n"}}},
    ],
)
async def test_values_of_several_types_are_never_ranked(stage, ask, db):
    numbers = [10, 2.5, bson.Decimal128("20"), None]
    db.orders.insert_many({"user_id": "u3", "n": n, "lines": [{"n": n}, {"n": 1}]} for n in numbers)
    assert (await ask("aggregate", "u3", pipeline=[stage])).output
    db.orders.insert_one({"user_id": "u3", "n": "5", "lines": [{"n": "5"}, {"n": 1}]})
    assert "convert" in (await ask("aggregate", "u3", pipeline=[stage])).error


@pytest.mark.parametrize(("path", "order"), [("lines.n", [2, 1, 3]), ("lines.0.n", [3, 1, 2])])
async def test_a_sort_follows_a_path_through_an_array(path, order, ask, db):
    lines = {1: [{"n": 2}, {"n": 7}], 2: [{"n": 1}, {"n": 9}], 3: [{"n": 3.5}]}
    db.orders.insert_many({"_id": key, "user_id": "u3", "lines": each} for key, each in lines.items())
    assert [found["_id"] for found in (await ask("find", "u3", sort={path: -1})).output] == order
    assert (await ask("find", "nobody", sort={path: -1})).output == []
    db.orders.insert_one({"user_id": "u3", "lines": [{"n": "5"}]})
    assert "number and string" in (await ask("find", "u3", sort={path: -1})).error


async def test_buckets_are_sorted_with_the_one_for_the_rest(ask):
    bucket = {"$bucket": {"groupBy": "$total", "boundaries": [0, 6], "default": "other"}}
    pipeline = [bucket, {"$project": {"_id": 0, "least": "$_id"}}, {"$sort": {"least": 1}}]
    assert (await ask("aggregate", pipeline=pipeline)).output == [{"least": 0}, {"least": "other"}]


async def test_an_array_is_never_summed_as_zero(ask, db):
    db.orders.insert_many({"user_id": "u3", "paid": True, "lines": [{"n": n}, {"n": 1}]} for n in (10, 20))

    async def total(term, *first, operator="$sum"):
        return await ask("aggregate", "u3", pipeline=[*first, {"$group": {"_id": None, "n": {operator: term}}}])

    for operator in ("$sum", "$avg", "$max"):
        assert "$unwind an array first" in (await total("$lines.n", operator=operator)).error
    for term in ("$paid", {"$sum": ["$lines.n", 1]}):
        assert "could not compare or convert" in (await total(term)).error
    assert (await total("$lines.n", {"$unwind": "$lines"})).output[0]["n"] == 32
    assert (await total({"$sum": "$lines.n"})).output[0]["n"] == 32
    assert (await total({"$max": "$lines.n"}, operator="$push")).output[0]["n"] == [10, 20]
