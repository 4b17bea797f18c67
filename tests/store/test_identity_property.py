"""The result changes only if a hash does. Each key is changed in turn, and real cells are compared."""

import random
from operator import attrgetter

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from ablate.cell.planning import make_plan
from ablate.config.keys import SETTINGS
from ablate.config.loading import load
from ablate.setting import Affects
from ablate.system.errors import AblateError
from tests.store.test_identity import DEFINING, PROVENANCE
from tests.support import compose, composing, record
from tests.tasks.readers.files import write

ROUNDING = {key for key, setting in SETTINGS.items() if setting.affects is Affects.ROUNDING}
FILE_KEYS = {
    **{"path": "b.csv", "question_column": "other", "answer_column": "extra", "solution_column": "other"},
    **{"input_column": "other", "encoding": "latin-1", "delimiter": "','", "sheet": "Sheet", "subset": "one"},
    **{"split": "all", "bad_rows": "skip", "ignore_columns": "[extra]"},
}
# A key that is not here gets a value from its field.
VALUES = {
    **{key: value for key, (_, value) in DEFINING.items()},
    **PROVENANCE,
    **{f"{section}.{key}": value for section in ("data", "eval") for key, value in FILE_KEYS.items()},
    **{f"prompt.hints.{key}": "Hello" for key in ("choice", "chinese", "chinese_choice")},
    **{"model.path": "other", "model.revision": "other", "data.name": "toy", "eval.files": "{more:b.csv}"},
    **{"eval.verifier": "own.py:odd", "reward.verifier": "own.py:odd", "prompt.chat_template_kwargs": "{a:1}"},
    **{"reward.functions": "[own.py:odd]", "reward.weights": "[2]", "reward.conversational": "true"},
    **{"objective.options": "{power:3}", "objective.needs": "[entropy]", "train.logged_samples": 1},
    **{f"objective.{key}_function": f"own.py:{key}" for key in ("advantage", "surrogate", "loss", "token_weight")},
    **{"recipe": "null", "then": "null", "restart": "[reference]", "anneal": "{objective:{kl_coef:{to:0.1}}}"},
    **{"eval.return_range": "[0,1]", "env.name": "other"},
    **{"data.sampler": "in_order", "teacher.path": "other", "teacher.template": "'{solution}{question}'"},
    **{"data.task": "chain_sum", "eval.task": "chain_sum", "data.options": "{a:1}", "eval.options": "{a:1}"},
}
SOURCE = """
def odd(completions):
    return [len(str(each)) % 2 for each in completions]

def noise(completion_ids):
    return [sum(ids) % 7 for ids in completion_ids]

def advantage(rollout, power=1):
    return rollout.rewards ** power

def token_weight(rollout, **options):
    return rollout.mask / 2

def surrogate(batch, **options):
    return batch.logprobs

def loss(batch, **options):
    return -batch.logprobs.sum()
"""
CELL = (
    *("model=tiny", "model.path=model", "data=file", "data.path=a.csv", "eval=file", "eval.path=test.csv"),
    *("train.steps=2", "train.rl.prompts_per_step=2", "train.sft.prompts_per_step=2", "train.group_size=3"),
    *("train.max_new_tokens=4", "eval.max_new_tokens=4", "eval.temperature=1", "reward.functions=[own.py:noise]"),
)


def another_value(key, config):
    """Return a value that the key's field allows and that the config does not have, as an override spells it."""
    setting, usual = SETTINGS[key], attrgetter(key)(config)
    by_type = {bool: [True, False], str: ["other"], list: [["other"]], dict: ["{other:1}"]}
    candidates = setting.choices or by_type.get(type(usual), [2, 3, 0.5])
    allowed = [value for value in candidates if not setting.allowed or setting.allowed.holds(value)]
    return next(value for value in allowed if value != usual)


def values_to_try(config):
    return VALUES | {key: another_value(key, config) for key in SETTINGS if key not in VALUES}


def test_every_key_has_a_value_to_try():
    config = compose("model=tiny")
    assert set(values_to_try(config)) == set(SETTINGS)
    keys = ("train.schedule", "train.adam_beta1", "fast_paths", "eval.limit")
    assert [another_value(key, config) for key in keys] == ["linear", 0.5, False, 2]


@pytest.mark.parametrize(
    "objective", [*(pytest.param(name, marks=pytest.mark.slow) for name in ("base", "sft", "raft")), "grpo"]
)
def test_a_key_that_changes_no_hash_changes_no_result(ablate, objective, random_models, tmp_path):
    """Keys that leave the hashes alone are tried in seeded groups, since each run trains a real cell."""
    (tmp_path / "model").symlink_to(random_models["qwen2"])
    (tmp_path / "other").symlink_to(random_models["llama"])
    (tmp_path / "own.py").write_text(SOURCE)
    for name, first in (("a.csv", 0), ("b.csv", 9), ("test.csv", 20)):
        rows = [{"question": f"{n}+1", "answer": n + 1, "other": f"{n}+2", "extra": n} for n in range(first, first + 4)]
        write(tmp_path / name, rows)
    cell = *CELL, f"objective={objective}"

    def hashes(*overrides):
        with composing(*cell) as changed:  # composing each anew would take most of the test's time
            for override in OverridesParser.create().parse_overrides(list(overrides)):
                OmegaConf.update(changed, override.key_or_group, override.value(), force_add=True)
            try:
                plan = make_plan(load(changed))
            except AblateError:
                return None
        return plan.folder.path.name[-8:], [each.key for each in plan.evaluations]

    def result(folder, *overrides):
        outcome = ablate(*cell, *overrides, f"output_dir={folder}")
        assert outcome.code == 0, outcome.err
        (path,) = (tmp_path / folder).glob("*-s0-*")
        found = record(path) if objective != "base" else {str(each): each.read_text() for each in path.glob("eval/*")}
        return [value for name, value in sorted(found.items()) if name.endswith("model.safetensors") or "eval/" in name]

    usual = hashes()
    values = values_to_try(compose(*cell))
    changes = [f"++{key}={value}" for key, value in values.items() if key not in {*ROUNDING, "output_dir"}]
    unhashed = [change for change in changes if hashes(change) == usual]
    random.Random(objective).shuffle(unhashed)
    groups = []
    for change in unhashed:  # two keys may act together, as a coefficient and its estimator do
        group = next((each for each in groups if len(each) < 16 and hashes(*each, change) == usual), None)
        groups.append([change]) if group is None else group.append(change)
    expected = result("usual")
    assert expected
    for index, group in enumerate(groups):
        assert result(f"changed{index}", *group) == expected, group
