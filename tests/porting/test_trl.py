"""`ablate import` on each form in which TRL's settings come."""

import copy
import os
from pathlib import Path

import pytest
import torch
import yaml
from peft import LoraConfig
from trl import GRPOConfig, SFTConfig

import ablate
from ablate.config.foreign.trl import TRL
from ablate.porting.original import Original
from ablate.porting.port import port
from ablate.system.files import read_jsonl

SCRIPT = """
from pathlib import Path

Path("ran").touch()
RATE = 1.5e-3
train_dataset = [{"prompt": f"{digit}+1+1+1+1\\n", "target": digit + 4} for digit in range(8)]

def brevity(completions, target, **kwargs):
    return [-len(text) / 100 for text in completions]

if __name__ == "__main__":
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer

    args = GRPOConfig("out", learning_rate=RATE, num_generations=4, gradient_accumulation_steps=2, num_iterations=2,
        max_steps=4, max_completion_length=11, top_p=0.95, beta=0.04, loss_type="dr_grpo", reward_weights=[0.5])
    GRPOTrainer("MODEL", [brevity], args=args, train_dataset=train_dataset, peft_config=LoraConfig(r=4)).train()
"""
MAIN = 'if __name__ == "__main__":'
LOADING_SCRIPT = """
NAME = "owner/model"
model = AutoModelForCausalLM.from_pretrained(NAME, torch_dtype=torch.float32, revision="v1", token="hf_made_up")
tokenizer = AutoTokenizer.from_pretrained(NAME)
tokenizer.pad_token = tokenizer.eos_token
GRPOTrainer(model, processing_class=tokenizer).train()
"""
ON_A_CPU = {"use_cpu": True, "bf16": False}


def recipe_of(drop=(), **values):
    return port(Original(TRL), values, drop).recipe


def printed(outcome):
    assert outcome.code == 0, outcome.err
    return yaml.safe_load(outcome.out)


def test_a_script_is_read_without_running_it_and_its_recipe_trains(command):
    Path("script.py").write_text(SCRIPT)
    command("import", "script.py").assert_refused("top_p=0.95: ", "--drop top_p")
    imported = command("import", "script.py", "model=tiny", "--drop", "top_p", "--out", "mine.yaml")
    assert "python -m ablate why mine_baseline.yaml mine.yaml" in imported.out
    assert "# Dropped: top_p=0.95." in Path("mine.yaml").read_text()
    assert not Path("ran").exists()

    steps = read_jsonl(command("recipe=mine.yaml", "eval=none", "wandb.mode=disabled").cell / "metrics.jsonl")
    assert [step["learning_rate"] for step in steps] == pytest.approx([1.5e-3 * 3 / 4, 1.5e-3 / 4])
    assert [step["reward"] for step in steps] == pytest.approx([step["reward_brevity"] for step in steps])


def test_the_baseline_differs_in_the_settings_that_were_changed_from_trls_defaults():
    ported = port(Original(TRL), {"learning_rate": 1e-3, "max_steps": 4, "num_iterations": 2, "beta": 0.04}, drop=())
    assert ported.baseline == ported.recipe | {"train.updates_per_rollout": 1, "objective.kl_coef": 0}


@pytest.mark.slow
def test_why_takes_the_two_files(command):
    Path("script.py").write_text(SCRIPT)
    command("import", "script.py", "model=tiny", "--drop", "top_p", "--out", "mine.yaml")
    plan = command("why", "mine_baseline.yaml", "mine.yaml", "eval=toy_greedy", "eval.overlap=allow", "--plan").out
    assert "among 3 settings" in plan
    assert "objective.aggregation: token_mean → constant" in plan


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("RATE = 1.5e-3", "RATE = 1.5e-3\nRATE /= 2", "learning_rate is RATE, which only running"),
        ("    GRPOTrainer(", "    args.beta = 0\n    GRPOTrainer(", "or is changed later"),
        ('"out",', "**settings,", "does not name each argument"),
        ('__name__ == "__main__"', "True", "would start TRL"),
        ("args=args", "args=args, callbacks=[Mine()]", "--drop top_p,callbacks"),
        ('"MODEL"', "load()", "model=load(): The script builds its model"),
        ("from trl import", "from trl.experimental.gspo_token import", "not TRL's usual one"),
        (".train()", ".add_callback(Mine())", "--drop top_p,callbacks"),
        ("args=args", "args=args, tools=[make_tool()]", "tools is [make_tool()], which only running"),
        ("    GRPOTrainer(", "    adjust(args)\n    GRPOTrainer(", "or is changed later"),
        ("    GRPOTrainer(", "    trainer.beta = 0\n    trainer = GRPOTrainer(", "--drop top_p,trainer"),
        ("    GRPOTrainer(", "    GRPOTrainer._compute_loss = mine\n    GRPOTrainer(", "--drop top_p,trainer"),
        (".train()", ".train(resume_from_checkpoint=True)", "--drop top_p,resume_from_checkpoint"),
        ("    args =", "    train_dataset.pop()\n    args =", "script_variables=train_dataset: "),
        ("100 for text in completions]\n\n" + MAIN, f"N]\nN = 1\n{MAIN}\n    N = 2", "script_variables=N: "),
        ("    GRPOTrainer(", "    MyTrainer(", "calls GRPOTrainer 0 times"),
    ],
)
def test_what_the_source_does_not_tell_is_refused(command, old, new, words):
    script = SCRIPT.replace(old, new)
    Path("script.py").write_text(script.replace(".train()", "") if "trainer =" in new else script)
    command("import", "script.py").assert_refused(words)


