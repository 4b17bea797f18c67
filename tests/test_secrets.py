"""No secret reaches a file or W&B's stand-in, in whichever way it is given."""

import json
import os
import pickle
import shutil
import zipfile
from types import SimpleNamespace

import pytest
import submitit
import yaml

from ablate.cell.planning import make_plan
from ablate.plugins.rewards import Logs
from ablate.store.folder import CellFolder
from ablate.sweep.launchers import slurm
from ablate.system.errors import AblateError
from ablate.system.secrets import Secret, hidden, redacted, scrubbed
from tests.support import BRIEF, compose, serving
from tests.tracking.stand_in import StandIn

MARK = "MARKED"
FUNCTIONS = """
import os

def centred(rollout, key=None, address=None, nested=None):
    given = [key, address, nested["keys"][0], os.environ["GH_PAT"], os.environ["IN_A_FILE"], os.environ["COPIED"]]
    assert all("MARK" + "ED" in text for text in given)
    return rollout.rewards - rollout.rewards.mean(1, keepdim=True)

def indiscreet(completions, trainer_state):
    if trainer_state.global_step:
        raise ValueError(f"401 for https://me:{os.environ['PIN']}@judge, with {os.environ['EXPORTED']}")
    return [0.0] * len(completions)
"""
IN_EVERY_WAY = (
    "+site=own",
    f"+hydra.job.env_set.GH_PAT={MARK}1",
    "hydra.job.env_copy=[COPIED]",
    "objective.advantage_function=own.py:centred",
    "+objective.options.key=${oc.env:KEY}",
    f"+objective.options.address='https://me:{MARK}3@judge.invalid/v1?token={MARK}4'",
    "+objective.options.nested={keys:['Bearer ${objective.options.key}']}",
)


@pytest.fixture
def secrets(tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text(FUNCTIONS)
    (tmp_path / "conf" / "site").mkdir(parents=True)
    site = f"# @package _global_\nhydra:\n  job:\n    env_set:\n      IN_A_FILE: {MARK}5\n"
    (tmp_path / "conf" / "site" / "own.yaml").write_text(site)
    monkeypatch.setenv("KEY", f"{MARK}2")
    monkeypatch.setenv("COPIED", f"{MARK}6")
    for name in ("GH_PAT", "IN_A_FILE"):  # so that they are unset again after a job has set them in this process
        monkeypatch.setenv(name, "")
    return "--config-dir=conf", *BRIEF, *IN_EVERY_WAY


def files_with_a_secret(folder):
    def content(file):
        if not zipfile.is_zipfile(file):
            return file.read_bytes()
        with zipfile.ZipFile(file) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    written = [file for file in folder.rglob("*") if file.is_file()]
    assert written
    return [str(file.relative_to(folder)) for file in written if MARK.encode() in content(file)]


def test_a_sweep_a_question_and_a_report_write_and_send_no_secret(secrets, command, tmp_path, monkeypatch):
    stand_in = StandIn()
    monkeypatch.setenv("OTHER_KEY", f"{MARK}7")
    (tmp_path / "a.yaml").write_text("objective: grpo\n")
    (tmp_path / "b.yaml").write_text("objective: grpo\nobjective.options.key: ${oc.env:OTHER_KEY}\n")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "outputs" / "client"))

    offline = command(*secrets, "wandb.mode=offline", "seed=1")
    with serving(stand_in.handler()) as address:
        monkeypatch.setenv("WANDB_BASE_URL", address)
        monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
        monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.1")
        online = command("-m", *secrets, "wandb.mode=online")
    question = command("why", "a.yaml", "b.yaml", *secrets, "seed=0,1", "wandb.mode=disabled")
    report = command("report")

    for outcome in (offline, online, question, report):
        assert outcome.code == 0, outcome.err
        assert MARK not in outcome.out + outcome.err
    assert list(tmp_path.glob("outputs/*/wandb/offline-run-*"))
    assert b"centred" in stand_in.received
    assert MARK.encode() not in stand_in.received
    assert files_with_a_secret(tmp_path / "outputs") == []


def test_slurm_jobs_get_the_secrets_although_their_files_hold_none(secrets, ablate, tmp_path, monkeypatch):
    leaks = []

    def run_here(self, job, files):
        leaks.extend(files_with_a_secret(tmp_path / "outputs"))
        for file in files:
            job(file)
        return [SimpleNamespace(job_id="7")]

    monkeypatch.setattr(shutil, "which", lambda name, which=shutil.which: name if name[:2] in "sb sr" else which(name))
    monkeypatch.setattr(submitit.AutoExecutor, "map_array", run_here)
    monkeypatch.setattr(slurm, "array_limit", lambda cluster: 1001)
    monkeypatch.setattr(slurm, "ended_jobs", lambda ids, cluster: [("7", "COMPLETED")])
    for name, value in {"GH_PAT": MARK, "IN_A_FILE": MARK}.items():  # for the checks, which run in this process
        monkeypatch.setenv(name, value)
    held_back = ablate("-m", *secrets, "hydra/launcher=slurm", "+hydra.launcher.additional_parameters.export=NONE")
    held_back.assert_refused("export=NONE holds back")

    outcome = ablate("-m", *secrets, "hydra/launcher=slurm")
    assert (outcome.cell / "result.json").is_file()
    assert os.environ["GH_PAT"] == f"{MARK}1"
    assert leaks == []
    assert slurm.SECRETS not in os.environ


