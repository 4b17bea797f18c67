import hashlib
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler

import pytest

from ablate.config.schema import DataConfig
from ablate.grading import grade
from ablate.system.errors import AblateError
from ablate.tasks import gsm8k, toy
from ablate.tasks.catalog import TRAINING_SETS, split
from ablate.tasks.downloads import PublicFile, fetch
from ablate.tasks.formats import FORMATS
from tests.support import real, serving

FILE = PublicFile("owner/data.jsonl", hashlib.sha256(b"rows").hexdigest())


def training_problems(name, size, seed):
    return split(DataConfig(name=name, size=size, seed=seed)).train


@pytest.mark.parametrize("name", TRAINING_SETS)
def test_validation_is_apart_from_training_and_neither_moves_with_the_others_size(name):
    usual = real(lambda: split(DataConfig(name=name, size=500)))
    everything = split(DataConfig(name=name, validation=500))
    assert (len(usual.validation), len(everything.train)) == (500, usual.total - 500)
    assert everything.validation == usual.validation
    assert not set(everything.train) & set(usual.validation)
    assert split(DataConfig(name=name, size=500, validation=7)).train == usual.train


def test_the_toy_splits_share_no_problem_and_their_sums_are_right():
    problems = [problem for split in toy.SPLITS for problem in toy.problems(split)]
    assert len({problem.question for problem in problems}) == len(problems) == 10**5
    assert all(int(p.gold) == sum(map(int, p.question.split("+"))) for p in problems)
    assert next(p.reasoning for p in problems if p.question == "7+0+6+4+9") == "7+0=7,7+6=13,13+4=17,17+9=26"


def test_a_gsm8k_solution_loses_its_calculator_notes_and_thousands_commas():
    problem = gsm8k.parse("id", "?", "He has 600*2=<<600*2=1200>>1,200, so <<1>>1 box.\n#### 1,200")
    assert (problem.reasoning, problem.gold) == ("He has 600*2=1,200, so 1 box.", "1200")


def test_the_gsm8k_draw_is_seeded_and_apart_from_the_test_split():
    train, test = real(lambda: (gsm8k.problems("train"), gsm8k.problems("test")))
    assert (len(train), len(test)) == (7473, 1319)
    drawn = training_problems("gsm8k", 1800, 0)
    assert len(set(drawn)) == 1800
    assert 800 < len(set(drawn) & set(train[: len(train) // 2])) < 1000
    assert set(training_problems("gsm8k", 100, 0)) < set(drawn) != set(training_problems("gsm8k", 1800, 1))
    assert not {problem.question for problem in drawn} & {problem.question for problem in test}


def test_every_gsm8k_solution_is_graded_right_and_wrong_for_the_next_number():
    for problem in real(lambda: gsm8k.problems("test")):
        solution = FORMATS["boxed"].write(problem.reasoning, problem.gold)
        assert grade(problem.gold, solution).correct
        assert not grade(str(int(problem.gold) + 1), solution).correct


@pytest.fixture
def public(tmp_path, monkeypatch):
    """The one file of a folder that can be served, or used as a mirror."""
    monkeypatch.delenv("ABLATE_DATA_MIRROR", raising=False)
    monkeypatch.setenv("ABLATE_CACHE", str(tmp_path / "cache"))
    file = tmp_path / "public" / FILE.path
    file.parent.mkdir(parents=True)
    return file


def test_a_download_is_checked_and_cached(public):
    with serving(partial(SimpleHTTPRequestHandler, directory=public.parents[1])) as root:
        public.write_text("tampered")
        with pytest.raises(AblateError, match="damaged 3 times"):
            fetch(FILE, root)
        public.write_text("rows")
        cached = fetch(FILE, root)
    assert fetch(FILE, root).read_text() == "rows"  # the server is gone
    cached.write_text("rot")
    with pytest.raises(AblateError, match=r"Cannot download .* set ABLATE_DATA_MIRROR"):
        fetch(FILE, root)


@pytest.mark.parametrize("damage", ["altered", "cut short"])
def test_a_damaged_download_or_cached_copy_is_fetched_again(public, damage):
    bodies = [b"rats" if damage == "altered" else b"ro", b"rows", b"rows"]

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "4")
            self.end_headers()
            self.wfile.write(bodies.pop(0))

    with serving(Flaky) as root:
        cached = fetch(FILE, root)
        assert cached.read_text() == "rows"
        cached.write_text("rot")
        assert (fetch(FILE, root).read_text(), bodies) == ("rows", [])
    assert list(cached.parent.iterdir()) == [cached]


def test_a_mirror_is_checked_too(public, monkeypatch):
    monkeypatch.setenv("ABLATE_DATA_MIRROR", str(public.parents[1]))
    with pytest.raises(AblateError, match="is missing"):
        fetch(FILE)
    public.write_text("tampered")
    with pytest.raises(AblateError, match="SHA-256 is wrong"):
        fetch(FILE)
    public.write_text("rows")
    assert fetch(FILE) == public


def test_githubs_rate_limit_is_waited_out(public, monkeypatch, capsys):
    statuses, waits = [429, 429, 200], []
    monkeypatch.setattr("time.sleep", waits.append)

    class Limited(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop(0))
            if len(statuses) == 2:
                self.send_header("Retry-After", "3")
            self.end_headers()
            self.wfile.write(b"rows")

    with serving(Limited) as root:
        assert fetch(FILE, root).read_text() == "rows"
    assert waits == [3, 60]
    assert "GitHub's rate limit is reached" in capsys.readouterr().err
