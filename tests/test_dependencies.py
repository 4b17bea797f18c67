import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OURS = {"ablate", "benchmarks", "tests"}
OPTIONAL = {"gym", "ray", "tensorboard", "vllm"}


def normalised(name):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", name)[0]).lower()


def imported(folder):
    names = []
    for file in (ROOT / folder).rglob("*.py"):  # one tree at a time, or the garbage collector walks them all
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names} - OURS - sys.stdlib_module_names


@pytest.fixture(scope="module")
def providers():
    return packages_distributions()


@pytest.mark.parametrize("folder", ["ablate", "hydra_plugins", "examples", "benchmarks", "tests"])
def test_every_imported_package_is_declared(folder, providers):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    usable = extras if folder in ("benchmarks", "tests") else OPTIONAL
    declared = {normalised(each) for each in project["dependencies"] + [x for name in usable for x in extras[name]]}
    missing = [name for name in imported(folder) if declared.isdisjoint(map(normalised, providers.get(name, [name])))]
    assert missing == []
