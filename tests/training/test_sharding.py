"""`train.sharding=fsdp` over real ranks, each in a process of its own."""

from functools import partial

import pytest
import torch
from safetensors import safe_open

from ablate.cell.ranks import run_on_all_ranks
from ablate.system.files import read_jsonl
from tests.support import BRIEF, record, save_random_model
from tests.training.shards import CASES, compare_and_then_fail, compare_with_one_process
from tests.training.test_distributed import plan_for

KILLING = """
import pathlib, psutil, time

def killing(completions, trainer_state):
    if trainer_state.global_step == 3 and (order := pathlib.Path(__file__).with_name("kill")).exists():
        order.unlink()
        next(each for each in psutil.Process().children() if "ablate.cell.ranks" in each.cmdline()).kill()
        time.sleep(60)
    return [0.0] * len(completions)
"""
CELL = (*BRIEF, "train.steps=4", "device=cpu", "processes=2", "train.sharding=fsdp", "train.learning_rate=0.001")


def test_two_ranks_give_the_gradient_of_one_process_and_a_failure_between_passes_ends_both(random_models):
    folder = random_models["qwen2"]
    with pytest.raises(RuntimeError, match="On rank 1 of the cell: ZeroDivisionError"):
        run_on_all_ranks(partial(compare_and_then_fail, folder), plan_for(folder, 2))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02), (torch.float16, 0.003)])
def test_three_ranks_of_which_one_has_empty_shards_in_each_architecture(random_models, tmp_path, dtype, limit):
    folders = [*random_models.values(), save_random_model("olmoe", tmp_path / "olmoe")]
    folders = folders if dtype == torch.float32 else folders[:1]
    run_on_all_ranks(partial(compare_with_one_process, folders, CASES, dtype, limit), plan_for(folders[0], 3))


@pytest.mark.slow
def test_a_cell_that_is_stopped_and_then_loses_a_rank_ends_as_an_unbroken_one(ablate, tripwire, tmp_path):
    (tmp_path / "own.py").write_text(KILLING)
    rewards = tripwire.reward.replace("]", ",own.py:killing]")
    cell = *CELL, rewards, "model.finetune=full", "train.rollout_lag=1", "train.updates_per_rollout=2"
    unbroken = ablate(*cell).cell
    tripwire.set(step=3, signal="SIGTERM")
    stopped = ablate(*cell, "output_dir=broken")
    assert (stopped.code, "step 2 of 4 is kept" in stopped.out) == (143, True)
    (tmp_path / "kill").touch()
    killed = ablate(*cell, "output_dir=broken")
    assert "Rank 1 of the cell was killed" in killed.err
    assert "step 2 of 4 is kept" in killed.out  # half of step 3's weights died with it
    assert "resuming after step 2" in ablate(*cell, "output_dir=broken").out
    assert record(tmp_path / "broken" / unbroken.name) == record(unbroken)

    files = sorted((unbroken / "checkpoints").iterdir())
    assert [file.name.removesuffix(".safetensors") for file in files] == [
        *("step-4.rank-0-of-2", "step-4.rank-1-of-2", "step-4")
    ]
    with safe_open(files[0], "pt") as shard, safe_open(unbroken / "model" / "model.safetensors", "pt") as model:
        name = "model.embed_tokens.weight"
        assert shard.get_tensor(f"{name}/weight").equal(model.get_tensor(name).chunk(2)[0])
    # One process goes on from the shards.
    longer = ablate(*cell, "train.steps=5", "processes=1")
    assert "resuming after step 4" in longer.out


@pytest.mark.slow
@pytest.mark.parametrize("finetune", ["lora", "full"])
def test_a_cell_goes_on_with_any_number_of_ranks_sharded_or_not(ablate, command, tripwire, tmp_path, finetune):
    cell = *CELL, tripwire.reward, f"model.finetune={finetune}", "train.steps=5", "train.keep_adapter_every=2"
    cell += "model.lora.rank=4", "train.prompts_per_step=8"
    alone = ablate(*cell, "processes=1", "train.sharding=none", "eval.every=2", "output_dir=alone")
    assert alone.code == 0
    stages = [["processes=1"], [], ["processes=3"], ["train.sharding=none"]]
    for step, overrides in enumerate(stages, 2):
        tripwire.set(step=step, signal="SIGTERM")
        assert f"step {step - 1} of 5 is kept" in ablate(*cell, *overrides).out
    assert ablate(*cell).code == 0
    ours = ablate(*cell, "eval.every=2").cell  # from the kept adapters
    theirs = tmp_path / "alone" / ours.name
    for key, tolerance in (("reward", 0), ("grad_norm", 1e-3)):
        found, expected = ([row[key] for row in read_jsonl(each / "metrics.jsonl")] for each in (ours, theirs))
        assert found == pytest.approx(expected, rel=tolerance)
    answers = [{file.name: file.read_text() for file in each.glob("eval_steps/*")} for each in (ours, theirs)]
    assert len(answers[0]) == 2
    assert answers[0] == answers[1]
    assert command("export", str(ours), "--out", "merged").code == 0


@pytest.mark.slow
def test_a_damaged_shard_sends_the_cell_back_to_the_checkpoint_before(ablate, tripwire, tmp_path):
    cell = *CELL, tripwire.reward, "train.checkpoint_every=1"
    unbroken = ablate(*cell).cell
    tripwire.set(step=4, signal="SIGTERM")
    ablate(*cell, "output_dir=broken")
    (tmp_path / "broken" / unbroken.name / "checkpoints" / "step-3.rank-1-of-2.safetensors").unlink()
    resumed = ablate(*cell, "output_dir=broken")
    assert "its shard step-3.rank-1-of-2.safetensors is missing" in resumed.err
    assert "resuming after step 2" in resumed.out
    assert record(tmp_path / "broken" / unbroken.name) == record(unbroken)
