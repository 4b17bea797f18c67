import pytest

from tests.tasks.readers.files import pairs, refusal, write


def marked(*splits, column="split"):
    return [{"question": f"{split}?", "answer": "1", column: split} for split in splits]


def questions(*arguments, **settings):
    return [question for question, _ in pairs(*arguments, **settings)]


@pytest.mark.parametrize("column", ["split", "Data Split", "set", "stage"])
def test_a_split_column_selects_rows(tmp_path, capsys, column):
    file = write(tmp_path / "a.csv", marked("train", "Test", "dev", column=column))
    assert questions(file) == ["train?"]
    assert "only its 1 of 3 rows" in capsys.readouterr().err
    assert questions(file, "eval") == ["Test?"]
    assert questions(file, split="dev") == ["dev?"]
    assert len(questions(file, split="all")) == 3
    assert len(questions(file, ignore_columns=[column])) == 3
    assert "one of: train, test, dev" in refusal(file, split="trian")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_a_file_without_test_rows_is_never_tested_whole(tmp_path, name):
    file = write(tmp_path / name, marked("train", "val"))
    assert "no rows with 'test' in its column 'split'. Set eval.split to one of: train, val." in refusal(file, "eval")


@pytest.mark.parametrize(
    ("splits", "section"),
    [
        (["train"], "eval"),
        (["training"], "eval"),
        (["test"], "data"),
        (["validation"], "data"),
        (["train_test"], "data"),
        (["training", "testing"], "data"),
        (["0", "1"], "eval"),
    ],
)
def test_no_default_takes_rows_that_may_be_meant_for_the_opposite_use(tmp_path, splits, section):
    assert f"Set {section}.split to one of" in refusal(write(tmp_path / "a.jsonl", marked(*splits)), section)


@pytest.mark.parametrize(("split", "section"), [("validation", "eval"), ("train_sft", "data")])
def test_a_sole_split_that_is_meant_for_this_use_is_taken(tmp_path, split, section):
    assert questions(write(tmp_path / "a.jsonl", marked(split)), section) == [f"{split}?"]


def test_a_split_that_was_typed_in_another_way_loses_no_row(tmp_path):
    assert len(questions(write(tmp_path / "a.csv", marked("train", "Train.", "\uff54rain", "test")))) == 3


def test_a_column_of_topics_named_subset_holds_no_splits(tmp_path):
    assert len(questions(write(tmp_path / "a.jsonl", marked("algebra", "geometry", column="subset")))) == 2


def test_a_list_in_a_wrapper_is_still_divided_by_its_column(tmp_path):
    file = write(tmp_path / "a.json", {"data": marked("train", "val")})
    assert questions(file) == ["train?"]
    assert questions(file, "eval", split="val") == ["val?"]
    assert "Set eval.split to one of: train, val." in refusal(file, "eval")


def test_a_folders_split_never_overrules_the_rows_own(tmp_path):
    write(tmp_path / "set" / "train.csv", marked("train", "val"))
    write(tmp_path / "set" / "test.csv", marked("train"))
    assert questions(tmp_path / "set") == ["train?"]
    assert "has rows marked train in its column 'split'" in refusal(tmp_path / "set", "eval")


def test_a_folder_with_only_a_validation_split_is_not_trained_on(tmp_path):
    write(tmp_path / "set" / "validation.csv", [{"question": "A?", "answer": "1"}])
    assert "Set data.split to one of: validation." in refusal(tmp_path / "set")
    assert questions(tmp_path / "set", "eval") == ["A?"]


def test_a_flag_and_verls_nested_split_select_rows(tmp_path):
    rows = [{"question": f"{flag}?", "answer": "1", "is_test": flag} for flag in (False, True)]
    assert questions(write(tmp_path / "a.jsonl", rows)) == ["False?"]
    rows = [{"question": "1?", "answer": "1", "extra_info": {"split": "test"}}]
    assert "no rows with 'train'" in refusal(write(tmp_path / "b.jsonl", rows))
