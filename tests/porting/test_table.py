"""The table of other libraries' settings: it is whole, its defaults are theirs, and its hints name our keys."""

import re
from dataclasses import MISSING, fields
from pathlib import Path

import pytest
from peft import LoraConfig
from trl import DatasetMixtureConfig, GRPOConfig, ModelConfig
from trl.scripts.grpo import GRPOScriptArguments

from ablate.config.foreign.rows import Chosen, Converted, Copied, Ignored, Unsupported
from ablate.config.foreign.trl import PEFT_DEFAULTS, TRL
from ablate.config.foreign.verl import VERL
from ablate.config.keys import KEYS, SETTINGS, unknown_key_message
from ablate.porting import prompt_limit, trl_rules, verl_rules


@pytest.mark.parametrize("config", [GRPOConfig, ModelConfig, GRPOScriptArguments, DatasetMixtureConfig, LoraConfig])
def test_it_has_every_setting_of_the_installed_trl_with_its_default(config):
    for field in fields(config):
        row = TRL.row(field.name)
        default = field.default_factory() if field.default is MISSING else field.default
        assert row, field.name
        if config is LoraConfig and field.name in PEFT_DEFAULTS:
            assert PEFT_DEFAULTS[field.name] == default
        elif isinstance(row, Unsupported):
            assert default in row.harmless, field.name
        elif not isinstance(row, Ignored):
            assert row.default == default, field.name


@pytest.mark.parametrize(("library", "rules"), [(TRL, [trl_rules]), (VERL, [verl_rules, prompt_limit])])
def test_a_rule_reads_every_converted_setting(library, rules):
    source = "".join(Path(module.__file__).read_text() for module in rules)
    for name, row in library.rows.items():
        if isinstance(row, Converted):
            ending = name.removesuffix("*").removeprefix("actor_rollout_ref.").partition(".")[2] or name.rstrip("*")
            assert ending.removeprefix("optim.") in source, name


@pytest.mark.parametrize("library", [TRL, VERL])
def test_it_names_only_keys_and_values_that_exist(library):
    for row in library.rows.values():
        text = row.reason if isinstance(row, Unsupported) else row.hint
        for key, value in re.findall(
            r"\b((?:train|objective|model|data|eval|reward|prompt|engine)(?:\.\w+)+)(?:=(\w+))?", text
        ):
            assert key in KEYS
            assert not value or not SETTINGS[key].choices or value in SETTINGS[key].choices
        for settings in row.choices.values() if isinstance(row, Chosen) else ():
            assert all(value in (SETTINGS[key].choices or [value]) for key, value in settings.items())
        assert not isinstance(row, Copied) or row.key in KEYS


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("num_generations", "It is TRL's num_generations. Use train.group_size."),
        ("train.max_steps", "Use train.steps, which counts rollouts and not updates"),
        ("objective.beta", "Use objective.kl_coef."),
        ("train.epsilon", "Use objective.clip_low"),
        ("train.max_completion_length", "Use train.max_new_tokens."),
        ("model.lora.r", "Use model.lora.rank."),
        ("train.top_p", "TRL's top_p has no equivalent."),
        ("actor_rollout_ref.rollout.n", "It is verl's actor_rollout_ref.rollout.n. Use train.group_size."),
        ("data.train_batch_size", "Use train.prompts_per_step."),
        ("objective.entropy_coeff", "Use objective.entropy_coef."),
        ("data.max_prompt_length", "It is verl's data.max_prompt_length."),
        ("train.lr", "Use train.learning_rate."),
        ("learning_rate", "Did you mean train.learning_rate?"),
        ("kl_coef", "Did you mean objective.kl_coef?"),
        ("evl.top_p", "Did you mean eval.top_p?"),
    ],
)
def test_their_name_as_our_key_gets_a_hint(typed, hint):
    assert hint in unknown_key_message(typed)
