import re

import pytest
import torch

from ablate.cell.planning import make_plan
from ablate.models import dry_run
from ablate.models.dry_run import check_head_ahead, copied_parameters
from ablate.models.sizes import Sizes
from ablate.models.source import resolve
from ablate.sweep.costs import estimates
from ablate.training.micro_batches import usual_budget
from benchmarks.architectures import config_of
from tests.support import BRIEF, QUICK, compose, save_random_model, save_without_weights


def test_it_shows_the_counts_and_the_first_prompt_and_writes_nothing(command, tmp_path):
    (tmp_path / "own.csv").write_text("Problem,Gold\n[bold]1+1\x1b[2J?,007\n2+2?,4\n")
    outcome = command("check", *QUICK, "data=file", "data.path=own.csv", "prompt.system=Add.", "wandb.mode=disabled")
    assert outcome.code == 0
    assert "Training on own.csv: 2 of 2 problems" in outcome.out
    assert "  | Add.\n  | \n  | [bold]1+1\\x1b[2J?\n  Gold: 007\n" in outcome.out
    assert "Evaluating on toy_validation: 8 of 1000 problems (partial)" in outcome.out
    assert [path.name for path in tmp_path.iterdir()] == ["own.csv"]


def test_it_covers_every_cell_of_a_sweep(command, tmp_path):
    outcome = command("check", "-m", "sweep=quickstart", "seed=0,1", "wandb.mode=disabled")
    assert (outcome.out.count("2 to evaluate"), outcome.out.count("20 steps")) == (14, 12)
    assert outcome.out.count("Evaluating on toy:") == 1
    assert list(tmp_path.iterdir()) == []


def weightless(name, folder):
    save_without_weights(config_of(name), folder)
    return f"model.path={folder}", "data=toy", "eval=none", "wandb.mode=disabled"


@pytest.mark.parametrize(("name", "count"), [("qwen05", "70.4M"), ("qwen15", "147.7M"), ("llama1b", "90.2M")])
def test_it_counts_the_papers_adapters_without_their_weights(command, tmp_path, name, count):
    assert f"75 steps; {count} trainable, about " in command("check", *weightless(name, tmp_path)).out


def test_it_warns_of_too_little_memory_and_disk(command, tmp_path):
    huge = "model.lora.rank=1000000", "train.keep_adapter_every=1", "device=cpu"
    outcome = command("check", *weightless("qwen15", tmp_path), *huge)
    assert (outcome.code, "which is too little" in outcome.err, "GB of memory, and there are" in outcome.err) == (
        0,
        True,
        True,
    )


def test_the_disk_estimate_is_near_what_a_cell_takes(ablate):
    cell = (*BRIEF, "model.lora.rank=64", "train.keep_adapter_every=1")
    cost = estimates.estimate(make_plan(compose(*cell)))
    assert cost.disk == pytest.approx(sum(file.stat().st_size for file in ablate(*cell).cell.rglob("*")), rel=0.05)


def test_cells_share_an_estimate_only_if_they_differ_in_the_seed_or_the_rate():
    changes = "seed=0", "seed=1", "train.learning_rate=0.1", "model.lora.rank=64", "train.max_new_tokens=200"
    plans = [make_plan(compose(*BRIEF, change)) for change in changes]
    found = estimates.estimates(plans)
    assert found == [estimates.estimate(plan) for plan in plans]
    assert [each is found[0] for each in found] == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("layers", "device", "tokens"), [(1, "cpu", 2048), (30, "cpu", 1111), (300, "cpu", 400), (30, "cuda", 8192)]
)
def test_the_usual_micro_batch_follows_the_models_size_within_its_limits(layers, device, tokens):
    sizes = Sizes(layers, hidden=576, inner=1536, key_width=192, vocabulary=49152)  # 30 layers are SmolLM2-135M
    assert usual_budget(sizes, torch.device(device), torch.float32) == pytest.approx(tokens, rel=0.05)


