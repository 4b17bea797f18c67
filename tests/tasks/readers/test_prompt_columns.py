import pytest

from ablate.config.schema import PromptConfig
from ablate.evaluation.selection import at_the_end
from ablate.plugins.rewards import load_function
from ablate.tasks.prompts import prompt_for
from tests.support import compose
from tests.tasks.readers.files import pairs, read, refusal, write

ASKED = {"question": "Add these.", "answer": "13"}
USER = {"role": "user", "content": "6+7?"}
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


@pytest.fixture
def jsonl(tmp_path):
    return lambda *rows: write(tmp_path / "a.jsonl", list(rows))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_the_model_gets_the_input_and_the_system_message(tmp_path, capsys, name):
    (problem,) = read(write(tmp_path / name, [{"system": "Answer in digits.", **ASKED, "input": "6 and 7"}]))
    prompt = prompt_for(problem, PromptConfig(system="Think.", template="{question}", format="boxed"))
    assert prompt.messages() == [
        {"role": "system", "content": "Answer in digits."},
        {"role": "user", "content": "Add these.\n\n6 and 7"},
    ]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.xlsx"])
@pytest.mark.parametrize("settings", [{}, {"question_column": "instruction", "answer_column": "output"}])
def test_alpacas_columns_are_read(tmp_path, name, settings):
    rows = [
        {"instruction": "Add these.", "input": "6 and 7", "output": "13"},
        {"instruction": "What is 2+2?", "input": "", "output": "4"},
    ]
    assert pairs(write(tmp_path / name, rows), **settings) == [("Add these.\n\n6 and 7", "13"), ("What is 2+2?", "4")]


@pytest.mark.parametrize(
    ("row", "question"),
    [
        ({"instruction": "Add.", "question": "6 and 7", "answer": "13"}, "Add.\n\n6 and 7"),
        ({"input": "6+7?", "target": "13"}, "6+7?"),
        ({"question": "Add 6 and 7.", "input": "6 and 7", "answer": "13"}, "Add 6 and 7."),
        ({"question": "Add 6 to 7.", "input": 6, "answer": "13"}, "Add 6 to 7."),
        ({"question": "Add 12 to this.", "input": 1, "answer": "13"}, "Add 12 to this.\n\n1"),
        ({**ASKED, "passage_id": "p7", "text": "Q: Add these. A: It is 13."}, "Add these."),
        ({**ASKED, "context": None, "tools": [], "agent_name": "single_turn_agent"}, "Add these."),
    ],
)
def test_a_column_is_added_only_if_it_says_more_than_the_question(jsonl, row, question):
    assert pairs(jsonl(row)) == [(question, "13")]


def test_an_instruction_beside_a_list_of_problems_holds_for_each(tmp_path):
    file = write(tmp_path / "a.json", {"instruction": "Add.", "data": [{"question": "6, 7", "answer": "13"}]})
    assert pairs(file) == [("Add.\n\n6, 7", "13")]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"context": "6 and 7"}, "would not see the column 'context'"),
        ({"Passage": "6 and 7"}, "would not see the column 'Passage'"),
        ({"premise": "6 and 7"}, "would not see the column 'premise'"),
        ({"passage_text": "They are 6 and 7."}, "would not see the column 'passage_text'"),
        ({"text": "They are 6 and 7."}, "would not see the column 'text'"),
        ({"image": "a.png"}, "only text is supported"),
        ({"input": [6, 7]}, "is not text"),
        ({"input": "Q: Add these. A:"}, "repeats the question"),
        ({"system": "x + y = 13"}, "may not be a system message"),
        ({"tools": [TOOL]}, "asks for tools"),
        ({"functions": [TOOL["function"]]}, "asks for tools"),
        ({"agent_name": "tool_agent"}, "asks for tools"),
        ({"extra_info": {"need_tools_kwargs": True}}, "asks for tools"),
    ],
)
def test_a_column_that_would_be_dropped_is_refused_until_it_is_ignored(jsonl, cells, cause):
    file = jsonl(ASKED | cells)
    assert cause in refusal(file)
    assert "data.ignore_columns=[" in refusal(file, bad_rows="skip")
    (problem,) = read(file, ignore_columns=list(cells))
    assert problem.question == "Add these."
    assert cells.items() <= problem.columns.items()


def test_a_context_is_added_or_left_out_as_the_keys_say(jsonl):
    file = jsonl(ASKED | {"context": "6 and 7"})
    assert pairs(file, input_column="context") == [("Add these.\n\n6 and 7", "13")]
    assert pairs(file, question_column="question") == [("Add these.", "13")]


def test_naming_the_question_drops_nothing_in_silence(jsonl):
    assert "'input'" in refusal(jsonl(ASKED | {"input": "6 and 7"}), question_column="question")
    assert "'context'" in refusal(jsonl({"text": "Add.", "context": "6, 7", "answer": 13}), question_column="text")


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([USER, {"role": "tool", "content": "13"}, USER], "no tools are run"),
        ([USER, {"role": "assistant", "content": None, "tool_calls": [TOOL]}, USER], "has tool_calls"),
        ([{"role": "system", "content": "Add.", "functions": "[{}, 1]"}, USER], "has functions"),
    ],
)
def test_a_chat_with_tools_is_refused(jsonl, messages, cause):
    assert cause in refusal(jsonl({"prompt": messages, "answer": "13"}))


def test_two_system_messages_must_agree(jsonl):
    row = {"prompt": [{"role": "system", "content": "Be brief."}, USER], "system": "Go on at length.", "answer": "13"}
    assert "differs from the row's other system message" in refusal(jsonl(row))


def test_a_system_column_does_not_turn_a_rewards_strings_into_messages(jsonl, tmp_path):
    code = write(tmp_path / "own.py", "def one(completions):\n    return [1] * len(completions)\n")
    function = load_function(f"{code}:one", "reward.functions", None)
    assert function.for_problems(read(jsonl(ASKED | {"system": "Answer in digits."}))).conversational is False


@pytest.mark.parametrize("ignored", ["[context]", "context"])
def test_each_test_file_may_ignore_columns_of_its_own(jsonl, ignored):
    file = jsonl(ASKED | {"context": "6 and 7"})
    (selected,) = at_the_end(compose("eval=file", f"+eval.files.own={{path:{file},ignore_columns:{ignored}}}"))
    assert [problem.question for problem in selected.benchmark.problems()] == ["Add these."]


def test_questions_that_an_unread_column_must_complete_are_refused(tmp_path):
    rows = [{"question": "What does it print?", "code": f"print({value})", "answer": value} for value in range(3)]
    file = write(tmp_path / "a.jsonl", rows)
    assert "If the rest of the question is among code, set data.input_column" in refusal(file)
    assert pairs(file, input_column="code")[2] == ("What does it print?\n\nprint(2)", "2")


def test_a_completion_that_is_labelled_bad_is_no_solution(tmp_path):
    rows = [{"prompt": "1+1?", "completion": "\\boxed{2}", "label": True}]
    rows.append({"prompt": "2+2?", "completion": "\\boxed{5}", "label": False})
    assert "line 2: its label is false" in refusal(write(tmp_path / "a.jsonl", rows))
