import pytest

from ablate.config.private_hydra import Arguments
from ablate.sweep import composer
from ablate.sweep.compose import compose_sweep
from tests.support import compose


def jobs_of(*overrides):
    return compose_sweep(Arguments(overrides=["sweep_name=one", *overrides]))


@pytest.mark.parametrize(
    "axes",
    [
        ["model=tiny", "objective=grpo,sft", "seed=0,1", "train.learning_rate=1e-3,1"],
        ["model.finetune=lora,full", "model.lora.rank=4,8"],  # other values refer to these
        ["train.max_new_tokens=8,16", "eval.max_new_tokens=${train.max_new_tokens}", "label=a,'1'"],
        ["objective.kl_coef=0,1,0.5", "reward.functions=[],[own.py:one]"],
        ["seed=1,2,3", "label=job${hydra:job.num}"],
        ["seed=1,2,3", "data.seed=${seed}", "train.steps=${data.seed}"],
    ],
)
def test_each_job_is_what_hydra_alone_composes(axes, monkeypatch):
    ours = [job.config for job in jobs_of(*axes)]
    monkeypatch.setattr(composer._Template, "with_values", lambda *_: None)
    assert repr(ours) == repr([job.config for job in jobs_of(*axes)])
    assert len(set(map(repr, ours))) == len(ours) > 2


def test_hydra_composes_one_job_for_all_seeds_and_rates(monkeypatch):
    composed, original = [], composer.typed
    monkeypatch.setattr(composer, "typed", lambda config: composed.append(config) or original(config))
    jobs = jobs_of("model=tiny", "seed=range(10)", "train.learning_rate=1e-3,1e-2")
    assert (len(jobs), len(composed)) == (20, 1)
    assert jobs[-1].config == compose("model=tiny", "sweep_name=one", "seed=9", "train.learning_rate=1e-2")


@pytest.mark.parametrize("axis", ["seed=0,one", "train.group_size=4,-1", "train.temperature=1,null"])
def test_a_bad_value_in_a_later_job_is_refused(command, axis):
    command("check", "model=tiny", axis).assert_refused(axis.partition("=")[0])