def test_an_error_of_a_users_function_is_stored_without_the_secrets_that_it_quotes(secrets, ablate, monkeypatch):
    monkeypatch.setenv("EXPORTED", f"sk-{MARK}-exported")
    outcome = ablate(*BRIEF, "reward.functions=[own.py:indiscreet]", f"+hydra.job.env_set.PIN={MARK}")
    assert outcome.code == 1
    assert "401 for https://hidden-" in (outcome.cells[0] / "error.txt").read_text()
    assert MARK not in outcome.err
    assert files_with_a_secret(outcome.output_dir) == []


def planned(option, tmp_path, monkeypatch, key="first"):
    (tmp_path / "own.py").write_text(FUNCTIONS)
    monkeypatch.setenv("KEY", key)
    function = f"objective.advantage_function={tmp_path}/own.py:centred"
    return make_plan(compose("model=tiny", "eval=none", function, f"+objective.options.key={option}"))


def test_cells_that_differ_in_a_secret_stay_apart_and_keep_their_folders(tmp_path, monkeypatch):
    first, second = (planned("${oc.env:KEY}", tmp_path, monkeypatch, key) for key in ("first", "second"))
    typed = planned("first", tmp_path, monkeypatch)
    assert first.folder != second.folder
    assert first.identity != second.identity
    assert first.folder == typed.folder
    assert typed.identity["objective.options.key"] == "first"
    assert first.config.objective.options["key"] == "first"


def test_a_reference_that_does_not_lead_to_the_environment_is_no_secret(tmp_path, monkeypatch):
    assert planned("${model.name}", tmp_path, monkeypatch).identity["objective.options.key"] == "tiny"
    assert planned("${wandb.project}", tmp_path, monkeypatch).identity["objective.options.key"].startswith("hidden-")
    assert planned("'${oc.decode:${oc.env:KEY}}'", tmp_path, monkeypatch, "3").identity["objective.options.key"] == 3


def test_a_tasks_options_cannot_come_from_the_environment(ablate):
    outcome = ablate(*BRIEF, "data=reasoning_gym", "data.task=chain_sum", "+data.options.word=${oc.env:HOME}")
    outcome.assert_refused("data.options.word takes text from the environment")


@pytest.mark.parametrize(
    "address",
    [
        "https://me:MARKED@host/x",
        "postgres://me:p@ss/MARKED@host:5432/db",
        "https://MARKED@github.com/a/b",
        "redis://:MARKED@host",
        "me:MARKED@host:6379",
        "https://host/x?sig=MARKED&a=1",
    ],
)
def test_credentials_in_an_address_are_hidden_and_its_host_is_not(address):
    for text in (hidden(address), redacted([f"key={address}"]), scrubbed(f"failed for '{address}'")):
        assert MARK not in text
        assert "host" in text or "github.com" in text
    assert hidden(hidden(address)) == hidden(address)
    assert hidden(address) != hidden(address.replace(MARK, "other"))


@pytest.mark.parametrize(
    "text", ["hf://datasets/owner/name@main", "f@0123abcd", "/scratch/a:b@c", "http://host:80/v1", "Write to a@b.org?"]
)
def test_other_texts_are_stored_as_they_are(text):
    assert hidden(text) == text


@pytest.mark.parametrize(
    "word",
    [
        "++hydra.job.env_set.ANY_NAME=MARKED",
        "+hydra.job.env_set={A:MARKED}",
        "hydra.job={env_set:{A:MARKED}}",
        "hydra.launcher.setup=['export A=MARKED']",
    ],
)
def test_a_recorded_command_hides_all_that_it_puts_into_the_environment(word):
    assert redacted(["seed=1", word]) == f"seed=1 {word.partition('=')[0]}=HIDDEN"


def test_a_secret_stays_one_in_another_process():
    assert hidden(pickle.loads(pickle.dumps({"key": [Secret(MARK)]}))) == {"key": [hidden(Secret(MARK))]}


def test_a_cell_of_an_earlier_release_is_read_without_its_secrets(tmp_path):
    typed = f"python -m ablate +hydra.job.env_set.GH_PAT={MARK} '+objective.options.key=${{oc.env:KEY}}'"
    options = {"key": MARK, "address": f"https://me:{MARK}@host", "scale": "mean"}
    identity = {f"objective.options.{name}": value for name, value in options.items()}
    (tmp_path / "provenance.json").write_text(json.dumps({"identity": identity, "runs": [{"command": typed}]}))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"objective": {"options": options}}))
    folder = CellFolder(tmp_path)
    assert MARK not in repr([folder.provenance(), folder.config()])
    assert folder.config()["objective"]["options"]["scale"] == "mean"
    assert folder.provenance()["identity"]["objective.options.key"] == hidden(Secret(MARK))


def test_a_secret_is_hidden_in_a_logged_extra_and_where_it_is_quoted_with_an_escape():
    secret, logs = Secret(f"Bearer {MARK}7\r"), Logs()
    logs.log_extra("error", [ValueError(f"bad header {secret!r}"), f"https://judge.invalid/#token={MARK}8", 3])
    assert MARK not in str(logs.extras)
    assert logs.extras["error"][2] == 3


def test_a_long_number_from_the_environment_is_refused(monkeypatch):
    monkeypatch.setenv("KEY", "12345678901")
    with pytest.raises(AblateError, match=r"Drop oc\.decode"):
        compose("+objective.options.key='${oc.decode:${oc.env:KEY}}'")
