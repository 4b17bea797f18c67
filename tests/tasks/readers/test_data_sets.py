import datasets
import pytest

from tests.tasks.readers.files import pairs, read, refusal, write

CARD = """---
configs:
- {config_name: easy, data_files: [{split: test, path: easy.csv}]}
- {config_name: hard, data_files: [{split: test, path: hard.csv}]}
---
"""


@pytest.fixture(autouse=True)
def offline_with_its_own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for name in ("HF_DATASETS_CACHE", "DOWNLOADED_DATASETS_PATH"):
        monkeypatch.setattr(datasets.config, name, tmp_path / "cache")
    monkeypatch.chdir(tmp_path)


def rows(question):
    return [{"question": question, "answer": "007"}]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_training_and_evaluation_each_take_their_split_with_answers_as_typed(tmp_path, extension):
    for name in ("train-0", "train-1", "test"):
        write(tmp_path / "json" / f"{name}.{extension}", rows(name))
    assert pairs("json") == pairs("json", "eval", split="train") == [("train-0", "007"), ("train-1", "007")]
    assert pairs("json", "eval.files.mine") == [("test", "007")]
    assert "no split 'dev'. Set data.split to one of: train, test." in refusal("json", split="dev")


@pytest.mark.parametrize(("split", "refused", "taken"), [("train", "eval", "data"), ("test", "data", "eval")])
def test_a_sole_split_is_not_taken_for_the_opposite_use(tmp_path, split, refused, taken):
    write(tmp_path / "set" / f"{split}.csv", rows("a"))
    assert f"Set {refused}.split to one of: {split}." in refusal("set", refused)
    assert pairs("set", taken) == [("a", "007")]


def test_a_sole_split_of_another_name_is_taken(tmp_path):
    write(tmp_path / "set" / "validation.csv", rows("a"))
    assert pairs("set", "eval") == [("a", "007")]


def test_one_of_several_subsets_has_to_be_chosen(tmp_path):
    write(tmp_path / "set" / "README.md", CARD)
    for name in ("easy", "hard"):
        write(tmp_path / "set" / f"{name}.csv", rows(name))
    assert "several subsets. Set eval.subset to one of: easy, hard." in refusal("set", "eval")
    assert "no subset 'other'" in refusal("set", "eval", subset="other")
    assert pairs("set", "eval", subset="hard") == [("hard", "007")]


def test_a_fault_in_a_shard_names_that_file(tmp_path):
    write(tmp_path / "set" / "train-0.csv", rows("a"))
    write(tmp_path / "set" / "train-1.csv", rows(""))
    assert "train-1.csv, line 2: the question is empty" in refusal("set")


@pytest.mark.parametrize("names", [["A", "B", "C"], ["first", "second", "third"], ["1", "2", "3"]])
def test_a_class_label_settles_what_a_position_means(tmp_path, names):
    data_set = datasets.Dataset.from_list([{"question": "?", "choices": ["x", "y", "z"], "answer": 1}])
    data_set = data_set.cast_column("answer", datasets.ClassLabel(names=names))
    data_set.to_parquet("a.parquet")
    data_set.save_to_disk("saved")
    datasets.DatasetDict(train=data_set).save_to_disk("splits")
    write(tmp_path / "arrow" / "train.arrow", next((tmp_path / "saved").glob("*.arrow")).read_bytes())
    for path in ("a.parquet", "saved", "splits", "arrow"):
        assert [(problem.gold, problem.columns["answer"]) for problem in read(path)] == [("B", 1)]


@pytest.mark.parametrize(
    "name", ["trian.jsonl", "dta/train.jsonl", "here/trian", "./other/set", "~nobody-here/a", "set"]
)
def test_a_mistyped_path_is_not_looked_for_on_the_hub(tmp_path, name):
    (tmp_path / "here").mkdir()
    assert f"{name} does not exist (looked for" in refusal(name)


def test_an_unreachable_hub_is_a_message():
    assert "owner/name does not exist here, and the Hub failed (Couldn't reach" in refusal("owner/name")


def test_a_data_sets_script_is_never_run(tmp_path):
    write(tmp_path / "set" / "set.py", "open('ran', 'w')")
    assert "scripts are no longer supported" in refusal("set")
    assert not (tmp_path / "ran").exists()
