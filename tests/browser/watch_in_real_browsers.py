"""`make test-browser`: the page of `ablate watch`, while its folder changes."""

import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
from playwright.sync_api import expect

from ablate.store.state import update_state
from tests.analysis.made_up import cell, first, seeds
from tests.analysis.made_up_runs import ask_questions, eventful_sweep, run, sample
from tests.browser.pages import SCREENSHOTS, chart, choose, lines, settled
from tests.watching import eventually, watching

PATIENT = {"timeout": 60_000}  # benchmarks/watch.py measures the delays


@contextmanager
def watch_command(output_dir, port=0):
    """Run the command, and yield its address."""
    command = [sys.executable, "-m", "ablate", "watch", output_dir, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGINT)
        assert process.communicate()[1].strip() == "Interrupted by SIGINT."


@contextmanager
def tunnel(port):
    """Pass a port of its own on to another, as `ssh -L` does, and yield its address."""

    def relay(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Forward(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=relay, args=(far, self.request), daemon=True).start()
                relay(self.request, far)

    with ThreadingTCPServer(("127.0.0.1", 0), Forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}/"
        server.shutdown()


def take_step(folder, step, reward):
    folder.record_step({"step": step, "seconds": 10.0, "reward": reward, "length": 9}, [sample(step)])


def test_it_follows_a_sweep_from_an_empty_folder_through_a_tunnel(visit, tmp_path):
    with watching(tmp_path) as server, tunnel(server.port) as address:
        page = visit(address)
        expect(page.locator("#summary")).to_have_text("There are no cells yet.")
        folder = cell(tmp_path, "grpo", state="queued", settings={"train.steps": 7})
        expect(page.locator("#states .badge")).to_have_text("queued", **PATIENT)
        with folder.locked():
            cell(tmp_path, "grpo", state="running", settings={"train.steps": 7})
            update_state(folder, steps=7)
            take_step(folder, 1, reward=0.5)
            expect(page.locator("#states tbody tr")).to_contain_text("running1/70.50:01:00training", **PATIENT)
            expect(page.locator("#summary")).to_contain_text("about 0:01:00 is left")
            with (folder.path / "metrics.jsonl").open("a", buffering=1) as stream:
                stream.write('{"step": 2, "seconds": 10.0, "rew')
                stream.flush()
                page.wait_for_timeout(1500)
                stream.write('ard": 0.975, "length": 9}\n')
            expect(page.locator("#states tbody tr")).to_contain_text("2/7", **PATIENT)
            assert eventually(lambda: lines(chart(page, "reward")) == {"grpo": {1: 0.5, 2: 0.975}})
        expect(page.locator("#states .badge")).to_have_text("interrupted", **PATIENT)
        seeds(tmp_path, "raft", [150, 151])
        expect(page.locator("#answer")).to_contain_text("raft scores 75.3%", **PATIENT)
        expect(page.locator(".problem").first).to_be_visible()
        page.close()


def test_it_keeps_the_readers_place(visit, browser, tmp_path):
    eventful_sweep(tmp_path)
    folder = run(tmp_path, "grpo_pos", 0, {"reward": [0.5] * 3, "length": [9] * 3}, state="running")
    with watching(tmp_path) as server:
        page = visit(f"http://127.0.0.1:{server.port}/")
        page.screenshot(path=SCREENSHOTS / f"watch-{browser.browser_type.name}.png")
        choose(page, "differences.objective", "grpo")
        page.locator("#curves-legend").get_by_label("rgra").uncheck()
        page.locator("#states").get_by_text("grpo_pos, seed 0").click()
        expect(page.locator("#run-late .question")).to_have_text("Question of step 3")
        page.click("#run-late summary")
        page.evaluate("document.getElementById('run-late').scrollIntoView()")
        top = page.locator("#run-late").bounding_box()["y"]

        take_step(folder, 4, reward=0.6)
        cell(tmp_path, "sft", test=first(99, 100))
        (tmp_path / "questions" / "why-1").rename(tmp_path / "questions" / "why-2")
        ask_questions(tmp_path)
        expect(page.locator("#questions article")).to_have_count(3, **PATIENT)
        expect(page.locator("#benchmarks")).to_contain_text("sft", **PATIENT)
        expect(page.locator("#run-late [type=range]")).to_have_attribute("max", "4")
        settled(page)

        assert page.locator("#run-late").bounding_box()["y"] == pytest.approx(top, abs=2)
        expect(page.locator("#run-late .question")).to_have_text("Question of step 3")
        expect(page.locator("#run-late dl")).to_be_visible()
        expect(page.locator("#run-late summary")).to_be_focused()
        expect(page.locator("#curves-legend").get_by_label("rgra")).not_to_be_checked()
        shown = page.locator("#differences tbody tr:visible td:nth-child(2)").all_text_contents()
        assert shown == ["grpo"] * 5
        page.close()


def test_the_choices_follow_a_row_whose_label_grows(visit, tmp_path):
    curves = {"reward": [0.5], "length": [9]}
    run(tmp_path, "grpo", 0, curves, settings={"train.learning_rate": 0.1})
    chosen = run(tmp_path, "raft", 0, curves, settings={"train.learning_rate": 0.1})
    with watching(tmp_path) as server:
        page = visit(f"http://127.0.0.1:{server.port}/", query="?run.row=raft&curves.hidden=raft")
        run(tmp_path, "raft", 0, curves, settings={"train.learning_rate": 0.2})
        expect(page.locator("#curves-legend input")).to_have_count(3, **PATIENT)
        settled(page)
        expect(page.locator("#run-facts")).to_contain_text(chosen.path.name)
        expect(page.locator("#curves-legend").get_by_label("raft train.learning_rate=0.1")).not_to_be_checked()
        page.close()


def test_the_command_may_stop_and_start_again_under_an_open_page(visit, faults, tmp_path):
    folder = run(tmp_path, "grpo", 0, {"reward": [0.5], "length": [9]}, state="running")
    with watch_command(tmp_path) as address:
        page = visit(address)
    expect(page.locator("#stale")).to_contain_text("The server does not answer", **PATIENT)
    take_step(folder, 2, reward=0.6)
    with watch_command(tmp_path, port=re.search(r":(\d+)/", address)[1]):
        expect(page.locator("#stale")).to_be_hidden(**PATIENT)
        assert eventually(lambda: lines(chart(page, "reward")) == {"grpo": {1: 0.5, 2: 0.6}})
        page.close()
    faults[:] = [fault for fault in faults if "Failed to load resource" not in str(fault)]
