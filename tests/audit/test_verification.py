import json
import random

import pytest

from planner_core.audit import export_thread, verify
from planner_core.audit.exports import Export
from planner_core.journal.records import Line
from tests.audit.journals import Forgery, approve_all, billed, billing, save, shared, start, verdict

KEY = "a key kept elsewhere"


def head_of(lines):
    return Line(lines[-1]).record.hash


async def test_a_real_run_verifies_and_its_calls_are_accounted_for(tmp_path):
    agent = billing()
    result = await approve_all(agent, await start(agent))
    await agent.run("Thanks.", "support", thread_id="t1")
    lines = await agent.store.read("t1")
    found = verify(save(tmp_path / "run.jsonl", lines))
    assert (found.ok, found.records, found.head) == (True, len(lines), head_of(lines))
    assert "Tool calls checked: 10." in str(found)
    assert "7 in the plan in force, with exactly its arguments" in str(found)
    assert "cut-off tail would not show" in str(found)
    assert "comes after the given head" in verdict(lines, result.head).problem


STRIDES = pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])


@STRIDES
async def test_a_change_to_any_part_of_any_record_is_caught_and_named(stride):
    lines, chance = await shared(billed, audit_key=KEY), random.Random(7)
    for seq, line in list(enumerate(lines))[::stride]:
        body = line.index('"body"')
        places = [line.index(f'"{name}":') + len(name) + 4 for name in ("time", "sha256", "hash", "mac", "key_id")]
        places += [*chance.sample(range(body), 3), *chance.sample(range(body, len(line)), 3)]
        for at in places:
            changed = line[:at] + ("1" if line[at] != "1" else "2") + line[at + 1 :]
            found = verdict([*lines[:seq], changed, *lines[seq + 1 :]], audit_key=KEY)
            assert (found.ok, found.seq) == (False, seq), changed


@STRIDES
async def test_every_character_of_an_unsigned_record_counts(tmp_path, stride):
    lines = (await shared(billed))[:3]
    for at, character in list(enumerate(lines[0]))[::stride]:
        changed = lines[0][:at] + ("1" if character != "1" else "2") + lines[0][at + 1 :]
        assert verify(save(tmp_path / "run.jsonl", [changed, *lines[1:]])).seq == 0, changed


async def test_a_removed_moved_or_doubled_record_is_named():
    lines = await shared(billed)
    for seq in range(len(lines) - 1):
        before, record, following, after = lines[:seq], lines[seq], lines[seq + 1], lines[seq + 2 :]
        assert verdict([*before, following, *after]).problem.startswith(f"Record {seq} was removed")
        assert verdict([*before, following, record, *after]).problem.startswith(f"Record {seq} was moved")
        assert verdict([*before, record, record, following, *after]).seq == seq + 1
    assert verdict([*lines, lines[-1]]).problem.startswith(f"Record {len(lines)} was added")


async def test_a_cut_off_tail_shows_only_against_the_head():
    lines = await shared(billed, audit_key=KEY)
    assert verdict(lines, head_of(lines).upper(), KEY).ok
    assert verdict(lines[:-1], audit_key=KEY).ok
    assert verdict(lines[:-1], head_of(lines)).seq == len(lines) - 1
    assert not verdict(lines, head="").ok


async def test_a_rewritten_chain_shows_only_against_a_key_or_the_head():
    lines = await shared(billed, audit_key=KEY)
    forgery = Forgery(lines)
    assert forgery.lines() == lines
    forgery.body("outcome", "execute.2/s9")["output"] = "bounced"
    assert "signatures were not checked" in str(verdict(forgery.lines()))
    assert not verdict(forgery.lines(), head_of(lines)).ok
    found = verdict(forgery.lines(), audit_key=KEY)
    assert found.seq == forgery.index("outcome", "execute.2/s9")
    assert "signature is wrong" in found.problem


async def test_a_stripped_or_foreign_mac_fails():
    forgery = Forgery(await shared(billed, audit_key=KEY))
    del forgery.records[9]["mac"], forgery.records[9]["key_id"]
    assert verdict(forgery.lines(), audit_key=KEY).problem.startswith("Record 9 has no signature")
    assert "not with the given key" in verdict(await billed(audit_key="another"), audit_key=KEY).problem


async def test_a_removed_body_is_a_change_unless_the_export_says_it_is_redacted():
    lines = await shared(billed)
    lines[12] = Line(lines[12]).without_body()
    assert verdict(lines).problem == "Record 12 is not as it was written: its body was removed."


async def test_a_redacted_export_verifies_and_holds_no_body(tmp_path):
    agent = billing(audit_key=KEY)
    result = await approve_all(agent, await start(agent))
    text = await export_thread(agent.store, "t1", redact=True)
    heading, *records = map(json.loads, text.splitlines())
    assert heading == {"redacted": True, "thread_id": "t1"}
    assert {name for record in records for name in record} == {"header", "hash", "key_id", "mac"}
    assert [word for word in ("A-1001", "support", "finance", "credit", "salt") if word in text] == []
    path = tmp_path / "redacted.jsonl"
    path.write_text(text)
    found = verify(path, head=result.head, audit_key=KEY)
    assert found.ok
    assert "rules were not checked" in str(found)
    assert "rules hold" not in str(found)
    for old, new, seq in [('"thread_id":"t1"', '"thread_id":"t2"', 0), ('"key":"plan.1/@1"', '"key":"plan.2/@1"', 7)]:
        path.write_text(text.replace(old, new))
        assert verify(path).seq == seq


async def test_redacting_does_not_hide_damage():
    lines = [line.replace("A-1001", "A-1002") for line in await shared(billed)]
    with pytest.raises(Exception, match="Record 0 cannot be redacted"):
        Export("t1", lines).redact()


async def test_a_newer_format_is_named():
    lines = await shared(billed)
    assert "Upgrade planner-core" in verdict([line.replace('{"v":3,', '{"v":4,') for line in lines]).problem
