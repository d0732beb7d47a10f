"""Data keys, each sealed with the master key and kept as a one-record thread in a store of their own.

A data key is random, since one that was derived could be derived again. It is read for every use and never cached, so
an erasure holds at once in every process.
"""

from __future__ import annotations

import base64
import contextlib
import hmac
import json
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from planner_core.core.errors import ConfigError, StoreError, ThreadBusyError
from planner_core.core.store import Pages, Store
from planner_core.storage.base import KEY_LABEL

_NONCE_BYTES = 12
_CHECK = "keyring:check"
_OF_CLAIMS = "0" * 32  # the id of the one data key that is derived, and so is never stored or erased


class DataKey:
    """AES-256-GCM. What is sealed opens only with the same thread and context, so it cannot be moved elsewhere."""

    def __init__(self, key_id: str, secret: bytes) -> None:
        self.id = key_id
        self._cipher = AESGCM(secret)

    def seal(self, plain: bytes, thread_id: str, context: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return base64.b64encode(nonce + self._cipher.encrypt(nonce, plain, _joined(thread_id, context))).decode()

    def open(self, sealed: str, thread_id: str, context: str) -> bytes:
        try:
            raw = base64.b64decode(sealed, validate=True)
            return self._cipher.decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], _joined(thread_id, context))
        except (InvalidTag, ValueError):
            raise StoreError(
                f"Thread '{thread_id}' cannot be decrypted: it was changed after it was written."
            ) from None


class Keyring:
    def __init__(self, master: bytes, keys: Store, journals: Store) -> None:
        if not isinstance(master, bytes) or len(master) != 32:
            raise ConfigError(
                "key must be 32 random bytes. Make them once with `openssl rand -hex 32`, and pass bytes.fromhex(...)."
            )
        self._master, self._keys, self._journals = master, keys, journals
        self._checked = False

    def digest(self, *parts: str) -> str:
        """A keyed hash. The first part names its purpose, so that no two uses share a value."""
        return hmac.digest(self._master, _joined(*parts), "sha256").hex()

    async def check(self, *, writing: bool = False) -> None:
        """Refuse a wrong master key, which would just find no threads. The first write fixes the right one."""
        if self._checked:
            return
        if not await self._keys.read(_CHECK):
            # Looking again, since another process may have just made the first write.
            if await self._has_sealed_threads() and not await self._keys.read(_CHECK):
                raise StoreError("`keys` is empty. Check that it is the store that the journals were written with.")
            if not writing:
                return
            await self._refuse_one_store_for_both()
            await self._put(_CHECK, self.digest("check"))
        found = await self._keys.read(_CHECK)
        if found != [self.digest("check")]:
            raise ConfigError("This is not the key that the store was encrypted with. Check `key`, and `keys`.")
        self._checked = True

    async def create(self) -> DataKey:
        await self.check(writing=True)
        key_id, secret = os.urandom(16).hex(), os.urandom(32)
        await self._put(f"key:{key_id}", self._wrapper(key_id).seal(secret, f"key:{key_id}", ""))
        return DataKey(key_id, secret)

    async def for_claims(self) -> DataKey:
        await self.check(writing=True)
        return self._wrapper(_OF_CLAIMS)

    async def get(self, key_id: str) -> DataKey | None:
        await self.check()
        if key_id == _OF_CLAIMS:
            return self._wrapper(key_id)
        found = await self._keys.read(f"key:{key_id}")
        return DataKey(key_id, self._wrapper(key_id).open(found[0], f"key:{key_id}", "")) if found else None

    async def erase(self, key_id: str) -> None:
        await self._put(f"erased:{key_id}", "erased")  # first, so that a crash leaves no key that is just missing
        await self._keys.delete(f"key:{key_id}")

    async def was_erased(self, key_id: str) -> bool:
        return bool(await self._keys.read(f"erased:{key_id}"))

    async def forget(self, key_id: str) -> None:
        """Leave nothing of a key whose thread is gone."""
        await self._keys.delete(f"key:{key_id}")
        await self._keys.delete(f"erased:{key_id}")

    async def aclose(self) -> None:
        await self._keys.aclose()

    async def _has_sealed_threads(self) -> bool:
        journals = self._journals
        some = await (journals.page({}, 1) if isinstance(journals, Pages) else journals.threads({}))
        return any(KEY_LABEL in info.labels for info in some)

    async def _refuse_one_store_for_both(self) -> None:
        probe = f"keyring:{os.urandom(16).hex()}"
        await self._put(probe, "probe")
        seen = await self._journals.read(probe)
        await self._keys.delete(probe)
        if seen:
            raise ConfigError("`keys` must be another store than the journals': their backups would undo an erasure.")

    def _wrapper(self, key_id: str) -> DataKey:
        return DataKey(key_id, bytes.fromhex(self.digest("wrap", key_id)))

    async def _put(self, name: str, text: str) -> None:
        with contextlib.suppress(ThreadBusyError):  # it is there already
            await self._keys.append(name, 0, text, labels={})


def _joined(*parts: str) -> bytes:
    return json.dumps(parts).encode()
