"""A stand-in for W&B's server, for the real client. Its replies are modelled on the client's source, not on the server.

Like the server, it keeps a deleted run's id for ever, limits `job_type`, and can refuse data in a way that the client
does not report.
"""

import gzip
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

USER = "me"


@dataclass
class StoredRun:
    labels: dict = field(default_factory=dict)
    lines: dict = field(default_factory=dict)  # of its history, by offset
    summary: str = "{}"
    exit_codes: list = field(default_factory=list)
    was_preempted: bool = False

    @property
    def history(self):
        return [json.loads(self.lines[offset]) for offset in sorted(self.lines)]

    def curve(self, metric, axis="step"):
        return [(row[axis], row[metric]) for row in self.history if metric in row]


class Refusal(Exception):
    pass


class StandIn:
    def __init__(self):
        self.runs, self.views, self.deleted, self.requests = {}, {}, set(), 0  # runs by "entity/project/id"
        self.received = bytearray()  # every request's path and body
        self.refuses_data = lambda run: False
        self.drops_summaries = False  # as if they were still on their way when the client was killed
        self.address, self._lock = None, threading.Lock()

    def run_of(self, name):
        (run,) = [each for each in self.runs.values() if each.labels["displayName"] == name]
        return run

    def delete(self, path):
        del self.runs[path]
        self.deleted.add(path)

    def handler(self):
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle(self):
                with suppress(ConnectionError):  # the client's service is killed with its connections open
                    super().handle()

            def do_POST(self):
                body = self._body()
                try:
                    with stand_in._lock:
                        stand_in.requests += 1
                        stand_in.received += self.path.encode() + body
                        status, reply = 200, stand_in._answer(self.command, self.path, body)
                except Refusal as refusal:
                    status, reply = refusal.args[0], {"errors": [{"message": refusal.args[1]}]}
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(text := json.dumps(reply).encode())))
                self.end_headers()
                self.wfile.write(text)

            do_PUT = do_POST

            def _body(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                while self.headers["Transfer-Encoding"] == "chunked":
                    size = int(self.rfile.readline(), 16)
                    body += self.rfile.read(size + 2)[:size]
                    if not size:
                        break
                return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

            def log_message(self, *_):
                pass

        return Handler

    def _answer(self, method, path, body):
        if stream := re.fullmatch("/files/(.*)/file_stream", path):
            return self._take_data(self.runs[stream[1]], json.loads(body))
        if method == "PUT" or not path.endswith("graphql"):
            return {}
        request = json.loads(body)
        operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])
        answer = getattr(self, f"_{operation[1]}" if operation else "", self._about_the_user)
        return {"data": answer(request.get("variables") or {})}

    def _take_data(self, run, request):
        if self.refuses_data(run):
            raise Refusal(403, "The storage quota is used up.")
        files = request.get("files") or {}
        if history := files.get("wandb-history.jsonl"):
            run.lines |= dict(enumerate(history["content"], history["offset"]))
        if "wandb-summary.json" in files and not self.drops_summaries:
            run.summary = files["wandb-summary.json"]["content"][-1]
        run.was_preempted |= bool(request.get("preempting"))
        if request.get("complete"):
            run.exit_codes.append(request.get("exitcode"))
        return {"exitcode": None, "limits": {}}

    def _about_the_user(self, _):
        user = {"id": "1", "entity": USER, "username": USER, "name": USER, "email": None, "admin": False, "flags": "{}"}
        user |= {"deletedAt": None, "teams": {"edges": []}, "apiKeys": {"edges": []}}
        return {"viewer": user, "serverInfo": {"features": [], "cliVersionInfo": {}, "latestLocalVersionInfo": None}}

    def _described(self, path):
        (entity, project, name), run = path.split("/"), self.runs[path]
        config = run.labels.get("config") or "{}"
        facts = {"id": path, "name": name, "config": config, "summaryMetrics": run.summary, "state": "finished"}
        facts |= {"displayName": run.labels.get("displayName"), "historyLineCount": len(run.lines), "tags": []}
        facts |= {"historyTail": json.dumps([run.lines[max(run.lines)]] if run.lines else []), "eventsTail": "[]"}
        facts |= {"logLineCount": 0, "eventsLineCount": 0, "sweepName": run.labels.get("sweep")}
        facts["wandbConfig"] = json.dumps({"t": json.loads(config).get("_wandb", {}).get("value", {}).get("t", {})})
        return facts | {"project": {"id": "1", "name": project, "entity": {"id": "1", "name": entity}}}

    def _found(self, given):
        path = f"{given.get('entity') or USER}/{given['project']}/{given['name']}"
        return self._described(path) if path in self.runs else None

    def _RunResumeStatus(self, given):
        entity = {"id": "1", "name": given.get("entity") or USER}
        return {"model": {"id": "1", "name": given["project"], "entity": entity, "bucket": self._found(given)}}

    def _Run(self, given):
        return {"project": {"run": self._found(given)}}

    def _UpsertBucket(self, given):
        path = given.get("id") or f"{given.get('entity') or USER}/{given['project']}/{given['name']}"
        if path in self.deleted:
            raise Refusal(409, f"run {given['name']} was previously created and deleted; try a new run id")
        if len(given.get("jobType") or "") > 64:
            raise Refusal(400, "invalid parameters: 64 limit exceeded for JobType")
        self.runs.setdefault(path, StoredRun()).labels |= {key: each for key, each in given.items() if each is not None}
        settings = {"serverMessages": []}
        return {"upsertBucket": {"bucket": self._described(path), "inserted": True, "serverSettings": settings}}

    def _CreateRunFiles(self, given):
        files = [{"name": name, "uploadUrl": f"{self.address}/storage"} for name in given["files"]]
        return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}

    def _ArtifactType(self, _):
        return {"project": {"artifact": None}}

    def _OrganizationCoreWeaveOrganizationID(self, _):
        return {"entity": {"organization": None}}

    def _CreateArtifact(self, _):
        sequence = {"id": "1", "latestArtifact": None}
        return {"createArtifact": {"artifact": {"id": "1", "state": "COMMITTED", "artifactSequence": sequence}}}

    def _RunStoppedStatus(self, _):
        return {"project": {"run": {"stopped": False}}}

    def _View(self, given):
        place = given["entityName"], given["name"], given["viewName"]
        views = {id: x for id, x in self.views.items() if (x["entityName"], x["projectName"], x["name"]) == place}
        return {"project": {"allViews": {"edges": [{"node": {**view, "id": id}} for id, view in views.items()]}}}

    def _UpsertView2(self, given):
        self.views[id := given.get("id") or f"view{len(self.views)}"] = given
        return {"upsertView": {"view": {"id": id, "name": given["name"], "updatedAt": None}, "inserted": True}}
