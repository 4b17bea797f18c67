import pytest

from ablate.system.files import atomic_write, read_jsonl, write_jsonl


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    file = tmp_path / "result.json"
    file.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(file) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result.json", "old")]


def test_a_models_text_survives_a_round_trip(tmp_path):
    rows = [{"response": 'a\u2028b\x85c\r\n\x00 答案 \\boxed{"1"}'}, {"response": ""}]
    write_jsonl(tmp_path / "rows.jsonl", rows)
    assert read_jsonl(tmp_path / "rows.jsonl") == rows
