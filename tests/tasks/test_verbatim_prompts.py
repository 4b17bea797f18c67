"""`prompt=verbatim` sends a file's prompts as they stand."""

import json

import pytest

from ablate import AblateError
from ablate.cell.planning import make_plan
from ablate.tasks.prompts import prompt_for
from tests.support import compose


def plan_of(folder, prompt, *overrides):
    file = folder / "rows.jsonl"
    file.write_text(json.dumps({"prompt": prompt, "system_prompt": "This is not sent.", "answer": "2"}))
    return make_plan(compose("model=tiny", "eval=none", "data=file", f"data.path={file}", *overrides))


def test_nothing_is_stripped_or_added(tmp_path):
    plan = plan_of(tmp_path, " 1+1=\n", "prompt=verbatim")
    prompt = prompt_for(plan.problems[0], plan.config.prompt)
    assert prompt.messages() == [{"role": "user", "content": " 1+1=\n"}]
    assert prompt.is_rendered


def test_space_around_a_prompt_makes_another_cell_only_if_it_is_sent(tmp_path):
    assert plan_of(tmp_path, "1+1\n").identity == plan_of(tmp_path, "1+1").identity
    assert (
        plan_of(tmp_path, "1+1\n", "prompt=verbatim").identity != plan_of(tmp_path, "1+1", "prompt=verbatim").identity
    )


def test_an_addition_is_refused(tmp_path):
    with pytest.raises(AblateError, match="no system message, template or example"):
        plan_of(tmp_path, "1+1", "prompt=verbatim", "prompt.system=Hello")
