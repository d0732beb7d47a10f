"""The tools of the developer and the code assistant. They read and compile Python; none writes a file or runs code."""

import builtins
import contextlib
import difflib
import dis
import graphlib
import io
import os
import pstats
import re
import tokenize
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType
from typing import Any, Literal

from planner_core.context.files import FilePath
from planner_core.core.errors import ConfigError
from planner_core.core.signatures import ToolContext
from planner_core.core.values import Data, Object, at_most

_MOST_MATCHES = 50
_FRAME = re.compile(r'File "(.+?)", line (\d+)(?:, in (\S+))?')
_INSTALLED = re.compile(r".*/(?:site|dist)-packages(/.+)")
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3[\d.]*t?/|/python3\d*/lib/", re.IGNORECASE)
_RUN_IN_PLACE = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>")  # a def usually runs later
_STAR_IMPORT = re.compile(r"^\s*from\s+\S+\s+import\s+\*", re.MULTILINE)
_GIVEN = re.compile(r"__\w+__")  # such as __file__


def check_nodes(
    given: set[str], formulas: dict[str, str], context: ToolContext[Any], remove: Sequence[str] = ()
) -> Object:
    """Check new or changed formulas, by node id, and removals: for syntax, unknown names and cycles.

    Nothing is run or changed.
    """
    graph = {name: node.dependencies for name, node in context.nodes.items()}
    if unknown := set(remove) - graph.keys():
        raise ValueError(f"There is no node '{min(unknown)}' to remove.")
    ids = (graph.keys() - set(remove)) | formulas.keys()
    for name, code in formulas.items():
        if name not in graph and not name.isidentifier():
            raise ValueError(f"'{name}' cannot be a new node's id, because no formula could name it.")
        if unknown := _undefined(code, name) - ids - given:
            raise ValueError(f"{name} uses {', '.join(sorted(unknown))}. The nodes are: {', '.join(sorted(ids))}.")
        graph[name] = sorted(_free_names(code, name) & ids)
    for name in sorted(ids):
        if gone := set(graph[name]) - ids:
            raise ValueError(f"{name} still depends on {min(gone)}, which would be removed.")
    try:
        graphlib.TopologicalSorter({name: graph[name] for name in sorted(ids)}).prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"The nodes would form a cycle: {' -> '.join(error.args[1])}.") from None
    return {name: {"code": code, "dependencies": graph[name]} for name, code in formulas.items()}


class Edit(Data):
    old: str
    new: str


def check_code(code: str, original: str = "") -> str:
    """Check code that is in no file, and return it as a diff against the original."""
    return _checked_diff("code.py", original, code)


