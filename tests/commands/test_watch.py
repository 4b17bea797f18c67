"""The server of `watch`. tests/browser/ checks its page."""

import gzip
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from ablate.analysis.watching import builder, progress, site
from ablate.analysis.watching.server import Server
from ablate.store.questions import QuestionRecord
from ablate.store.state import update_state
from ablate.system import files
from tests.analysis.made_up import answers, cell, evaluate, first
from tests.analysis.made_up_runs import ask_questions, run, sample
from tests.watching import eventually, watching


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """One server for all tests. It starts on an empty folder."""
    root = tmp_path_factory.mktemp("watched")
    with watching(root) as server:
        assert b"No results yet" in get(server, "/")[1]
        yield root, server


@pytest.fixture
def root(served, monkeypatch):
    monkeypatch.setattr(site, "REST_FOR_NEW_RESULTS", 0)
    monkeypatch.setattr(site, "REST_FOR_NEW_STEPS", 0)
    yield served[0]
    for path in served[0].iterdir():
        files.remove(path)


@pytest.fixture
def server(served):
    return served[1]


def get(server, path, method="GET", **headers):
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def block(server, name, **query):
    status, content = get(server, f"/data?{urlencode({'name': name, **query})}")
    assert status == 200
    return json.loads(gzip.decompress(content))


def page_gets(server, words):
    """Ask as an open page does, until the page has the words."""
    return eventually(lambda: block(server, "state") and words in get(server, "/")[1].decode())


def test_a_new_step_is_served_at_once_and_new_results_follow(root, server):
    folder = run(root, "grpo", 0, {"reward": [0.5], "length": [9]}, state="running", settings={"train.steps": 3})
    name = folder.path.name
    before = block(server, "state")["versions"][f"metrics/{name}"]
    folder.record_step({"step": 2, "seconds": 1.0, "reward": 0.975, "length": 9}, [sample(2, "x" * 5000)])
    assert block(server, "state")["versions"][f"metrics/{name}"] != before
    assert json.loads(block(server, f"metrics/{name}")["values"]["reward"]) == [0.5, 0.975]
    assert block(server, f"completions/{name}", step=2)["steps"]["2"][0]["text"] == "x" * 5000
    evaluate(folder, "test", answers(first(150)))
    assert page_gets(server, "grpo scores 75.0%")
    ask_questions(root)
    assert page_gets(server, "negatives accounts for")


def test_a_questions_tuning_runs_have_curves_and_no_findings(root, server):
    folder = run(root / "tuning", "raft", 0, {"reward": [0.5], "length": [9]}, test=first(150))
    assert eventually(lambda: block(server, "state") and "tuning: raft" in str(block(server, "contents")["rows"]))
    assert block(server, f"metrics/tuning/{folder.path.name}")["steps"] == 1
    assert b"75.0" not in get(server, "/")[1]


def test_a_tuning_run_does_not_look_like_the_row_that_it_tunes(tmp_path):
    for folder in (tmp_path, tmp_path / "tuning"):
        run(folder, "grpo", 0, {"reward": [0.5], "length": [9]})
    tuned, tuning = json.loads(gzip.decompress(builder.build(tmp_path).blocks["contents"]))["rows"]
    assert tuned["colour"] != tuning["colour"]
    assert tuned["dashes"] != tuning["dashes"]


def test_the_time_left_is_not_given_as_that_of_a_question(root, server):
    with QuestionRecord(root, "mine", "python -m ablate compare").running():
        assert block(server, "state")["summary"][1].endswith("which the time left does not count.")
    assert block(server, "state")["summary"][1] == "Question mine: done."


@pytest.mark.parametrize(
    "name", ["metrics.jsonl", "samples.jsonl", "state.json", "result.json", "provenance.json", "config.yaml", "eval/*"]
)
def test_it_survives_a_half_written_file(root, server, name):
    run(root, "raft", 0, {"reward": [0.5, 0.5], "length": [9, 9]}, test=first(20))
    folder = run(root, "grpo", 0, {"reward": [0.5, 0.6], "length": [9, 9]}, test=first(150))
    (file,) = folder.path.glob(name)
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) * 3 // 4])
    assert len(block(server, "state")["cells"]) == 2
    assert json.loads(block(server, f"metrics/{folder.path.name}")["values"]["reward"])[0] == 0.5
    assert block(server, f"completions/{folder.path.name}", step=1)["steps"]["1"]
    assert b"raft" in builder.build(root).html
    file.write_bytes(whole)
    assert [row["state"] for row in block(server, "state")["cells"]] == ["done", "done"]


def test_it_serves_nothing_else_and_only_under_a_local_name(root, server):
    folder = run(root, "grpo", 0, {"reward": [0.5]})
    name = folder.path.name
    block(server, "state")
    others = [f"/{name}/config.yaml", "/index.html", "/data", "/data?name=metrics/..", f"/data?name=config/{name}"]
    others += [f"/data?name=metrics/../{root.name}/{name}", f"/data?name=completions/{name}&step=x"]
    assert {get(server, path)[0] for path in others} == {404}
    assert get(server, "/", method="POST")[0] == 501
    assert get(server, "/", Host="example.org")[0] == 403
    assert get(server, "/", Host="localhost:9000")[0] == 200  # as through a tunnel
    assert server.socket.getsockname()[0] == "127.0.0.1"


def test_the_time_left_counts_the_cells_that_wait_and_a_killed_cell_shows(tmp_path):
    running = run(tmp_path, "grpo", 0, {"reward": [1] * 10}, state="running")
    for folder in (running, cell(tmp_path, "grpo", 1, state="queued"), cell(tmp_path, "raft", state="queued")):
        update_state(folder, steps=70)
    with running.locked():
        cells = progress.scan(tmp_path, {})
    assert [(row["state"], row["left"]) for row in progress.as_rows(cells)] == [
        ("running", "0:01:00"),
        ("queued", "0:01:10"),
        ("queued", "0:01:10"),
    ]
    assert progress.summary(cells).startswith("1 running, 2 queued. At this pace about 0:03:20 is left")
    assert progress.summary(progress.scan(tmp_path, cells)) == "1 interrupted, 2 queued."


def test_while_nothing_changes_no_cell_is_read_again(tmp_path, monkeypatch):
    run(tmp_path, "grpo", 0, {"reward": [1]})
    cells = progress.scan(tmp_path, {})
    monkeypatch.setattr(progress, "status", lambda folder: pytest.fail("It was read."))
    assert progress.scan(tmp_path, cells) == cells


def test_a_missing_folder_and_a_bad_port_get_a_message(command, tmp_path):
    assert "There is no folder outputs" in command("watch").err
    (tmp_path / "outputs").mkdir()
    assert "--port 70000 is not allowed" in command("watch", "--port", "70000").err
    with Server(0) as other:
        assert f"Port {other.port} is in use" in command("watch", "--port", str(other.port)).err