def test_a_model_and_its_tokenizer_may_be_loaded_by_the_script(command):
    Path("script.py").write_text(LOADING_SCRIPT)
    outcome = command("import", "script.py")
    assert printed(outcome).items() >= {"model.path": "owner/model", "model.revision": "v1"}.items()
    assert "hf_made_up" not in outcome.out


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("torch_dtype=torch.float32, ", "", "model_init_kwargs.dtype"),
        ("revision", "quantization_config", "model_init_kwargs.quantization_config"),
        ("GRPOTrainer(", "adapted = get_peft_model(model, lora)\nGRPOTrainer(", "model"),
        ("tokenizer.pad_token", "tokenizer.chat_template", "processing_class"),
        ("from_pretrained(NAME)", "from_pretrained('other')", "processing_class"),
    ],
)
def test_a_model_or_tokenizer_that_is_loaded_in_another_way_is_refused(command, old, new, name):
    Path("script.py").write_text(LOADING_SCRIPT.replace(old, new))
    command("import", "script.py").assert_refused(f"--drop {name}")


def test_test_problems_that_are_trained_on_are_left_out():
    assert recipe_of(eval_dataset="script.py:tests")["eval.overlap"] == "drop"


def test_a_test_file_that_the_user_adds_is_tested_on():
    assert recipe_of(**{"eval.path": "test.csv"})["eval"] == "file"


def test_what_a_script_changes_as_it_runs_is_left_to_be_given(command):
    changed = "    train_dataset = train_dataset[:2]\n    args ="
    Path("script.py").write_text(SCRIPT.replace("    args =", changed))
    assert command("import", "script.py", "model=tiny", "top_p=1", "--out", "mine.yaml").code == 0
    command("recipe=mine.yaml").assert_refused("mine.yaml leaves data open")


@pytest.mark.parametrize(("method", "weight"), [("get_reward", 1), ("look", 0)])
def test_tools_and_an_environment_are_carried_over_with_its_reward(command, method, weight):
    script = SCRIPT.replace("args=args", "args=args, tools=[brevity], environment_factory=Room")
    Path("script.py").write_text(f"class Room:\n    def {method}(self): ...\n{script}")
    expected = {
        "env.tools": ["script.py:brevity"],
        "env.factory": "script.py:Room",
        "env.max_turns": 3,
        "reward.correct": weight,
    }
    recipe = printed(command("import", "script.py", "top_p=1", "max_tool_calling_iterations=2"))
    assert recipe.items() >= expected.items()


def test_a_suffix_in_capitals_and_a_quoted_count_change_nothing(command):
    Path("a.yaml").write_text("num_generations: 4\nbeta: 0.04\n")
    Path("b.YAML").write_text("num_generations: '4'\nbeta: '0.04'\n")
    plain, other = (yaml.safe_load(command("import", name).out) for name in ("a.yaml", "b.YAML"))
    assert plain["train.group_size"] == 4
    assert other == plain