class Sources:
    def __init__(self, root: FilePath) -> None:
        self._root = Path(root).expanduser().resolve()
        if not self._root.is_dir():
            raise ConfigError(f"There is no folder '{root}'. Pass the folder that holds the Python code.")

    def tools(self) -> list[Callable[..., Any]]:
        return [self.search_source, self.read_source, self.read_traceback, self.read_profile, self.propose_edit]

    def search_source(self, text: str = "") -> list[str]:
        """The lines of the project's Python files that hold a text. With no text, the names of the files."""
        if not text:
            return self._names()
        found = []
        for name in self._names():
            with contextlib.suppress(ValueError, SyntaxError, OSError):  # one undecodable file hides no others
                lines = enumerate(_lines(self._read(name)), 1)
                found += [f"{name}:{number}: {line.strip()[:200]}" for number, line in lines if text in line]
        return at_most(_MOST_MATCHES, found)

    def read_source(self, path: str, line: int = 1, count: int = 120) -> str:
        """Some lines of a Python file with their numbers, from the given line on."""
        lines, start = _lines(self._read(path)), max(line, 1)
        page = [f"{n}: {text.rstrip()}" for n, text in enumerate(lines[start - 1 : start - 1 + count], start)]
        return "\n".join([f"{path} ({len(lines)} lines)", *page])

    def read_traceback(self, traceback: str) -> list[Object]:
        """The project's code around each frame of a traceback, the innermost first."""
        names, frames = sorted(self._names(), key=len, reverse=True), []
        for file, line, function in dict.fromkeys(reversed(_FRAME.findall(traceback))):
            name = next((name for name in names if self._is_same_file(name, file)), None)
            code = self.read_source(name, int(line) - 5, 9) if name else None
            frames.append({"file": name or file, "line": int(line), "function": function, "code": code})
        return frames

    def read_profile(self, path: str, by: Literal["own_seconds", "total_seconds"] = "own_seconds") -> list[Object]:
        """The costliest functions in a .prof file that cProfile wrote."""
        stats: Any = pstats.Stats(str(self._path(path, (".prof", ".pstats"))))
        rows = [
            {"function": f"{file}:{line} {name}", "calls": calls, "own_seconds": own, "total_seconds": total}
            for (file, line, name), (_, calls, own, total, _) in stats.stats.items()
        ]
        return sorted(rows, key=lambda row: -row[by])[:15]

    def propose_edit(self, path: str, edits: list[Edit]) -> str:
        """Check replacements in a file, and return them as a diff. Each old text must occur once; "" starts a file."""
        file = self._path(path)
        before = after = self._read(path) if file.exists() else ""
        newline = "\r\n" if "\r\n" in before else "\n"
        for edit in edits:
            old, new = (re.sub(r"\r?\n", newline, text) for text in (edit.old, edit.new))
            if (count := after.count(old)) != 1:
                raise ValueError(f"{edit.old!r:.80} occurs {count} times in {path}. Quote a part that occurs once.")
            after = after.replace(old, new)
        return _checked_diff(file.relative_to(self._root).as_posix(), before, after, is_new=not file.exists())

    def _is_same_file(self, name: str, frame_file: str) -> bool:
        """A traceback may come from another machine, so a file is known by the end of its path."""
        path = "/" + frame_file.replace("\\", "/")
        if installed := _INSTALLED.fullmatch(path):  # the project's own only if the package's name agrees too
            return installed[1].count("/") > 1 and (self._root / name).as_posix().endswith(installed[1])
        return path.endswith(f"/{name}") and not _STANDARD_LIBRARY.search(path)

    def _path(self, path: str, suffixes: tuple[str, ...] = (".py", ".pyi")) -> Path:
        file = (self._root / path).resolve()
        if not file.is_relative_to(self._root) or file.suffix not in suffixes:
            raise ValueError(f"'{path}' is not a {suffixes[0]} file inside the project.")
        return file

    def _names(self) -> list[str]:
        names = []
        for folder, folders, files in os.walk(self._root):
            folders[:] = [name for name in folders if not name.startswith(".") and name != "site-packages"]
            names += [Path(folder, f).relative_to(self._root).as_posix() for f in files if f.endswith((".py", ".pyi"))]
        return sorted(names)

    def _read(self, path: str) -> str:
        """The text with its own line endings and byte order mark, without which a diff would not apply."""
        data = self._path(path).read_bytes()
        return data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0].removesuffix("-sig"))


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()  # `splitlines` also splits where Python does not


def _checked_diff(name: str, before: str, after: str, *, is_new: bool = False) -> str:
    if after == before:
        raise ValueError("That changes nothing.")
    unknown = _undefined(after.removeprefix("\ufeff"), name)
    with contextlib.suppress(ValueError):  # the change may be the one that makes it compile
        unknown -= _undefined(before.removeprefix("\ufeff"), name)
    if unknown:
        raise ValueError(f"{name} would use names that are not defined: {', '.join(sorted(unknown))}.")
    diff = difflib.unified_diff(_lines(before), _lines(after), "/dev/null" if is_new else f"a/{name}", f"b/{name}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in diff)


def _undefined(source: str, label: str) -> set[str]:
    names = {name for name in _free_names(source, label) if not (hasattr(builtins, name) or _GIVEN.fullmatch(name))}
    return set() if _STAR_IMPORT.search(source) else names


def _free_names(source: str, label: str) -> set[str]:
    """The names that code needs from outside: those that it never sets, and those such as `x` in `x = x / 2`."""
    try:
        module = compile(source, label, "exec", dont_inherit=True)
    except SyntaxError as error:
        where = f"line {error.lineno}: {error.text or ''}".strip()
        raise ValueError(f"{label} does not compile: {error.msg}, {where}") from None
    assigned: set[str] = set()
    read_at_once: set[str] = set()
    read_later: set[str] = set()

    def walk(code: CodeType, own: set[str], read: set[str]) -> None:
        """Bytecode is in the order of evaluation. `own` are the names that a class has set, or else the module's."""
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in own and step.argval not in assigned:
                read.add(step.argval)
            elif step.opname in ("STORE_NAME", "STORE_GLOBAL"):
                (own if step.opname == "STORE_NAME" else assigned).add(step.argval)
            elif isinstance(step.argval, CodeType):
                walk(step.argval, set(), read if step.argval.co_name in _RUN_IN_PLACE else read_later)

    walk(module, assigned, read_at_once)
    return read_at_once | (read_later - assigned)
