"""`planner vendor`: writing a copy of the engine into another project, and checking it against its manifest."""

from __future__ import annotations

import argparse
import hashlib
import keyword
import os
import py_compile
import re
from pathlib import Path

from planner_core.cli.terminal import one_line, show
from planner_core.cli.vendoring import ALIASES, CHOICES, copy_of
from planner_core.context.files import read_text
from planner_core.core.errors import ConfigError
from planner_core.version import __version__

MANIFEST = "MANIFEST.sha256"

_BY_HASH = py_compile.PycInvalidationMode.CHECKED_HASH
_HEADING = re.compile(r"# planner-core (\S+) --package ([\w.]+) --with=([\w,-]*)")
_ENTRY = re.compile(r"([0-9a-f]{64})  ((?:\w+/)*\w[\w.-]*)")  # no path can lead out of the folder


def _read_manifest(folder: Path) -> tuple[re.Match[str], dict[str, str]]:
    """How a copy was made, and each file's hash. It has the form that `sha256sum -c` reads."""
    first, *rest = read_text(folder / MANIFEST).rstrip("\n").split("\n")
    heading, entries = _HEADING.fullmatch(first), [_ENTRY.fullmatch(line) for line in rest]
    if heading is None or None in entries:
        raise ConfigError(f"'{folder / MANIFEST}' is not as `planner vendor` writes it. Restore it, or move it.")
    return heading, {entry[2]: entry[1] for entry in entries if entry}


def vendor(args: argparse.Namespace) -> int:
    if not args.check:
        return _write(args.dest, args.package, _choices(args.choices))
    if args.choices:
        raise ConfigError("--check reads the choices from the copy's manifest. Leave out --with.")
    return _check(args.dest)


def _write(folder: Path, package: str, choices: list[str]) -> int:
    parts = package.split(".")
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in parts):
        raise ConfigError(f"--package '{package}' is not an import name. Write it as myapp._vendor.planner_core.")
    if list(Path(os.path.abspath(folder)).parts[-len(parts) :]) != parts:
        raise ConfigError(f"DEST is the copy's own folder, so for that --package it must end in {'/'.join(parts)}.")
    copy = copy_of(package, choices)
    hashes = {name: _hash(content) for name, content in copy.items()}
    manifest = f"# planner-core {__version__} --package {package} --with={','.join(choices)}\n"
    manifest += "".join(f"{digest}  {name}\n" for name, digest in hashes.items())
    earlier = _read_manifest(folder)[1] if os.path.lexists(folder / MANIFEST) else {}
    for name in [MANIFEST, *hashes, *earlier]:
        _refuse_to_overwrite(folder, name, earlier.get(name), hashes.get(name))
    try:
        for name in earlier.keys() - copy.keys():
            _remove(folder, name)
        for name, content in {**copy, MANIFEST: manifest.encode()}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            # A read-only copy cannot cache its own bytecode. This is checked by hash, so it outlives a change of dates.
            if name.endswith(".py") and not (folder / name).with_name("__pycache__").is_symlink():
                py_compile.compile(str(folder / name), dfile=name, doraise=True, invalidation_mode=_BY_HASH)
    except OSError as error:
        raise ConfigError(f"Cannot write '{error.filename}': {error.strerror}. Mend that, and run it again.") from None
    show(one_line(f"Wrote {len(copy) + 1} files to {folder}. They need what {folder / 'requirements.txt'} lists."))
    return 0


def _refuse_to_overwrite(folder: Path, name: str, written: str | None, wanted: str | None) -> None:
    path = folder / name
    for part in [path, *path.parents][: name.count("/") + 1]:
        if part.is_symlink() or (part.exists() and part.is_dir() == (part == path)):
            raise ConfigError(f"Nothing was written: '{part}' is in the way. Move it, or choose another folder.")
    if name != MANIFEST and path.exists() and _hash(path.read_bytes()) not in (written, wanted):
        why = "has been edited" if written else "was not written by `planner vendor`"
        raise ConfigError(f"Nothing was written: '{path}' {why}. Move it, or choose another folder.")


def _remove(folder: Path, name: str) -> None:
    """Remove a file, and a package that this empties: Python would still import that, as a namespace."""
    path = folder / name
    for file in [path, *path.parent.glob(f"__pycache__/{path.stem}.*.pyc")]:
        file.unlink(missing_ok=True)
    for parent in [path.parent / "__pycache__", *path.parents[: name.count("/")]]:
        if parent.is_dir() and not any(parent.iterdir()):
            parent.rmdir()


def _check(folder: Path) -> int:
    if not (folder / MANIFEST).is_file():
        raise ConfigError(f"'{folder}' has no {MANIFEST}. Name the folder that `planner vendor` wrote.")
    heading, hashes = _read_manifest(folder)
    version, package, choices = heading.groups()
    paths = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    found = {
        path.relative_to(folder).as_posix(): _hash(path.read_bytes()) if path.is_file() else "a link"
        for path in paths
        if path != folder / MANIFEST and (path.parent.name, path.suffix) != ("__pycache__", ".pyc")
    }
    drift = _differences(hashes, found)
    if version == __version__:  # whoever can edit a file can edit the manifest too
        upstream = {name: _hash(content) for name, content in copy_of(package, _choices(choices)).items()}
        drift |= dict.fromkeys(_differences(upstream, hashes), "differs from the installed planner-core")
    else:
        show(one_line(f"The copy is of planner-core {version}, and {__version__} is installed."))
    for name, how in drift.items():
        show(one_line(f"{name}: {how}"))
    if not drift:
        show(f"No drift: {len(found)} files match the manifest of planner-core {version}.")
    return 1 if drift else 0


def _differences(expected: dict[str, str], found: dict[str, str]) -> dict[str, str]:
    return {
        name: "missing" if name not in found else "added" if name not in expected else "changed"
        for name in sorted(expected.keys() | found.keys())
        if expected.get(name) != found.get(name)
    }


def _choices(text: str) -> list[str]:
    names = {name.strip().lower().replace("_", "-") for name in text.split(",")} - {""}
    choices = sorted({ALIASES.get(name, name) for name in names})
    for name in choices:
        if name not in CHOICES:
            raise ConfigError(f"--with has no choice '{name}'. The choices are: {', '.join(CHOICES)}.")
    return choices


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
