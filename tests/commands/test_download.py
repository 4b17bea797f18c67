"""The Hub's real client, against a local server that holds one gated model."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler

from tests.support import BRIEF, serving

COMMIT = "c" * 40


def hub_of(folder):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.partition("?")[0].rpartition("/")[2]
            if "/resolve/" in self.path:
                body = (folder / name).read_bytes()
            elif "/tree/" in self.path:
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

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    return Hub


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
