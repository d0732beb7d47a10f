"""What goes into a vendored copy. Beyond each choice's entry points, the imports decide."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from importlib.resources import files
from pathlib import Path, PurePosixPath

from planner_core.core.errors import ConfigError

PACKAGE = "planner_core"

# Each choice's entry points, and the extra without which it cannot work.
CHOICES = {
    "openai": ("providers/openai_*.py", "openai"),
    "azure": ("providers/azure.py", "openai"),
    "anthropic": ("providers/anthropic.py", "anthropic"),
    "local": ("providers/local/*.py", "local"),
    "sqlite": ("storage/sqlite.py", None),
    "postgres": ("storage/postgres.py", "postgres"),
    "mongo": ("storage/mongo.py", "mongo"),
    "crypto": ("storage/encrypted.py", "crypto"),
    "calculator": ("tools/arithmetic.py", None),
    "tables": ("tools/sql.py", None),
    "search": ("tools/search.py", "tavily"),
    "mongo-query": ("tools/mongo.py", "mongo"),
    "mcp": ("tools/mcp_client.py", "mcp"),
    "langchain": ("tools/langchain.py", None),
    "tools": ("tools/*.py", None),
    "retrieval": ("tools/retrieval/*.py", None),
    "roles": ("tools/roles/*.py", None),
    "otel": ("integrations/otel.py", "otel"),
    "ag-ui": ("integrations/ag_ui/*.py", "ag-ui"),
    "review": ("integrations/review/*.py", "review"),
}
# The names under which these are imported, which is how a copy asks for them.
ALIASES = {"web-search": "search", "mcp-tools": "mcp", "from-langchain": "langchain"}

_ADAPTERS = ("providers", "storage", "tools", "integrations")
_ALWAYS = ("cli/__main__.py", "cli/audit.py", "providers/__init__.py")
_REQUIREMENT = re.compile(r"""(?P<needs>[^;]+)(?:; *extra == ["'](?P<extra>[\w-]+)["'])?""")
_EXTRA_IN_USE = re.compile(rf"""require\(f?"(?!{PACKAGE}|\{{)[^"]+", "([\w-]+)"\)""")


def copy_of(package: str, choices: Sequence[str]) -> dict[str, bytes]:
    """The files of a copy that is imported as `package`, by their paths within it."""
    source = source_files()
    roots = [path for path in source if path.endswith(".py") and path.split("/")[0] not in (*_ADAPTERS, "cli")]
    roots += [path for choice in choices for path in entry_points(choice, source)]
    modules = {path: source[path].decode() for path in _reached([*roots, *_ALWAYS], source)}
    code = "\n".join(modules.values())
    assets = [path for path in source if not path.endswith(".py") and PurePosixPath(path).name in code]
    copy = {path: source[path] for path in (*assets, "py.typed")}
    # Only the names of modules change. The bare name is also data, such as the default database's name.
    members = "|".join({path.split("/")[0].removesuffix(".py") for path in source if path.endswith(".py")})
    prefix = re.compile(rf"(?<![\w./]){PACKAGE}(?=\.(?:{members})\b| import )")
    copy |= {path: prefix.sub(package, text).encode() for path, text in modules.items()}
    distribution = _distribution()
    copy["LICENSE"] = (distribution.read_text("licenses/LICENSE") or "").encode()
    copy["requirements.txt"] = _requirements(distribution, choices, code).encode()
    return dict(sorted(copy.items()))


def entry_points(choice: str, paths: Iterable[str]) -> list[str]:
    """A pattern's `*` stays within one folder."""
    return [path for path in paths if PurePosixPath("/", path).match(f"/{CHOICES[choice][0]}")]


def source_files() -> dict[str, bytes]:
    found = {}
    for name in ("", *_ADAPTERS):  # in a checkout, most of these stand beside the package
        folder = Path(str(files(f"{PACKAGE}.{name}".rstrip("."))))
        for path in folder.rglob("*"):
            if path.is_file() and path.suffix != ".pyc" and not path.name.startswith("."):
                found[Path(name, path.relative_to(folder)).as_posix()] = path.read_bytes()
    return found


def _reached(roots: Sequence[str], source: dict[str, bytes]) -> set[str]:
    found, waiting = set(), list(roots)
    while waiting:
        path = waiting.pop()
        if path in source and path not in found:
            found.add(path)
            waiting += (str(parent / "__init__.py") for parent in PurePosixPath(path).parents)
            waiting += _imported(path, source[path])
    return found


def _imported(path: str, content: bytes) -> Iterator[str]:
    """The paths that a module's imports could mean."""
    tree = ast.parse(content)
    # The engine and the packages import an adapter only once it is asked for, so those imports do not count.
    is_adapter = path.split("/")[0] in _ADAPTERS and not path.endswith("__init__.py")
    for node in ast.walk(tree) if is_adapter else tree.body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.split(".")[0] == PACKAGE:
            for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names)):
                stem = "/".join(name.split(".")[1:])
                yield from (f"{stem}.py", f"{stem}/__init__.py")


def _distribution() -> metadata.Distribution:
    for distribution in metadata.distributions(name="planner-core"):
        if distribution.read_text("licenses/LICENSE"):  # a checkout's egg-info has none
            return distribution
    raise ConfigError("The licence and requirements come from an installed planner-core. Install it with pip.")


def _requirements(distribution: metadata.Distribution, choices: Sequence[str], code: str) -> str:
    needed = {None, *(CHOICES[choice][1] for choice in choices)}
    optional = set(_EXTRA_IN_USE.findall(code)) - needed
    listed = [match for line in distribution.requires or () if (match := _REQUIREMENT.fullmatch(line))]
    lines = [match["needs"].strip() for match in listed if match["extra"] in needed]
    lines += (f"# {m['needs'].strip()}  (optional: {m['extra']})" for m in listed if m["extra"] in optional)
    return "".join(f"{line}\n" for line in dict.fromkeys(lines))
