"""Shared by the tests: configs, small random models, the command line, and real data."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from hydra.types import RunMode
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from ablate.config.loading import load
from ablate.config.private_hydra import Arguments, private_hydra
from ablate.models.loading import load_model
from ablate.models.source import resolve
from ablate.models.tiny import byte_tokenizer
from ablate.system import paths
from ablate.system.errors import AblateError
from ablate.system.files import file_sha256, read_jsonl

# A cell of the tiny model that takes about a second.
QUICK = ("model=tiny", "train.steps=2", "train.prompts_per_step=4", "eval=toy_validation", "eval.limit=8")
# Room for a guess and not for reasoning. That is enough for a gradient, at a quarter of the cost.
GUESSES = ("train.max_new_tokens=11", "eval.max_new_tokens=11")
BRIEF = (*QUICK, *GUESSES)
WHY = ("why", "grpo", "grpo_pos", *BRIEF, "seed=0,1", "wandb.mode=disabled", "--json")  # four such cells

# Two short steps of a model with random weights. Its verifier finds every other reply right, which gives a gradient.
RANDOM_CELL = (
    *("data=toy", "data.size=8", "prompt=bare", "model.lora.rank=4", "wandb.mode=disabled"),
    *("train.steps=2", "train.prompts_per_step=2", "train.group_size=4", "train.max_new_tokens=8"),
    *("train.learning_rate=3e-3", "train.warmup_steps=0", "eval=toy_greedy", "eval.limit=4", "eval.max_new_tokens=8"),
    f"reward.verifier='{paths.CONF.parent}/benchmarks/speed/reward.py:alternating'",
)

# A Hydra callback, to be saved as notes.py, and the override that turns it on.
CALLBACK = """
from hydra.experimental.callback import Callback

class Notes(Callback):
    def on_job_start(self, config, **_):
        print("start", config.label, file=open("notes.txt", "a"))

    def on_job_end(self, config, job_return, **_):
        print("end", config.label, job_return.status.name, file=open("notes.txt", "a"))
"""
NOTING = "+hydra.callbacks.notes._target_=notes.Notes"

_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "attention_dropout": 0.3,  # for ablate to switch off
}
# Their heads are wide enough for vLLM. Those with a `text_config` also take images.
_WIDE = {**_SIZES, "hidden_size": 128, "head_dim": 32}
_SLIDING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA = {"initializer_range": 0.02}  # with more, its scaled embeddings make it repeat the last token
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
FAMILIES = {
    "qwen3_5": {
        "text_config": {
            **_WIDE,
            "layer_types": ["linear_attention", "full_attention"],
            **{"linear_key_head_dim": 128, "linear_value_head_dim": 128},
            **{"linear_num_key_heads": 1, "linear_num_value_heads": 2},
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "mrope_section": [2, 1, 1],
                "mrope_interleaved": True,
            },
        },
        "vision_config": {
            "depth": 1,
            "hidden_size": 64,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": 128,
        },
    },
    "gemma3": {
        "text_config": {**_WIDE, **_SLIDING, **_GEMMA},
        "vision_config": {**_TOWER, "image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
    },
    "gemma4": {
        "text_config": {
            **_WIDE,
            **{"num_hidden_layers": 4, "sliding_window": 6, "layer_types": 2 * _SLIDING["layer_types"]},
            **_GEMMA,
            **{"global_head_dim": 64, "num_kv_shared_layers": 2, "final_logit_softcapping": 30.0},
            **{"vocab_size_per_layer_input": 257, "hidden_size_per_layer_input": 16},
        },
        "vision_config": {**_TOWER, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16},
    },
    "olmo3": {**_WIDE, **_SLIDING},
    "smollm3": {**_WIDE, "no_rope_layers": [1, 0]},
    "qwen3_moe": {**_WIDE, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
}
TIED_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 2}  # as in the large Gemma 4
_ARCHITECTURES = {
    "qwen2": {**_SIZES, "tie_word_embeddings": True},
    "qwen3": {**_SIZES, "head_dim": 16},
    "llama": _SIZES,
    "gemma2": {**_SIZES, "head_dim": 8, "sliding_window": 6, "final_logit_softcapping": 3.0},
    "granite": {**_SIZES, "logits_scaling": 4.0},
    "olmoe": {**_SIZES, "num_experts": 4, "num_experts_per_tok": 2},
    "qwen2_moe": {**_SIZES, "num_experts": 4, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16},
    "mistral": {**_WIDE, "sliding_window": 6},
    **FAMILIES,
    **{f"{name}_text": family["text_config"] for name, family in FAMILIES.items() if "text_config" in family},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 512},
}
_COMPOSED = {}  # by the overrides


def slow(*values):
    """A case of a parametrised test that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def compose(*overrides):
    with composing(*overrides) as composed:
        return load(composed)


@contextmanager
def composing(*overrides):
    """Yield one cell's config as Hydra composes it. Its references can be resolved only within the block."""
    with private_hydra(Arguments()) as hydra:
        if overrides not in _COMPOSED:
            _COMPOSED[overrides] = hydra.compose_config("config", list(overrides), RunMode.RUN)
        yield deepcopy(_COMPOSED[overrides])


