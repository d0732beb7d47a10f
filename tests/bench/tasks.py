"""The tasks that every library is given. Only the standard library is used, as each environment imports this."""

import zlib
from typing import NamedTuple

MOST_CALLS = 5_000
FIRST_KEY = "key-0"
VALUE = r"value-[0-9a-f]{8}"


def value_of(key):
    return f"value-{zlib.crc32(key.encode()):08x}"


class Task(NamedTuple):
    """`size` look-ups, in a `chain` or independent. Each model call and each look-up takes `delay` seconds."""

    chain: bool
    size: int
    delay: float = 0

    @property
    def request(self):
        if self.chain:
            return f"Look up {FIRST_KEY}, then its value, and so on, {self.size} times. Give the last value."
        return f"Look up key-0 to key-{self.size - 1}, and list their values."

    @property
    def keys(self):
        keys = [FIRST_KEY]
        while len(keys) < self.size:
            keys.append(value_of(keys[-1]) if self.chain else f"key-{len(keys)}")
        return keys

    def answer_from(self, values):
        return values[-1] if self.chain else " ".join(sorted(values))

    @property
    def answer(self):
        return self.answer_from([value_of(key) for key in self.keys])


class Script:
    """The least that an in-process model can do to follow a chain."""

    def begin(self, task):
        self.size, self.calls = task.size, 0

    def reply(self, last_result):
        """The next key to look up, or else the answer."""
        self.calls += 1
        if self.calls > self.size:
            return None, last_result
        return FIRST_KEY if self.calls == 1 else last_result, None
