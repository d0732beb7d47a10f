"""An image or a PDF for a model to see. It is known by the hash of its bytes, so a store needs only one copy."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from planner_core.core.errors import ConfigError
from planner_core.core.values import Object

MAX_BYTES = 8_000_000  # as base64, encrypted and encoded again, this still fits one MongoDB document
PDF = "application/pdf"

_SIGNATURES = {
    "image/jpeg": rb"\xff\xd8\xff",
    "image/png": rb"\x89PNG",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    PDF: rb".{0,1024}?%PDF-",  # readers allow a preamble
}


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Attachment:
    """A JPEG, PNG, GIF, WebP or PDF of up to 8 MB.

    The bytes decide the `media_type`, whatever was given: a provider refuses a JPEG that is called a PNG.
    """

    data: bytes = field(repr=False)
    media_type: str = ""
    name: str = ""
    id: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            kind = type(self.data).__name__
            raise ConfigError(f"An attachment's data must be bytes, not {kind}. For a file, use Attachment.read(path).")
        if not isinstance(self.media_type, str) or not isinstance(self.name, str):
            raise ConfigError("An attachment's media_type and name must be text.")
        label = f"The attachment {self.name!r:.120}" if self.name else "An attachment"
        if len(self.data) > MAX_BYTES:
            raise ConfigError(f"{label} is over the limit of {MAX_BYTES // 10**6} MB. Shrink it, or split it.")
        if not self.data:
            raise ConfigError(f"{label} is empty.")
        found = next((kind for kind, start in _SIGNATURES.items() if re.match(start, self.data, re.DOTALL)), None)
        if found is None:
            raise ConfigError(f"{label} is not a JPEG, PNG, GIF, WebP or PDF. Convert it, or give its text as input.")
        object.__setattr__(self, "media_type", found)
        object.__setattr__(self, "name", self.name or f"attachment.{found.partition('/')[2]}")
        object.__setattr__(self, "id", hashlib.sha256(self.data).hexdigest())

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Attachment:
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"Attachment.read takes a path, not {type(path).__name__}. For bytes: Attachment(data).")
        if re.match(r"[a-z]{2,}://|data:", str(path), re.IGNORECASE):
            raise ConfigError("An attachment cannot be a URL: nothing is fetched. Download it, and give its bytes.")
        try:
            file = Path(path).expanduser()
            if not file.is_file():  # a pipe or a device could block for ever
                raise ConfigError(f"The attachment {str(path)!r:.200} is not a file. Check the path.")
            with file.open("rb") as opened:
                data = opened.read(MAX_BYTES + 1)
        except (OSError, RuntimeError) as error:
            raise ConfigError(f"The attachment {str(path)!r:.200} cannot be read: {error!s:.200}") from error
        return cls(data, name=file.name)

    def named(self, name: str) -> Attachment:
        return self if name == self.name else Attachment(self.data, name=name)

    def reference(self) -> Object:
        """What stands for it in a record."""
        return {"attachment": self.id, "media_type": self.media_type, "name": self.name}