def test_the_yaml_of_trls_command_has_that_commands_defaults(command):
    Path("run.yaml").write_text(
        "model_name_or_path: owner/model\ndataset_name: owner/data\nreward_funcs: [accuracy_reward, mine.brevity]\n"
        "learning_rate: 2e-5\nuse_peft: true\nlora_dropout: 0\neval_strategy: no\nwarmup_ratio: 0.1\nhub_token: hf_a\n"
        "chat_template_kwargs: {enable_thinking: false}\n"
    )
    outcome = command("import", "run.yaml", "world_size=4")
    expected = {
        "model.lora.rank": 16,
        "model.lora.alpha": 32,
        "data.path": "owner/data",
        "reward.functions": ["trl.rewards:accuracy_reward", "mine:brevity"],
        "prompt.chat_template_kwargs.enable_thinking": False,
        "train.learning_rate": 2e-5,
        "train.prompts_per_step": 4,
        "train.epochs": 3,
        "train.warmup_share": 0.1,
    }
    assert printed(outcome).items() >= expected.items()
    assert "hf_a" not in outcome.out


def test_saved_arguments_give_the_recipe_of_the_objects(command):
    arguments = GRPOConfig(
        "out", max_steps=6, lr_scheduler_type="cosine", model_init_kwargs={"dtype": torch.bfloat16}, **ON_A_CPU
    )
    arguments.generation_batch_size *= 4  # as on four processes
    adapter = LoraConfig(target_modules=["q_proj", "k_proj"])
    adapter.save_pretrained("checkpoint")
    torch.save(arguments, "checkpoint/training_args.bin")
    recipe = printed(command("import", "checkpoint"))
    assert recipe == ablate.from_trl(arguments, adapter)
    assert recipe["train.prompts_per_step"] == 4
    assert recipe["model.lora.alpha"] == 8

    Path("arguments.json").write_text(arguments.to_json_string())
    assert printed(command("import", "arguments.json", "use_peft=true", "lora_dropout=0"))["train.steps"] == 6

    earlier = copy.copy(arguments)
    del earlier.use_bias_correction_kl
    torch.save(earlier, "checkpoint/training_args.bin")
    command("import", "checkpoint", "beta=0.1").assert_refused("use_bias_correction_kl=True, the default: The release")


def test_saved_arguments_run_no_code(command):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    arguments = GRPOConfig("out", **ON_A_CPU)
    arguments.extra = MakesFolder()
    torch.save(arguments, "training_args.bin")
    command("import", "training_args.bin").assert_refused("extra: ablate knows no such setting")
    assert not Path("made").exists()


def test_other_files_are_refused(command):
    torch.save(SFTConfig("out", **ON_A_CPU), "training_args.bin")
    command("import", "training_args.bin").assert_refused("holds a SFTConfig")
    torch.save({"weight": torch.ones(2)}, "model.bin")
    command("import", "model.bin").assert_refused("cannot be read as the training_args.bin")
    command("import", "absent.yaml").assert_refused("absent.yaml does not exist")
    Path("run.yaml").write_text("temperature: 0")
    command("import", "run.yaml").assert_refused("train.temperature=0.0 is not allowed")
    command("import", "run.yaml", "temperature=1", "--out", "run.yaml").assert_refused("run.yaml exists")


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({"made_up": 1}, "made_up"),
        ({"generation_kwargs": {"num_beams": 2}}, "generation_kwargs"),
        ({"loss_type": "vespo"}, "loss_type"),
        ({"loss_type": "bnpo", "gradient_accumulation_steps": 2}, "loss_type"),
        ({"entropy_coef": 0.1, "loss_type": "grpo"}, "entropy_coef"),
        ({"top_entropy_quantile": 0.2, "num_iterations": 2}, "top_entropy_quantile"),
        ({"max_steps": 5, "num_iterations": 2}, "max_steps"),
        ({"steps_per_generation": 1, "gradient_accumulation_steps": 2}, "steps_per_generation"),
        ({"use_peft": True}, "lora_dropout"),
        ({"dtype": "bfloat16"}, "dtype"),
        ({"delta": 1.1}, "delta"),
        ({"optim": "adamw_8bit"}, "optim"),
    ],
)
def test_a_setting_without_an_equivalent_is_refused_unless_it_is_dropped(values, name):
    with pytest.raises(ablate.AblateError, match=f"--drop {name}"):
        recipe_of(**values)
    assert recipe_of(drop=[name], **values)["objective.name"] == "trl"


def test_a_setting_that_is_carried_over_cannot_be_dropped():
    with pytest.raises(ablate.AblateError, match="beta is not refused"):
        recipe_of(drop=["beta"], beta=0.1)


def test_vllm_brings_trls_importance_weights():
    expected = {
        "objective.importance_cap": 3,
        "objective.importance_level": "sequence",
        "objective.importance_mode": "mask",
    }
    assert recipe_of(use_vllm=True).items() >= expected.items()
