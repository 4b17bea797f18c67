"""Stop rules in a cell: what is generated and graded, and which hashes they enter."""

import json
import shutil

import pytest

from ablate import load_results
from ablate.cell.planning import make_plan, make_plans
from ablate.models.loading import load_tokenizer
from ablate.models.source import download, resolve
from ablate.models.tiny import byte_tokenizer
from ablate.system.files import read_jsonl
from ablate.tasks.stops import END_OF_ANSWER
from tests.analysis import made_up
from tests.support import QUICK, compose, real

EXAMPLE = "prompt.example=['1+1','\\boxed{2}']"
CHAT_ML = "{% for message in messages %}<|im_start|>{{ message.content }}<|im_end|>{% endfor %}"


def plan_of(*overrides):
    return make_plan(compose(*QUICK, *overrides))


def test_a_stopped_answer_is_finished_and_graded_without_the_stop_string(ablate):
    outcome = ablate(*QUICK, "train.steps=1", "train.stop=['\\n']", "eval.stop=[',','{']", "train.logged_samples=32")
    assert "Rollouts are stopped at '\\n'" in outcome.out
    stopped = [row for row in read_jsonl(outcome.cell / "samples.jsonl") if "=" in row["response"]]
    assert stopped
    for row in stopped:
        assert "\n" not in row["response"]
        assert not row["truncated"]
        assert row["tokens"] == len(row["response"]) + 1  # the sampled line break is trained on
    for row in read_jsonl(next(outcome.cell.glob("eval/*"))):
        assert not {",", "{"} & set(row["response"])
        assert row["finish_reason"] == "stop"
        assert row["tokens"] == len(row["response"]) + 1


def test_a_stop_enters_only_the_hash_of_what_it_can_change():
    usual, evaluation = plan_of(), plan_of("eval.stop=[x]")
    assert "train.stop" not in usual.identity
    assert "stop" not in usual.evaluations[0].settings
    assert evaluation.folder == usual.folder
    assert evaluation.evaluations[0].key != usual.evaluations[0].key
    assert plan_of("train.stop=[x]").evaluations[0].key == usual.evaluations[0].key
    assert plan_of("train.stop=[]", "eval.stop=[]").evaluations[0].key == usual.evaluations[0].key
    assert plan_of("train.stop=[x,y]").folder == plan_of("train.stop=[y,x]").folder != usual.folder


def test_examples_in_plain_text_bring_the_default_stop_into_the_hashes():
    shots, example = plan_of("eval.shots=1"), plan_of(EXAMPLE)
    assert shots.folder == plan_of().folder
    assert shots.evaluations[0].settings["stop"] == END_OF_ANSWER
    assert example.identity["train.stop"] == END_OF_ANSWER
    assert example.evaluations[0].settings["stop"] == END_OF_ANSWER
    assert "train.stop" not in plan_of(EXAMPLE, "objective=sft").identity
    assert "train.stop" not in plan_of(EXAMPLE, "train.stop=[]").identity


def test_each_model_of_a_sweep_gets_the_default_that_its_template_needs(random_models, tmp_path):
    expected = {"plain": END_OF_ANSWER, "instruct": None, "base": ["<|im_end|>"]}
    for name in expected:
        folder, tokenizer = shutil.copytree(random_models["llama"], tmp_path / name), byte_tokenizer()
        tokenizer.add_tokens(["<|im_end|>"], special_tokens=True)
        tokenizer.chat_template = None if name == "plain" else CHAT_ML
        tokenizer.save_pretrained(folder)
        ends = [0, tokenizer.convert_tokens_to_ids("<|im_end|>")] if name == "instruct" else 0
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
        assert load_tokenizer(resolve(str(folder), None)).has_template == (name != "plain")
    plans = make_plans([compose(*QUICK, EXAMPLE, f"model.path={tmp_path / name}") for name in expected])
    assert [plan.stop for plan in plans] == list(expected.values())
    assert [plan.evaluations[0].stop for plan in plans] == list(expected.values())


def test_a_report_never_pools_answers_that_were_stopped_otherwise(tmp_path):
    rerun, left, chat = (made_up.cell(tmp_path, "base", seed, model) for seed, model in enumerate("mmc"))
    for folder in (rerun, left, chat):
        made_up.evaluate(folder, "test", made_up.answers([1, 0, 0, 0]))
    made_up.evaluate(rerun, "test", made_up.answers([1, 1, 1, 0]), stop=END_OF_ANSWER, default_stop=True)
    made_up.evaluate(rerun, "test", made_up.answers([1, 1, 0, 0]), stop=["x"])
    results = load_results(tmp_path)
    assert set(zip(results.model, results.evaluation, results.accuracy, strict=True)) == {
        ("m", "test (stop=[])", 0.25),
        ("m", "test (stop=['x'])", 0.5),
        ("m", "test (stop=null)", 0.75),
        ("c", "test (stop=null)", 0.25),
    }


@pytest.mark.slow
def test_smollm2_is_graded_on_the_question_that_it_was_asked(ablate):
    model = compose("model=smol135").model
    real(lambda: download(resolve(model.path, model.revision), weights=True))
    plain = "model=smol135", "objective=base", "prompt=bare", "prompt.chat_template=false", "eval.shots=3"
    outcome = ablate(*plain, "eval.benchmarks=[stories_greedy]", "eval.limit=16", "eval.max_new_tokens=100")
    (entry,) = json.loads((outcome.cell / "result.json").read_text())["evaluations"]
    assert entry["correct"] == 7
    assert entry["truncated"] == 0
