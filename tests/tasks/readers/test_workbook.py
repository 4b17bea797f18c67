from datetime import date

import openpyxl
import pytest
import xlsxwriter

from tests.tasks.readers.files import pairs, read, refusal, workbook

HEADER = ["question", "answer"]


@pytest.mark.parametrize(
    ("value", "number_format", "gold"),
    [
        (18.0, "General", "18"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "0.00E+00", "0.0000001"),
        (0, "General", "0"),
        (7, "000", "007"),
        (0.07, "0%", "7%"),
        (0.125, "0.00%", "12.50%"),
        (-1.5, "0.00", "-1.50"),
        (1500, '"$"#,##0_);[Red]("$"#,##0)', "1500"),
        (1 / 3, "# ?/?", "1/3"),
        (1.5, "# ?/?", "1 1/2"),
        (1.5, "@", "1.5"),
    ],
)
def test_a_number_reads_as_it_is_shown(tmp_path, value, number_format, gold):
    assert pairs(workbook(tmp_path / "a.xlsx", number_format, Sheet=[HEADER, ["a", value]])) == [("a", gold)]


@pytest.mark.parametrize(
    ("value", "number_format", "cause"),
    [
        (date(2024, 1, 2), "d-mmm", "Excel made it the date or time 2024-01-02"),
        ("#DIV/0!", None, "it holds the error #DIV/0!"),
        ("=1+1", None, "its formula has no stored value"),
        (0.125, "0%", "it holds 12.5%, but its format shows it rounded"),
        (2**60, None, "Excel keeps only 15 digits"),
    ],
)
def test_a_cell_that_may_not_be_as_typed_is_refused_only_where_it_is_used(tmp_path, value, number_format, cause):
    path = workbook(tmp_path / "a.xlsx", number_format, Sums=[[*HEADER, "other"], ["a", value, 5]])
    assert f"a.xlsx, sheet 'Sums', row 2, column 'answer': {cause}" in refusal(path)
    assert pairs(path, answer_column="other") == [("a", "5")]


def test_a_formula_gives_its_stored_value_but_not_a_librarys_placeholder(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, [*HEADER, "stored", "typed"])
        sheet.write_row(1, 0, ["a\r\nb", "=1+1", None, 0])
        sheet.write_formula(1, 2, "=1+1", None, 2)
    assert "no stored value" in refusal(tmp_path / "a.xlsx")
    assert pairs(tmp_path / "a.xlsx", answer_column="stored") == [("a\nb", "2")]
    assert pairs(tmp_path / "a.xlsx", answer_column="typed") == [("a\nb", "0")]


def test_a_title_a_margin_and_a_sheet_of_notes_are_passed_over(tmp_path):
    rows = [["Week 1"], [], [None, *HEADER, "added"], [None, "a", 1, date(2024, 1, 2)], [], [None, "b", 2]]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Questions"], ["Ask Ann."]], Empty=[], Sums=rows)
    assert pairs(path) == [("a", "1"), ("b", "2")]
    assert [p.columns for p in read(path)] == [{"answer": "1", "added": "2024-01-02"}, {"answer": "2", "added": None}]


def test_one_of_several_sheets_has_to_be_chosen_unless_the_others_are_hidden(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Easy=[HEADER, ["a", 1]], Hard=[HEADER, ["b", 2]])
    assert "several sheets that may hold the problems. Set eval.sheet to one of: Easy, Hard." in refusal(path, "eval")
    assert "no sheet 'Other'" in refusal(path, sheet="Other")
    assert pairs(path, sheet="hard") == [("b", "2")]
    book = openpyxl.load_workbook(path)
    book["Hard"].sheet_state = "hidden"
    book.save(path)
    assert pairs(path) == [("a", "1")]


def test_a_shifted_row_is_refused(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Sheet=[HEADER, [], ["Add 1", 2, 3]])
    assert "row 3: the header has 2 cells and this row 3. The row may be shifted" in refusal(path)
