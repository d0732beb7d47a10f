"""Checking a journal: first its chain of hashes, then the rules."""

from __future__ import annotations

import os
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from planner_core.audit.exports import Export, read_export
from planner_core.audit.findings import Breach, Findings, demand
from planner_core.audit.rules import Rules
from planner_core.core.errors import StepError, StoreError, describe
from planner_core.journal.records import Line, Record, chain_start
from planner_core.journal.signing import AuditKey, KeyMaterial

# What reading a body raises if its hashes are right but the engine did not write it.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, StepError)


@dataclass(frozen=True)
class Verification:
    """`problem` is about record number `seq`, the first at fault. `notes` say what was and was not checked.

    Unless it is `anchored`, by a key or a head, whoever can write the records could have made them up.
    """

    records: int
    head: str | None
    problem: str | None = None
    seq: int | None = None
    notes: tuple[str, ...] = ()
    anchored: bool = False

    @property
    def ok(self) -> bool:
        return self.problem is None

    def __str__(self) -> str:
        verdict = f"Verified {self.records:,} records. Head: {self.head}" if self.ok else f"FAILED. {self.problem}"
        return "\n".join([verdict, *(f"- {note}" for note in self.notes)])


def verify(
    path: str | os.PathLike[str], *, head: str | None = None, audit_key: KeyMaterial | None = None
) -> Verification:
    """Check an export file. `head` is the hash that it must end with, and `audit_key` must have signed every record."""
    return check(read_export(path), head, audit_key)[0]


def check(
    export: Export, head: str | None = None, audit_key: KeyMaterial | None = None
) -> tuple[Verification, list[Record[Any]]]:
    """The verdict, and the records that are intact."""
    key = None if audit_key is None else AuditKey(audit_key).for_thread(export.lines)
    lines = [_parse(text) for text in export.lines]
    intact: list[Line] = []
    fault = None
    for seq, line in enumerate(lines):
        previous = intact[-1].record.hash if intact else chain_start(export.thread_id or "")
        if problem := _misplaced(seq, lines) or _altered(line, previous, key, export.redacted):
            fault = seq, f"Record {seq} {problem}"
            break
        assert isinstance(line, Line)
        intact.append(line)
    records = [line.record for line in intact]
    findings = Findings()
    fault = _breach(intact, export.thread_id, findings) or fault or _wrong_end(records, head)
    last = records[-1].hash if records else None
    if fault:
        return Verification(len(lines), last, fault[1], fault[0]), records
    notes = _notes(intact, findings, head, key, erased=export.erased)
    return Verification(len(lines), last, notes=notes, anchored=key is not None or head is not None), records


def _parse(text: str) -> Line | str:
    try:
        return Line(text)
    except (StoreError, TypeError) as error:
        return str(error)


def _misplaced(seq: int, lines: list[Line | str]) -> str | None:
    line = lines[seq]
    if isinstance(line, str) or line.record.seq == seq:
        return None
    later = [None if isinstance(other, str) else other.record.seq for other in lines[seq + 1 :]]
    if seq in later:
        return f"was moved: record {line.record.seq} stands in its place."
    if later[:1] == [seq + 1]:
        return "was changed: it has another number."
    if not isinstance(line.record.seq, int) or line.record.seq < seq:
        return f"was added, or was changed: it has the number {line.record.seq} of an earlier record."
    return f"was removed: record {line.record.seq} stands in its place."


def _altered(line: Line | str, previous: str, key: AuditKey | None, redacted: bool) -> str | None:
    if isinstance(line, str):
        return f"cannot be read. {line}"
    if damage := "its body was removed" if line.withheld and not redacted else line.damage(previous):
        return f"is not as it was written: {damage}."
    if key is None:
        return None
    if line.mac is None:
        return "has no signature: it was stripped, or the record was written without the audit key."
    if line.record.key_id != key.id:
        return f"is signed with the key {line.record.key_id}, not with the given key, {key.id}."
    return None if key.verifies(line.record.hash, line.mac) else "is not as it was written: its signature is wrong."


def _breach(lines: list[Line], thread_id: str | None, findings: Findings) -> tuple[int, str] | None:
    """The first record that breaks a rule, in the turns that have all their bodies."""
    rules = None
    for number, (_, group) in enumerate(groupby(lines, lambda line: line.record.turn)):
        turn = list(group)
        if any(line.withheld for line in turn):
            rules = None
            continue
        record = start = turn[0].record
        try:
            demand(start.kind == "turn" and start.turn == number, f"it should begin turn {number}")
            demand(start.body["thread_id"] == thread_id, "it names another thread")
            owner = lines[0].record.body.get("user_id", start.body["user_id"])
            demand(start.body["user_id"] == owner, "it names another user than the thread's owner")
            rules = Rules(start, findings, rules)
            for line in turn[1:]:
                record = line.record
                rules.check(record)
        except (Breach, *MALFORMED) as error:
            why = str(error) if isinstance(error, Breach) else f"the engine writes no such body ({describe(error)})"
            return record.seq, f"Record {record.seq} ({record.kind} at '{record.key}') breaks a rule: {why}."
    return None


def _wrong_end(records: list[Record[Any]], head: str | None) -> tuple[int, str] | None:
    if head is None or records[-1].hash == (head := head.strip().lower()):
        return None
    for record in records:
        if record.hash == head:
            return record.seq + 1, f"Record {record.seq + 1} comes after the given head. Those before it are intact."
    count = len(records)
    return count, f"No record has the given head: record {count} and any later were removed, or all were rewritten."


def _notes(
    lines: list[Line], findings: Findings, head: str | None, key: AuditKey | None, *, erased: bool
) -> tuple[str, ...]:
    notes = []
    withheld = [line.record.turn for line in lines if line.withheld]
    if erased and withheld:
        notes.append("The thread was erased, so its bodies are gone. The chain was checked, and the rules cannot be.")
    elif withheld:
        notes.append(f"Bodies withheld: {len(withheld):,}. The rules were not checked in the turns that hold them.")
    if key is not None:
        notes.append(f"Every record is signed with the key {key.id}.")
    elif any(line.mac for line in lines):
        notes.append("The signatures were not checked. Set PLANNER_AUDIT_KEY or PLANNER_AUDIT_KEY_FILE to check them.")
    elif head is None:
        notes.append(
            "The records are not signed, so this proves little: whoever can write them could have rewritten them all, "
            "approvals and names included."
        )
    notes.append(
        "The last record is the given head." if head else "No head was given, so a cut-off tail would not show."
    )
    if len(set(withheld)) < len({line.record.turn for line in lines}):
        notes += findings.notes()
    return tuple(notes)
