"""A user's Python files as they were when a sweep began. Its cells import them from here, not from the disk."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name, spec_from_loader
from pathlib import Path, PurePosixPath
from types import ModuleType

FILE_MODULE = "ablate_user_"  # starts the name of each module that is run from a user's file
Files = Mapping[str, tuple[Path, bytes]]  # by the path under which a file is imported: where that starts, and the file


def read_source(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def is_installed(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages")


def take(root: Path, first: Sequence[str]) -> Files:
    """Read the files `first`, and all that they import from `root`, from above it or from the working folder."""
    searched = [Path(each).resolve() for each in sys.path if each not in _IMPORTER.added]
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
    """Return the files of a module and of its packages under `root`, or none if such a module is installed."""
    parts = module.split(".")
    stems = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
    found = [file for stem in stems for file in (f"{stem}/__init__.py", f"{stem}.py") if (root / file).is_file()]
    if not found or parts[0] in ("ablate", *sys.stdlib_module_names):
        return []
    installed = PathFinder.find_spec(parts[0], [each for each in sys.path if is_installed(Path(each))])
    return [] if installed and installed.origin else found


def serve(files: Files) -> None:
    """Import these files from memory from now on, and forget other modules of the same names."""
    sources = {_module_of(file): (str(root / file), source) for file, (root, source) in files.items()}
    if any(_IMPORTER.sources.get(name) != source for name, source in sources.items()):
        for name in sources:
            sys.modules.pop(name, None)
    _IMPORTER.sources |= sources
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    for root, _ in files.values():
        add_to_path(root)


def add_to_path(root: Path) -> None:
    """Add a folder to sys.path, for packages without an __init__.py and for imports by a computed name."""
    if str(root) not in sys.path:
        sys.path.append(str(root))
        _IMPORTER.added.add(str(root))


@contextmanager
def imports_restored() -> Iterator[None]:
    """Give a script or a notebook its own modules back after the block, so that it can edit and reload them."""
    before = dict(sys.modules)
    try:
        yield
    finally:
        for name in [*_IMPORTER.sources, *(each for each in sys.modules if each.startswith(FILE_MODULE))]:
            sys.modules.pop(name, None)
        sys.modules.update({name: before[name] for name in _IMPORTER.sources if name in before})
        sys.path[:] = [each for each in sys.path if each not in _IMPORTER.added]
        _IMPORTER.sources, _IMPORTER.added = {}, set()


class _Importer(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.sources: dict[str, tuple[str, bytes]] = {}  # by module: its path and its content
        self.added: set[str] = set()  # to sys.path

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in self.sources else None

    def get_filename(self, name: str) -> str:
        return self.sources[name][0]

    def get_data(self, path: str) -> bytes:
        return dict(self.sources.values()).get(path) or b""


_IMPORTER = _Importer()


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