def save_random_model(architecture, folder, **changes):
    text = {"vocab_size": 257, "eos_token_id": 0, "bos_token_id": None, "pad_token_id": None, "initializer_range": 0.2}
    settings = deepcopy(_ARCHITECTURES[architecture])
    if is_multimodal := "text_config" in settings:
        settings["text_config"] = text | {"pad_token_id": 0} | settings["text_config"] | changes
    else:
        settings = text | settings | changes
    torch.manual_seed(0)
    model_class = AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM
    model = model_class.from_config(AutoConfig.for_model(architecture, **settings))
    for parameter in model.parameters():
        if parameter.dim() == 1:  # biases of 0 and norms of 1 would hide a path that forgets them
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def save_without_weights(config, folder):
    """Save a model of any size for planning, which reads no weights."""
    config.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    save_file({}, folder / "model.safetensors")
    return folder


def open_model(folder, dtype=torch.float32):
    return load_model(resolve(str(folder), None), dtype)


def relative_difference(ours, expected):
    assert expected.norm() > 0
    return ((ours - expected).norm() / expected.norm()).item()


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    output_dir: Path

    @property
    def cells(self):
        return sorted(self.output_dir.glob("*-s[0-9]*-*"))

    @property
    def cell(self):
        assert self.code == 0, self.err
        (cell,) = self.cells
        return cell

    def assert_refused(self, *words):
        """A short message, a non-zero exit, no traceback, and no cell started."""
        assert self.code == 1
        assert "Traceback" not in self.err
        assert self.err.startswith("Error: ")
        assert len(self.err) < 700
        assert [word for word in words if word not in self.err] == [], self.err
        assert self.cells == []


class Tripwire:
    """A reward of 0 that, once it is set, sends a real signal in the middle of a step."""

    SOURCE = """
import json, os, pathlib, signal, time

def tripwire(completions, trainer_state):
    file = pathlib.Path(__file__).with_name("tripwire.json")
    if file.exists() and (wire := json.loads(file.read_text()))["step"] == trainer_state.global_step + 1:
        file.unlink()
        os.kill(wire["pid"] or os.getpid(), signal.Signals[wire["signal"]])
        time.sleep(60)
    return [0.0] * len(completions)
"""

    def __init__(self, folder):
        self._folder = folder
        (folder / "tripwire.py").write_text(self.SOURCE)
        self.reward = f"reward.functions=['{folder}/tripwire.py:tripwire']"

    def set(self, step, signal, pid=None):
        (self._folder / "tripwire.json").write_text(json.dumps({"step": step, "signal": signal, "pid": pid}))


def record(cell):
    """What an interruption must leave unchanged: weights and answers to the byte, and metrics but for timings."""
    patterns = (
        "adapter/*",
        "adapters/*/*",
        "model/*",
        "models/*/*",
        "checkpoints/*",
        "eval/*",
        "eval_steps/*",
        "eval_steps.jsonl",
        "samples.jsonl",
    )
    files = [file for pattern in (*patterns, "result.json") for file in cell.glob(pattern)]
    found = {str(file.relative_to(cell)): file_sha256(file) for file in files}
    return found | {
        "metrics": [row | {"seconds": 0, "tokens_per_second": 0} for row in read_jsonl(cell / "metrics.jsonl")]
    }


def ablate_process(folder, *arguments, **environment):
    """Run the command line in a process of its own, with nobody there to answer a prompt."""
    done = subprocess.run(
        [sys.executable, "-m", "ablate", *arguments],
        cwd=folder,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    return Outcome(done.returncode, done.stdout, done.stderr, folder / "outputs")


@contextmanager
def serving(handler):
    """An HTTP server on loopback. Yields its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def real(fetch):
    """What `fetch` returns. If it cannot be had here the test skips, except in CI, where it fails."""
    try:
        return fetch()
    except AblateError as error:
        if os.environ.get("ABLATE_TEST_REQUIRE_REAL"):
            raise
        pytest.skip(f"needs real data: {error}")


def steps_taken_by_forks(folder, steps, fork_at, forks, *launcher):
    """Fork a finished cell that has kept no checkpoint on the way, and count the steps that all the forks take."""
    count = "print(file=open('steps.txt', 'a'), end='.' * (len(completions) == 32))"  # a trial has fewer
    (folder / "own.py").write_text(f"def note(completions):\n    {count}\n    return [0.0] * len(completions)\n")
    settings = "eval=none", "wandb.mode=disabled", f"train.steps={steps}", "reward.functions=[own.py:note]"
    parent = ablate_process(folder, *BRIEF, *settings).cell
    (folder / "steps.txt").unlink()
    change = f"objective.kl_coef={','.join(str(number / 100) for number in range(forks))}"
    outcome = ablate_process(folder, "fork", str(parent), "--step", str(fork_at), change, *launcher)
    assert outcome.code == 0, outcome.err
    assert len(list(folder.glob("outputs/*/result.json"))) == forks + 1
    return len((folder / "steps.txt").read_text())
