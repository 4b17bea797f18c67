"""Facts of Carrino, Sassella, Brunello, Toschi and Carman, "Are complicated loss functions necessary for teaching LLMs
to reason?" (arXiv:2603.18756). paper_results.csv holds the accuracies of its Tables 1 to 3.
"""

from pathlib import Path
from typing import Any

from ablate.config.keys import CONTROLS, SETTINGS, neutral_values
from ablate.setting import Affects

CREDIT = "Carrino et al., arXiv:2603.18756"
RESULTS = Path(__file__).with_name("paper_results.csv")

TABLES = {
    "English maths": ("gsm8k", "math", "gaokao2023en", "olympiadbench", "amc23"),
    "Chinese maths": ("cmath", "cn_middle_school"),
    "STEM": ("mmlu_stem", "gaokao2024"),
}
# Each benchmark's heading in the paper, and its number of problems.
BENCHMARKS = {
    "gsm8k": ("GSM8K", 1319),
    "math": ("MATH", 5000),
    "gaokao2023en": ("Gaokao2023-Math-En", 385),
    "olympiadbench": ("OlympiadBench", 675),
    "amc23": ("AMC23", 40),
    "cmath": ("CMATH", 600),
    "cn_middle_school": ("CN-Middle-School", 101),
    "mmlu_stem": ("MMLU-STEM", 3018),
    "gaokao2024": ("Gaokao2024", 119),
}
MODELS = {
    "qwen05": "Qwen/Qwen2.5-0.5B-Instruct",
    "qwen15": "Qwen/Qwen2.5-1.5B-Instruct",
    "llama1b": "meta-llama/Llama-3.2-1B-Instruct",
}

_GRPO = {
    "objective.source": "rollouts",
    "objective.selection": "all",
    "objective.weight": "reward",
    "objective.baseline": "group_mean",
    "objective.scale": "group_std",
    "objective.negatives": "keep",
    "objective.surrogate": "clipped_ratio",
    "objective.kl_coef": 0.005,
    "objective.aggregation": "sequence_mean",
}
_RGRA = _GRPO | {"objective.surrogate": "log_prob"}
_LIKELIHOOD = {"objective.surrogate": "log_prob", "objective.kl_coef": 0.0}
# The parts that the paper states for each method, in the order of its rows.
OBJECTIVES: dict[str, dict[str, Any]] = {
    "base": {"objective.source": "none"},
    "grpo": _GRPO,
    "grpo_pos": _GRPO | {"objective.negatives": "zero"},
    "rgra": _RGRA,
    "raft": _LIKELIHOOD | {"objective.source": "rollouts", "objective.selection": "best", "objective.weight": "one"},
    "reinforce": _RGRA | {"objective.baseline": "none", "objective.scale": "none"},
    "sft": _LIKELIHOOD | {"objective.source": "solutions"},
}

_SHARED = {"data.name": "gsm8k", "data.size": 1800, "model.lora.rank": 128, "train.warmup_steps": 5}
_SHARED |= {"model.finetune": "lora"}
# By `objective.source`: the settings that the paper states, and one epoch. What it leaves open may have any value.
TRAINING: dict[str, dict[str, Any]] = {
    "none": {},
    "rollouts": _SHARED
    | {key: SETTINGS[key].neutral for key in CONTROLS}
    | {
        "train.steps": 75,
        "train.prompts_per_step": 24,
        "train.learning_rate": 1e-5,
        "train.group_size": 8,
        "train.temperature": 1.0,
        "train.max_new_tokens": 512,
        "reward.format": 0.1,
        "reward.correct": 1.0,
        "reward.functions": None,
        "train.max_tokens": None,
    },
    "solutions": _SHARED
    | {"train.steps": 225, "train.prompts_per_step": 8, "train.learning_rate": 1e-4, "train.schedule": "linear"},
}
# Our other defaults where the paper is silent. A cell with other values is still compared with it, with a note.
OUR_CHOICES: dict[str, Any] = {
    "prompt.system": "Work through the problem step by step, and end with the final answer in \\boxed{}.",
    "prompt.template": "{question}",
    "prompt.example": None,
    "model.lora.alpha": 128.0,
    "model.lora.targets": None,
    "train.updates_per_rollout": 1,
    "train.minibatches": 1,
}
# So are the neutral values of the other settings of training, such as Adam's. Objectives and prompts stand above.
OUR_CHOICES |= {
    key: neutral
    for key, neutral in neutral_values().items()
    if SETTINGS[key].affects is Affects.CELL
    and not key.startswith(("objective.", "prompt."))
    and key not in TRAINING["rollouts"]
}
EVALUATION = {"temperature": 0.0, "max_new_tokens": 2048}  # our reading of the paper
