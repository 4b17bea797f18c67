"""The Hub's real client, against a local server that holds one gated model or data set."""

import hashlib
import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler

import pytest

from ablate.models.source import resolve
from ablate.system.rate_limits import RateLimitError
from tests.support import BRIEF, serving

COMMIT = "c" * 40


def hub_of(folder, limited=None):
    """`limited` holds how many more requests are refused as too many, by a part of their path."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.partition("?")[0].rpartition("/")[2]
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            if part := next((part for part, count in (limited or {}).items() if count and part in self.path), None):
                limited[part] -= 1
                return self.refuse(429, RateLimit='"api";r=0;t=7')
            if "/resolve/" in self.path and not (folder / name).is_file():
                return self.refuse(404, **{"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
            if "/tree/" in self.path and name != COMMIT:
                return self.refuse(404, **{"X-Error-Code": "EntryNotFound"})
            if "/resolve/" in self.path:
                body = (folder / name).read_bytes()
            elif "/tree/" in self.path or "/paths-info/" in self.path:
                files = folder.iterdir()
                body = json.dumps(
                    [
                        {
                            "type": "file",
                            "path": f.name,
                            "size": f.stat().st_size,
                            "oid": hashlib.sha1(f.read_bytes()).hexdigest(),
                        }
                        for f in files
                    ]
                ).encode()
            else:
                body = json.dumps(
                    {"id": "own/gated", "sha": COMMIT, "siblings": [{"rfilename": f.name} for f in folder.iterdir()]}
                ).encode()
            refused = "/resolve/" in self.path and self.headers["Authorization"] != "Bearer mine"
            self.send_response(401 if refused else 200)
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
            for key, value in ({"X-Error-Code": "GatedRepo"} if refused else headers).items():
                self.send_header(key, value)
            self.end_headers()
            if self.command == "GET" and not refused:
                self.wfile.write(body)
            return None

        do_GET = do_POST = do_HEAD

        def refuse(self, status, **headers):
            self.send_response(status)
            for key, value in {"Content-Length": 0, **headers}.items():
                self.send_header(key, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    return Hub


@pytest.mark.slow
def test_a_gated_model_is_checked_fetched_ahead_and_then_trained_offline(command, hub_at, random_models):
    def anew(*arguments, **settings):
        hub_at(address, **settings)
        return command(*arguments, *BRIEF, "model.path=own/gated", f"model.revision={COMMIT}", "wandb.mode=disabled")

    with serving(hub_of(random_models["llama"])) as address:
        assert "Still to fetch: gated" in anew("check", token="mine").out
        anew("check").assert_refused("own/gated is gated", "hf auth login")  # though its small files are cached now
        anew("check", offline=True).assert_refused("not in the cache", "python -m ablate download")
        assert "Data: toy, toy_validation" in anew("download", token="mine").out
    assert "Still to fetch" not in anew("check", offline=True).out
    assert (anew(offline=True).cell / "result.json").is_file()


@pytest.mark.parametrize(("part", "revision"), [("/tree/", COMMIT), ("/resolve/", COMMIT), ("adapter_config", "null")])
def test_a_rate_limit_is_waited_out_or_called_one(command, hub_at, random_models, monkeypatch, caplog, part, revision):
    waits, limited = [], {part: 1000}
    monkeypatch.setattr(time, "sleep", waits.append)
    download = "download", *BRIEF, "model.path=own/gated", f"model.revision={revision}"
    with serving(hub_of(random_models["llama"], limited)) as address:
        hub_at(address, token="mine")
        refused = command(*download)
        announced = caplog.text.count("Rate limited. Waiting") + refused.err.count("Trying again in 7 seconds")
        long_waits = [seconds for seconds in waits if seconds >= 7]
        limited[part] = 3
        fetched = command(*download)
    assert refused.code == 1
    assert "Error: Hugging Face's rate limit is reached (HTTP 429)" in refused.err
    assert announced == len(long_waits) >= 3
    assert "All is here" in fetched.out


def test_a_rate_limit_on_the_files_of_an_adapter_is_called_one(hub_at, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    (folder := tmp_path / "adapter").mkdir()
    (folder / "adapter_config.json").write_text("{}")
    with serving(hub_of(folder, {"/tree/": 1000})) as address:
        hub_at(address, token="mine")
        with pytest.raises(RateLimitError):
            resolve("own/adapter", None)


READ = """
import time, datasets
datasets.config.USE_PARQUET_EXPORT = False  # it would ask another host than the stand-in
from ablate.config.schema import FileConfig
from ablate.tasks.readers import read_problems
time.sleep = lambda seconds: None
print([(each.question, each.gold) for each in read_problems(FileConfig(path="own/set"), "data")])
"""


def test_a_data_set_from_the_hub_is_read_again_offline(tmp_path):
    def read(**more):
        homes = {"HF_HOME": str(tmp_path / "hf"), "ABLATE_CACHE": str(tmp_path / "cache")}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= homes | {"HF_ENDPOINT": address, "HF_TOKEN": "mine", "HF_UPDATE_DOWNLOAD_COUNTS": "0"} | more
        return subprocess.run([sys.executable, "-c", READ], env=environment, capture_output=True, text=True)

    (folder := tmp_path / "set").mkdir()
    (folder / "train.csv").write_text("question,answer\nWhich agent?,007\n")
    with serving(hub_of(folder, {"/api/datasets/": 2})) as address:
        online = read()
    assert online.stdout == "[('Which agent?', '007')]\n", online.stderr
    assert "Hugging Face's rate limit is reached. Trying again" in online.stderr
    offline = read(HF_HUB_OFFLINE="1")
    assert (offline.stdout, offline.stderr) == (online.stdout, "")
    unreachable = read()
    assert unreachable.stdout == online.stdout
    assert "the copy that was fetched earlier is used" in unreachable.stderr
