"""The text of a record, format 3. docs/journal.md describes it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256 as _sha256
from json.encoder import encode_basestring
from operator import itemgetter
from typing import Any, Generic

from pydantic_core import to_json

from planner_core.core.errors import ConfigError, StoreError
from planner_core.core.values import dumps_quickly, loads, sha256
from planner_core.journal.kinds import B, Kind
from planner_core.journal.legacy import upgraded
from planner_core.journal.signing import AuditKey

FORMAT = 3  # earlier formats have the same text, and other kinds and fields

_LINE = re.compile(
    r'\{"header":(?P<header>\{"v":[123],.*?,"sha256":"[0-9a-f]{64}"\}),"hash":"(?P<hash>[0-9a-f]{64})"'
    r'(?:,"key_id":"(?P<key_id>[0-9a-f]{16})","mac":"(?P<mac>[0-9a-f]{64}|[0-9a-f]{128})")?(?:,"body":(?P<body>\{.*\}))?\}'
)
_PLACE = itemgetter("seq", "turn", "kind", "key", "time")
ENCRYPTED = "The store is encrypted. Open it as EncryptedStore(store, key, keys=...)."
_VERSION = re.compile(r'\{"header":\{"v":([0-9]{1,9}),')


@dataclass(slots=True)
class Record(Generic[B]):
    seq: int
    turn: int
    kind: str
    key: str
    time: float
    hash: str
    body: B
    key_id: str | None = None


def bodies(kind: Kind[B], records: Iterable[Record[Any]]) -> list[B]:
    return [record.body for record in records if record.kind == kind]


def chain_start(thread_id: str) -> str:
    """What stands for the previous hash in a thread's first record."""
    return sha256(thread_id)


def salts() -> Iterator[str]:
    while True:
        yield from os.urandom(512).hex(" ", 16).split()


def write_record(
    seq: int, turn: int, kind: str, key: str, now: float, body: B, salt: str, previous: str, audit_key: AuditKey | None
) -> tuple[Record[B], str]:
    # The hash covers only the body's digest, so a body can be withheld. The salt keeps it from being guessed.
    salted = f'{{"salt":"{salt}","data":{dumps_quickly(body)}}}'
    quoted = encode_basestring(key) if key.isascii() else dumps_quickly(key)
    header = (
        f'{{"v":{FORMAT},"seq":{seq},"turn":{turn},"kind":"{kind}","key":{quoted},'
        f'"time":{to_json(now).decode()},"sha256":"{_sha256(salted.encode()).hexdigest()}"}}'
    )
    link = _sha256((previous + header).encode()).hexdigest()
    signature = f',"key_id":"{audit_key.id}","mac":"{audit_key.sign(link)}"' if audit_key else ""
    text = f'{{"header":{header},"hash":"{link}"{signature},"body":{salted}}}'
    return Record(seq, turn, kind, key, now, link, body, audit_key.id if audit_key else None), text


class Line:
    """A stored record, split so that its hashes can be checked against the exact text."""

    def __init__(self, text: str) -> None:
        match = _LINE.fullmatch(text)
        try:
            if match is None:
                raise ValueError
            header = loads(match["header"])
            self._body_hash = header["sha256"]
            self.withheld = match["body"] is None
            body = {} if self.withheld else loads(match["body"])["data"]
            if header["v"] < FORMAT and not self.withheld:
                body = upgraded(header, body)
            self.record: Record[Any] = Record(*_PLACE(header), match["hash"], body, match["key_id"])  # type: ignore[call-arg]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if '"sealed":' in text[:2000]:
                raise ConfigError(ENCRYPTED) from None
            version = _VERSION.match(text)
            if version and int(version[1]) > FORMAT:
                raise StoreError(
                    f"A record has journal format {version[1]}. Upgrade planner-core to read it."
                ) from None
            raise StoreError("A record is damaged, or is not a planner-core record.") from None
        self._match = match
        self.mac: str | None = match["mac"]

    def damage(self, previous: str | None) -> str | None:
        """What is wrong with this record, given the hash before it if that is known."""
        if not self.withheld and sha256(self._match["body"]) != self._body_hash:
            return "its body was changed"
        if previous is not None and sha256(previous + self._match["header"]) != self.record.hash:
            return "its header or hash was changed, or it does not follow the record before it"
        return None

    def without_body(self) -> str:
        text = self._match.string
        return text if self.withheld else text[: self._match.start("body") - len(',"body":')] + "}"


def read_records(thread_id: str, texts: list[str], audit_key: AuditKey | None = None) -> list[Record[Any]]:
    """Consecutive records, refused if any is damaged or has no body, or if the signatures are wrong or break off.

    A thread that is signed with another key throughout can be read. Nothing can be appended to it, so nothing can run.
    """
    records: list[Record[Any]] = []
    for text in texts:
        line = Line(text)
        last = records[-1] if records else None
        previous = last.hash if last else None if line.record.seq else chain_start(thread_id)
        fault = "its body was withheld or erased" if line.withheld else line.damage(previous)
        if audit_key is not None and fault is None:
            if last and last.key_id not in (None, line.record.key_id):
                fault = "its signature is wrong" if line.mac else "it has no signature, but follows a signed record"
            elif line.mac and line.record.key_id == audit_key.id and not audit_key.verifies(line.record.hash, line.mac):
                fault = "its signature is wrong"
        if fault:
            raise StoreError(f"Record {line.record.seq} of thread '{thread_id}' cannot be used: {fault}.")
        records.append(line.record)
    return records


def other_key(thread_id: str) -> ConfigError:
    return ConfigError(
        f"Thread '{thread_id}' is signed, and a record without its key would fail verification. "
        "Give the key that signed it as audit_key, or on the command line as PLANNER_AUDIT_KEY."
    )
