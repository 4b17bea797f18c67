from ablate.cell.planning import make_plan
from ablate.cell.training_summary import training_summary
from tests.support import BRIEF, compose


def summary_of(*overrides):
    return training_summary(make_plan(compose(*BRIEF, *overrides)))


def test_every_term_of_the_reward_is_named(tmp_path):
    (own := tmp_path / "own.py").write_text("def short(completions): ...\ndef judge(completions): ...\n")
    lines = summary_of(
        *(f"reward.functions=['{own}:short']", "reward.weights=[0.5]", f"reward.verifier='{own}:judge'"),
        *("objective=rloo", "objective.overlong_share=0.2", "train.max_new_tokens=50", "reward.control=flipped"),
        *("model.lora.rank=8", "model.lora.alpha=32"),
    )
    assert lines == [
        "Reward: correct, weight 1, by the placebo flipped, in place of your verifier judge",
        "Reward: format, weight 0.1, for a closed \\boxed{} in a reply that is not cut off",
        "Reward: short, weight 0.5",
        "Reward: overlong penalty, from 0 at 40 tokens to −1 at 50",
        "Reward: KL to the reference policy, weight −0.05, summed over the completion",
        "LoRA: rank 8, α 32, so α / rank = 4",
        "Adapted: 14 layers of the kinds q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj",
    ]


def test_what_does_not_act_is_not_named():
    assert summary_of("objective=sft", "model.finetune=full") == ["Full fine-tuning"]
    selecting = "\n".join(summary_of("objective=raft_pp", "objective.overlong_share=0.2", "reward.correct=0"))
    assert "overlong" not in selecting
    assert "weight 0, though the objective reads it" in selecting


def test_check_and_the_cell_print_the_same_lines(ablate, command):
    lines = "".join(f"  {line}\n" for line in summary_of())
    assert lines in command("check", *BRIEF).out
    assert lines in ablate(*BRIEF, "eval=none", "train.steps=1").out
