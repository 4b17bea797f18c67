"""Bad input gets a short message with the cause and the fix, before any cell starts."""

import shutil
import time
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec

import pytest
import torch

from ablate.config.private_hydra import Arguments
from ablate.sweep.compose import compose_sweep
from ablate.system.errors import AblateError
from tests.support import QUICK, serving


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train.stepz=3"], ["Unknown key train.stepz", "Did you mean train.steps?"]),
        (["+train.stepz=3"], ["Unknown key train.stepz"]),
        (["learning_rate=3"], ["Did you mean train.learning_rate?"]),
        (["objective.kl=0"], ["Did you mean objective.kl_coef?"]),
        (["-m", "--cfg=job"], ["Drop -m"]),
        (["-m", "--run"], ["only one"]),
        (["--resolve"], ["--cfg job"]),
        (["--experimental-rerun=config.pickle"], ["provenance.json"]),
        (["--config-dir=missing"], ["no folder"]),
        (["-m", "seed=range(0,0)"], ["no cells"]),
        (["objectve=rgra"], ["Did you mean objective?"]),
        (["objective=trpo"], ["objective=trpo does not exist", "grpo_pos"]),
        (["-m", "objective=grpo,trpo"], ["objective=trpo does not exist"]),
        (["objective=recipes/mine.yaml"], ["objective=recipes/mine.yaml does not", "write recipe=recipes/mine.yaml."]),
        (["sweep=nope"], ["sweep=nope does not exist", "quickstart"]),
        (["objective=grpo,rgra"], ["Add -m"]),
        (["objective.aggregation=sum"], ["objective.aggregation=sum", "token_mean, prompt_mean, sequence_sum"]),
        (["train.steps=many"], ["train.steps", "many", "Integer"]),
        (["engine.memory_share=50"], ["between 0 and 1"]),
        (["objective.importance_cap=0.5"], ["1 or more"]),
        (["-m", "processes=1,4", "hydra/launcher=slurm"], ["hydra.launcher.gpus_per_node=4"]),
        (["objective=reinforce_rej", "train.group_size=1"], ["reinforce_rej", "2 or more"]),
        (["objective.needs=[logits]"], ["entropy, logprobs, reference"]),
        (["objective.overlong_share=20"], ["from 0 to 1"]),
        (["label=a/b"], ["label=a/b"]),
        (["train.steps=0"], ["train.steps=0", "above 0"]),
        (["train.learning_rate=nan"], ["train.learning_rate=nan"]),
        (["train.group_size=1"], ["train.group_size=1", "2 or more"]),
        (["-m", "objective=reinforce,rgra", "train.group_size=1"], ["rgra", "train.group_size=1"]),
        (["train.minibatches=5"], ["train.minibatches=5", "whole groups"]),
        (["prompt.template=Solve"], ["{question}"]),
        (["objective.name=../up"], ["objective.name=../up"]),
        (["output_dir=données"], ["\"output_dir='données'\""]),
        (["train"], ["key=value"]),
        (["data.size=1000000"], ["data.size=1000000", "20000"]),
        (["eval.benchmarks=[toy,nope]"], ["no benchmark nope", "gsm8k"]),
        (["data.validation=19000"], ["data.size=1800", "1000 problems besides data.validation=19000"]),
        (["eval=validation", "data.size=null"], ["Set data.validation"]),
        (["data=file"], ["Set data.path"]),
        (["data.path=mine.csv"], ["Add data=file"]),
        (["data=file", "data.path=mine.csv"], ["mine.csv", "not exist"]),
        (["eval=file"], ["Set eval.path"]),
        (["eval.files.mine=a.csv"], ["+eval.files.mine="]),
        (["+eval.files.gsm8k=a.csv"], ["name of another benchmark"]),
        (["+eval.files.mine.paht=a.csv"], ["Unknown key eval.files.mine.paht"]),
        (["eval.verifier=a.py:f"], ["Set eval.path"]),
        (["train.optimizer=muon", "train.sharding=fsdp"], ["Muon needs whole matrices"]),
        (["eval.samples=4", "eval.temperature=0"], ["all alike"]),
        (["eval.every_benchmarks=[toy]"], ["Set eval.every too"]),
        (["eval.every=1", "eval=none"], ["nothing to evaluate"]),
        (["reward.weights=[1]"], ["one weight for each of the 0"]),
        (["model.lora.targets=[q_proj,v_prj]"], ["v_prj", "v_proj"]),
        (["model.path=./no/such/folder"], ["no folder here"]),
        (["model.path=."], ["holds no model", "save_pretrained"]),
        (["train.max_new_tokens=9000"], ["too long", "8192", "Set train.max_new_tokens to 8182 or less"]),
        (["-m", "eval.max_new_tokens=8,9000"], ["too long", "Set eval.max_new_tokens to 8182 or less"]),
        ([f"prompt.system={'x' * 9000}", "data.size=8"], ["too long", "Shorten prompt.system"]),
        ([f"prompt.system={'x' * 9000}", "data.size=8", "objective=sft"], ["too long", "Shorten prompt.system"]),
    ],
    ids=lambda value: " ".join(value)[:40],
)
def test_a_bad_setting_is_refused(ablate, arguments, words):
    ablate(*QUICK, *arguments).assert_refused(*words)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu(ablate):
    ablate(*QUICK, "device=cuda").assert_refused("sees no GPU")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"kl_coeff: 0\n", ["file.yaml", "Unknown key objective.kl_coeff", "objective.kl_coef?"]),
        (b"kl_coef:\n", ["file.yaml", "objective.kl_coef", "--help"]),
        (b"name: [broken\n", ["file.yaml", "YAML"]),
        ("name: écart\n".encode("utf-16"), ["UTF-8"]),
        ("name: écart\n".encode("cp1252"), ["UTF-8"]),
    ],
)
def test_a_mistake_in_a_users_file(ablate, tmp_path, content, words):
    (tmp_path / "mine" / "objective").mkdir(parents=True)
    (tmp_path / "mine" / "objective" / "file.yaml").write_bytes(content)
    ablate("--config-dir=mine", *QUICK, "objective=file").assert_refused(*words)


