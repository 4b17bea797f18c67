"""A user's Python files as they were when a sweep began. Its cells import them from here, not from the disk."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name, spec_from_loader
from pathlib import Path, PurePosixPath
from types import ModuleType

Files = Mapping[str, bytes]  # by their paths from one folder


def read_source(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def take(root: Path, first: Sequence[str]) -> dict[str, bytes]:
    """The files `first`, and all under `root` that their import statements reach."""
    files, waiting = {}, list(first)
    while waiting:
        if (file := waiting.pop(0)) not in files:
            files[file] = read_source(root / file)
            waiting += [each for name in _imported(file, files[file]) for each in files_of(name, root)]
    return files


def files_of(module: str, root: Path) -> list[str]:
    """Its own and its packages'. None for a name that Python would find elsewhere."""
    parts = module.split(".")
    stems = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
    found = [file for stem in stems for file in (f"{stem}/__init__.py", f"{stem}.py") if (root / file).is_file()]
    if not found or parts[0] in ("ablate", *sys.stdlib_module_names):
        return []
    other = PathFinder.find_spec(parts[0], [each for each in sys.path if Path(each).resolve() != root])
    return [] if other and other.origin else found


def serve(root: Path, files: Files) -> None:
    """From now on these are imported from memory. Other versions of them are forgotten."""
    sources = {_module_of(file): (str(root / file), source) for file, source in files.items()}
    if any(_SERVER.sources.get(name, source) != source for name, source in sources.items()):
        for name in sources.keys() & _SERVER.sources.keys():
            sys.modules.pop(name, None)
    _SERVER.sources |= sources
    if _SERVER not in sys.meta_path:
        sys.meta_path.insert(0, _SERVER)
    if str(root) not in sys.path:
        sys.path.append(str(root))


class _Server(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.sources: dict[str, tuple[str, bytes]] = {}  # by module: its path and its content

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in self.sources else None

    def get_filename(self, name: str) -> str:
        return self.sources[name][0]

    def get_data(self, path: str) -> bytes:
        return dict(self.sources.values()).get(path) or b""


_SERVER = _Server()


def _module_of(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _imported(file: str, source: bytes) -> Iterator[str]:
    package = ".".join(PurePosixPath(file).parent.parts)
    with suppress(SyntaxError, ValueError, ImportError):  # running it says the same, with the line
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
