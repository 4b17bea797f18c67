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

Files = Mapping[str, tuple[Path, bytes]]  # by the path under which a file is imported: where that starts, and the file


def read_source(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def is_installed(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages")


def take(root: Path, first: Sequence[str]) -> Files:
    """The files `first`, and all that their import statements reach from `root`, above it or in the working folder."""
    searched = [Path(each).resolve() for each in sys.path if each not in _SERVER.added]
    roots = [root, *(each for each in searched if each == Path.cwd() or each in root.parents)]
    files, waiting = {}, [(root, file) for file in first]
    while waiting:
        folder, file = waiting.pop(0)
        if file not in files:
            files[file] = folder, read_source(folder / file)
            for name in _imported(file, files[file][1]):
                waiting += next(filter(None, ([(at, each) for each in files_of(name, at)] for at in roots)), [])
    return files


def files_of(module: str, root: Path) -> list[str]:
    """Its own and its packages'. None for the name of an installed module."""
    parts = module.split(".")
    stems = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
    found = [file for stem in stems for file in (f"{stem}/__init__.py", f"{stem}.py") if (root / file).is_file()]
    if not found or parts[0] in ("ablate", *sys.stdlib_module_names):
        return []
    installed = PathFinder.find_spec(parts[0], [each for each in sys.path if is_installed(Path(each))])
    return [] if installed and installed.origin else found


def serve(files: Files) -> None:
    """From now on these are imported from memory. Other modules of the same names are forgotten."""
    sources = {_module_of(file): (str(root / file), source) for file, (root, source) in files.items()}
    if any(_SERVER.sources.get(name) != source for name, source in sources.items()):
        for name in sources:
            sys.modules.pop(name, None)
    _SERVER.sources |= sources
    if _SERVER not in sys.meta_path:
        sys.meta_path.insert(0, _SERVER)
    for root, _ in files.values():
        add_to_path(root)


def add_to_path(root: Path) -> None:
    """For packages without an __init__.py, and for what is imported by a computed name."""
    if str(root) not in sys.path:
        sys.path.append(str(root))
        _SERVER.added.add(str(root))


class _Server(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.sources: dict[str, tuple[str, bytes]] = {}  # by module: its path and its content
        self.added: set[str] = set()  # to sys.path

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