@pytest.mark.skipif(bool(find_spec("vllm")), reason="vLLM is installed")
def test_vllm_that_is_not_installed(ablate):
    ablate(*QUICK, "engine=vllm").assert_refused("not installed", "make install-gpu", "engine=native")


def test_a_sweep_under_torchrun(monkeypatch):
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(AblateError, match="processes=N"):
        compose_sweep(Arguments(overrides=[]))


def test_an_output_dir_that_is_a_file(ablate, tmp_path):
    (tmp_path / "taken").write_text("mine")
    ablate(*QUICK, "output_dir=taken").assert_refused("taken")
    assert (tmp_path / "taken").read_text() == "mine"


def test_a_model_without_a_tokenizer(ablate, random_models, tmp_path):
    shutil.copytree(random_models["qwen2"], tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    ablate(*QUICK, "model.path=bare").assert_refused("no tokenizer")


@pytest.mark.parametrize(
    ("status", "code", "arguments", "words"),
    [
        (401, "GatedRepo", ["model=llama1b"], ["Llama-3.2-1B-Instruct is gated", "hf auth login"]),
        (404, "RepoNotFound", ["model.path=owner/typo"], ["no model owner/typo", "Check model.path"]),
        (403, "", ["model=qwen05"], ["HTTP 403", "model=tiny"]),
    ],
)
def test_a_model_that_the_hub_refuses(ablate, hub_at, status, code, arguments, words):
    """The Hub's real client, against a local server that answers as the Hub documents."""

    class Refusal(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with serving(Refusal) as address:
        hub_at(address)
        ablate("data=toy", "eval=toy", *arguments).assert_refused(*words)


def test_a_model_without_a_network(command, hub_at, monkeypatch):
    with serving(BaseHTTPRequestHandler) as closed:
        hub_at(closed)
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
    outcome = command("check", "model=tiny,smol135", "data=toy", "eval=toy")
    outcome.assert_refused("SmolLM2-135M-Instruct is not in the cache", "cannot be reached", "local copy")