def test_the_weights_that_generation_copies_are_counted_without_loading_them(tmp_path, monkeypatch):
    source = make_plan(compose(*weightless("qwen05", tmp_path))).model
    attention, mlp = 24 * 896 * (2 * 896 + 2 * 128), 24 * 3 * 896 * 4864
    assert copied_parameters(source, 128, torch.device("cpu"), torch.float32) == attention
    assert copied_parameters(source, 256, torch.device("cpu"), torch.float32) == attention + mlp
    assert copied_parameters(source, 256, torch.device("cuda"), torch.bfloat16) == 0
    monkeypatch.setattr(dry_run, "packs_weights", lambda *_: True)
    assert copied_parameters(source, 1, torch.device("cpu"), torch.bfloat16) == attention + mlp + 896 * 151936


def test_measuring_times_each_kind_of_cell_once_and_projects_the_sweep(command, tmp_path):
    sweep = "objective=grpo,rgra,sft", "seed=0,1", "wandb.wait=1,2", "train.steps=100000", "wandb.mode=disabled"
    out = command("check", "--measure", *BRIEF, *sweep).out
    rl, sft = map(float, re.findall(r"(\S+) s for a step", out))
    assert out.count("for an answer of toy_validation") == 1
    assert float(re.search(r"about (\S+) hours for 6 cells", out)[1]) == pytest.approx(
        (4 * rl + 2 * sft) / 0.036, rel=0.05
    )
    assert list(tmp_path.iterdir()) == []


def test_it_finds_what_a_run_would_refuse(command):
    command("check", *QUICK, "eval.max_new_tokens=8,9000", "wandb.mode=disabled").assert_refused("too long")


@pytest.mark.parametrize("name", ["check", "explain", "download"])
def test_no_launcher_can_make_it_train(command, tmp_path, name):
    outcome = command(name, *BRIEF, "hydra/launcher=basic", "wandb.mode=disabled")
    assert (outcome.code, outcome.err) == (0, "")
    assert "train 2/2" not in outcome.out
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["hydra.launcher.workers=0"], "workers=0 is not allowed"),
        (["hydra/launcher=slurm", "processes=1,2", "hydra.launcher.gpus_per_node=1"], "gpus_per_node=2"),
        (["hydra/launcher=slurm", "--measure"], "not the cluster's nodes"),
        (["--config-dir", "nowhere"], "nowhere, which is no folder"),
        (["objective=grop"], "objective=grop does not exist"),
    ],
)
def test_it_refuses_bad_settings_of_hydra_too(command, overrides, words):
    command("check", *BRIEF, *overrides).assert_refused(words)


def test_it_refuses_a_model_that_the_cell_would_refuse(command, tmp_path):
    save_random_model("granite", tmp_path / "granite")
    command("check", *BRIEF, "model.path=granite", "wandb.mode=disabled").assert_refused("logits")


@pytest.mark.parametrize("architecture", ["qwen2", "llama", "gemma2", "gpt2", "olmoe"])
def test_the_trial_of_the_head_refuses_no_sound_model(tmp_path, architecture):
    assert check_head_ahead(resolve(str(save_random_model(architecture, tmp_path)), None)) is None


def test_it_says_when_a_cell_needs_sharding_and_gives_the_memory_of_one_rank(command, tmp_path, gpu):
    cell = *weightless("qwen15", tmp_path), "model.finetune=full", "engine=native"
    assert "of the host's" in command("check", *cell).out
    config = config_of("qwen15")  # as Qwen2.5-7B
    config.update({"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28})
    config.update({"num_key_value_heads": 4, "tie_word_embeddings": False})
    config.save_pretrained(tmp_path)
    advice = re.search(
        r"It needs sharding: with (\S+) processes=4, each GPU holds (\d+\.\d) GB", command("check", *cell).err
    )
    assert 7.6 * (16 + 2) / 4 + 7.6 * 2 < float(advice[2]) < 72  # a quarter of all state, and the gathered weights
    with_ray = command("check", *cell, advice[1], "processes=4", "hydra/launcher=ray", "hydra.launcher.address=auto")
    assert "GB of GPU memory for each of 4 ranks" in with_ray.out
    assert "needs about" not in with_ray.err
