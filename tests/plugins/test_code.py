"""A plan holds a user's code as it was when the sweep began."""

import pickle
import subprocess
import sys

import pytest

from ablate.cell.planning import make_plan
from ablate.plugins.code import load_code
from ablate.system.errors import AblateError
from tests.support import compose

FILES = {
    "mine.py": "import json, beside\ndef value():\n  from kit.deep import TEN\n  return beside.ONE + TEN + 100\n",
    "beside.py": "ONE = 1\n",
    "kit/__init__.py": "",
    "kit/deep.py": "from .deeper import TEN\n",
    "kit/deeper.py": "TEN = 10\n",
}


@pytest.fixture(autouse=True)
def own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "kit").mkdir()
    for name, text in {**FILES, "unused.py": ""}.items():
        (tmp_path / name).write_text(text)
    yield
    for name in ("mine", "beside", "kit", "kit.deep", "kit.deeper", "v1", "v2", "v1.extra", "v2.extra"):
        sys.modules.pop(name, None)


def in_another_process(code):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).function())"
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(code), capture_output=True, check=False)
    return (done.stdout or done.stderr).decode()


@pytest.mark.parametrize("spec", ["mine.py:value", "mine:value"])
def test_an_edit_to_any_file_that_it_imports_makes_new_code_and_leaves_the_old_alone(tmp_path, spec):
    versions = [load_code(spec, "key")]
    assert set(versions[0].files) == set(FILES)
    for name in ("mine.py", "beside.py", "kit/deeper.py"):
        (tmp_path / name).write_text(FILES[name].replace("1", "2"))
        versions.append(load_code(spec, "key"))
    assert len({code.fingerprint for code in versions}) == 4
    assert [code.function() for code in versions] == [111, 211, 212, 222]
    (tmp_path / "beside.py").unlink()
    assert in_another_process(versions[0]) == "111\n"


def test_two_folders_keep_their_own_helpers_whether_imported_from_beside_or_from_the_working_folder(tmp_path):
    for number, name in enumerate(("v1", "v2"), 2):
        (tmp_path / name).mkdir()
        (tmp_path / name / "beside.py").write_text(f"ONE = {number}\n")
        (tmp_path / name / "extra.py").write_text(f"TEN = {number}0\n")
        (tmp_path / name / "own.py").write_text(
            f"import beside, {name}.extra as e\nvalue = lambda: beside.ONE + e.TEN\n"
        )
    both = [load_code(f"{name}/own.py:value", "key") for name in ("v1", "v2")]
    (tmp_path / "v2" / "extra.py").write_text("TEN = 90\n")
    assert [code.function() for code in both] == [22, 33]
    assert in_another_process(both[1]) == "33\n"
    assert load_code("v2/own.py:value", "key").function() == 93


@pytest.mark.parametrize(
    "source", ["def value():\n    return {}\n", "import functools\nvalue = functools.partial(lambda: {})\n"]
)
def test_an_installed_module_that_has_changed_is_refused(tmp_path, monkeypatch, source):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    monkeypatch.delitem(sys.modules, "installed_here", raising=False)
    (folder / "installed_here.py").write_text(source.format(1))
    code = load_code("installed_here:value", "key")
    assert (code.function(), in_another_process(code)) == (1, "1\n")  # a sweep calls it before it sends the job
    (folder / "installed_here.py").write_text(source.format(22))
    assert "has changed since the sweep began" in in_another_process(code)


GENERATORS = """
import random

def sums(split):
    return [{"question": f"{split} {n}", "answer": n, "level": n % 2} for n in range(SIZE)]

def drifting():
    return [{"question": "Which?", "answer": random.random()}]

def pairs():
    return [("1+1", "2")]

def failing():
    yield {"question": "1+1", "answer": 1 / 0}

SIZE = 5
"""


def generated(tmp_path, name, source=GENERATORS):
    (tmp_path / "made.py").write_text(source)
    return make_plan(compose("model=tiny", "data=file", f"data.path=made.py:{name}", f"eval.path=made.py:{name}"))


def test_a_function_makes_a_task_and_a_benchmark(tmp_path):
    plan = generated(tmp_path, "sums")
    own = plan.evaluations[-1]
    assert (plan.problems[3].question, plan.problems[3].gold, plan.problems[3].columns["level"]) == ("train 3", "3", 1)
    assert (own.benchmark, own.problems[0].question, len(plan.user_code)) == ("sums", "test 0", 2)
    assert generated(tmp_path, "sums", GENERATORS.replace("= 5", "= 6")).folder != plan.folder


@pytest.mark.parametrize(
    ("name", "words"), [("drifting", "fixed seed"), ("pairs", "yield dicts"), ("failing", "ZeroDivisionError.*line 14")]
)
def test_a_faulty_generator_is_refused(tmp_path, name, words):
    with pytest.raises(AblateError, match=words):
        generated(tmp_path, name)
