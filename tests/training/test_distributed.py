"""One cell over real ranks, each in a process of its own."""

from functools import partial

import pytest

from ablate.cell.planning import make_plan
from ablate.cell.ranks import run_on_all_ranks
from ablate.system import signals
from ablate.system.errors import AblateError, LostProcessError
from ablate.system.files import read_jsonl
from tests.support import BRIEF, compose, record
from tests.training.ranks import compare_with_one_rank, die_within_the_all_reduce, save_the_tiny_model_on_rank_1


def plan_for(folder, processes):
    return make_plan(compose(*BRIEF, f"model.path={folder}", "device=cpu", "engine=native", f"processes={processes}"))


def test_ranks_give_the_gradient_and_the_samples_of_one_and_keep_equal_weights(random_models):
    folder = random_models["qwen2"]
    with pytest.raises(AblateError, match="On rank 2 of the cell: The loss at step 1 is not finite"):
        run_on_all_ranks(partial(compare_with_one_rank, folder), plan_for(folder, 3))


@pytest.mark.slow
def test_a_rank_that_dies_within_the_all_reduce_ends_rank_0(random_models):
    with pytest.raises(LostProcessError, match="Rank 1 of the cell was killed"), signals.handled():
        run_on_all_ranks(die_within_the_all_reduce, plan_for(random_models["qwen2"], 2))


@pytest.mark.slow
def test_the_tiny_model_is_saved_whole_on_a_rank_above_0(random_models, tmp_path):
    run_on_all_ranks(partial(save_the_tiny_model_on_rank_1, tmp_path), plan_for(random_models["qwen2"], 2))
    assert (tmp_path / "tiny-v1" / "model" / "model.safetensors").is_file()


@pytest.mark.slow
def test_two_ranks_resume_and_evaluate_kept_adapters_as_an_unbroken_cell_does(ablate, tripwire, tmp_path):
    cell = *BRIEF, "train.steps=3", "train.keep_adapter_every=1", "device=cpu", "processes=2", tripwire.reward
    cell += "objective=reinforce_pp", "train.updates_per_rollout=2", "train.learning_rate=0.01"
    unbroken = ablate(*cell, "eval.every=1").cell
    tripwire.set(step=3, signal="SIGTERM")
    assert ablate(*cell, "output_dir=broken").code == 143
    resumed = ablate(*cell, "eval.every=1", "output_dir=broken")
    assert resumed.out.count("resuming after step 2") == 1
    assert record(tmp_path / "broken" / unbroken.name) == record(unbroken)


KILLING = """
import psutil, time

def killing(completions, trainer_state):
    for each in psutil.Process().children() if trainer_state.global_step == 2 else ():
        if "ablate.cell.ranks" in each.cmdline():
            each.kill()
            time.sleep(60)
    return [0.0] * len(completions)
"""


@pytest.mark.slow
def test_a_ranks_death_stops_rank_0_and_one_process_can_go_on(ablate, tmp_path):
    """`make test-processes` has every launcher, and compares the bytes with an unbroken run."""
    (tmp_path / "own.py").write_text(KILLING)
    cell = *BRIEF, "train.steps=4", "train.prompts_per_step=3", "reward.functions=[own.py:killing]", "device=cpu"
    broken = ablate(*cell, "processes=2")
    assert (broken.code, "Rank 1 of the cell was killed" in broken.err) == (1, True)
    resumed = ablate(*cell)
    assert ("resuming after step 2" in resumed.out, "processes was 2 and is 1" in resumed.err) == (True, True)
    assert ablate(*cell, "output_dir=alone").code == 0
    ours, expected = (
        read_jsonl(each / resumed.cell.name / "metrics.jsonl") for each in (resumed.output_dir, tmp_path / "alone")
    )
    assert [row["reward"] for row in ours] == [row["reward"] for row in expected]
    assert [row["grad_norm"] for row in ours] == pytest.approx([row["grad_norm"] for row in expected], rel=1e-3)
