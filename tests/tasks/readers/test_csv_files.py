import pytest

from tests.tasks.readers.files import pairs, read, refusal, write

CLEAN = 'question,answer\n"Añade 1, 2; 3",6\nBond?,007\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("ñ", "n\u0303").replace("007", "\u200b007\xa0"),
        CLEAN.replace("ñ", "n\u0303").replace("007", "\u200b007\xa0").encode("utf-16"),
        "question\tanswer\nAñade 1, 2; 3\t6\nBond?\t007".encode("utf-16"),
        'sep=;\nquestion;answer\n"Añade 1, 2; 3";6\nBond?;007\n',
        'Problems, week 1;\n;\n Question ; answer \n"Añade 1, 2; 3";6\n;\n\nBond?;007\n',
        "Questions\nAuthor:,Ann\n" + CLEAN,
        'question, answer\n"Añade 1, 2; 3", "6",\nBond?,="007",\n',
        ',question,answer,,\n0,"Añade 1, 2; 3",6,,\n1,Bond?,007,,\n',
        CLEAN.replace("Bond", "\ufeffquestion,answer\nBond"),
    ],
)
def test_files_as_people_save_them_read_like_the_clean_one(tmp_path, content):
    assert read(write(tmp_path / "a.csv", content)) == read(write(tmp_path / "clean.csv", CLEAN))
    assert pairs(tmp_path / "a.csv") == [("Añade 1, 2; 3", "6"), ("Bond?", "007")]


def test_the_encoding_and_the_delimiter_can_be_set(tmp_path):
    path = write(tmp_path / "a.csv", "题目~答案\n一加一等于几~2\n".encode("gbk"))
    settings = {"encoding": "gbk", "question_column": "题目", "answer_column": "答案"}
    assert pairs(path, delimiter="~", **settings) == [("一加一等于几", "2")]
    assert "data.delimiter to one character" in refusal(path, delimiter="~~", **settings)


def test_a_file_that_is_not_unicode_gets_one_warning_with_its_own_key(tmp_path, capsys):
    path = write(tmp_path / "a.csv", "question,answer\nJanet’s age?,2\n".encode("cp1252"))
    assert pairs(path, "eval.files.mine") == [("Janet’s age?", "2")]
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.endswith("was read as cp1252. If that is wrong, set eval.files.mine.encoding.")


def test_a_very_long_cell_is_read(tmp_path):
    assert pairs(write(tmp_path / "a.csv", f"question,answer\n{'x' * 200_000},1\n")) == [("x" * 200_000, "1")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("question,answer\na,1\nAdd 1, 2,3\n", "line 3: the header has 2 cells and this row 3"),
        ("question,answer,note\na,1,\nAdd 1, 2,3,\n", "line 3: the header has 3 cells and this row 4"),
        ("question,answer,\na,1,\nAdd 1, 2,3\n", "line 3: the header has 2 cells and this row 3"),
        ("question,answer\nAdd 1, 2,3\n", "line 2: the header has 2 cells and this row 3"),
        ("question,answer,note\na,1,x\nb,1\n", "line 3: the header has 3 cells and this row 2"),
        ('question,answer\n"a,1\nb,2\n', "line 2: a quote opens"),
        ('question,answer\n"a,1\n"b",2\n', "line 2: a quote opens"),
        ("question,answer,answer\na,1,2\n", "line 1: 2 columns are named 'answer'"),
        ('Title\n\nquestion,answer\n"a\nb",1\nc,\n', "line 6 (spreadsheet row 5): the answer is empty"),
        ("question,answer\n,1\n", "line 2: the question is empty"),
        ("question,answer\na,#DIV/0!\n", "line 2, column 'answer': it holds the spreadsheet error"),
        ("question,answer\na,1\nTotal:,1\n", "line 3: the last row is a total"),
        ("question,answer\na,(3.25)\n", "line 2, column 'answer': '(3.25)' looks like a negative"),
        ("question,answer\na,2-Jan\n", "a fraction that Excel made a date"),
        ("question,answer\na,1.23457E+15\n", "a long number that Excel rounded"),
        ("question,answer\n", "has no problems"),
        ("a,1\nb,2\n", "Add a header"),
        ("text,type\na,sum\nb,problem\nc,sum\n", "set data.question_column to one of: text, type."),
        ("question;answer\na;1,5\n", "line 2, column 'answer': the comma in '1,5' is ambiguous. Write 1.5"),
        ("question;answer\na;1,500\n", "Write 1.500 for a decimal, or 1500 for thousands"),
        ('question,answer\na,0.5\nb,"1.234,5 €"\n', "Write 1234.5"),
        ('question,answer\na,"0,500"\n', "Write 0.500"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(tmp_path, content, message):
    assert message in refusal(write(tmp_path / "a.csv", content))


@pytest.mark.parametrize("gold", ["1,500", "1, 5", "(1,5)", "1,2,3", "1,-2"])
def test_commas_that_are_not_decimal_stay(tmp_path, gold):
    assert pairs(write(tmp_path / "a.csv", f'question,answer\na,"{gold}"\n')) == [("a", gold)]
