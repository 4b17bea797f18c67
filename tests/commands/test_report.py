import csv
import gzip
import json
import re
import shutil
from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from urllib.request import urlopen

import pytest
from matplotlib.image import imread
from rich.cells import cell_len

from ablate.analysis.options import Options
from ablate.analysis.publishing import report_files, write_folder
from ablate.analysis.report import make_report
from ablate.analysis.tables.latex import latex
from ablate.analysis.tables.text import for_terminal, markdown
from tests.analysis.made_up import HOSTILE, cell, first, hostile_sweep


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("hostile")
    hostile_sweep(root)
    write_folder(root / "report", report_files(make_report([root], Options())))
    return root / "report"


def test_figures_come_in_three_formats(written):
    for name in ("figure1", "figure2"):
        assert (written / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "<svg" in (written / f"{name}.svg").read_text(encoding="utf-8")
        assert imread(written / f"{name}.png")[..., :3].std() > 0.02


def test_text_stays_text_in_the_page_which_needs_nothing_else(written):
    page = Page(written / "index.html")
    scripts = [own for tag, own in page.tags if tag in ("script", "img") and "data-block" not in own]
    assert scripts == [{}]
    assert {HOSTILE, "my_100%"} <= set(page.texts)
    stored = re.search(r'data-block="answers">([^<]*)<', (written / "index.html").read_text(encoding="utf-8"))[1]
    assert json.loads(gzip.decompress(b64decode(stored)))[0]["problems"][0]["answers"][0]["text"] == HOSTILE
    links = {value for _, each in page.tags for name, value in each.items() if name.endswith(("src", "href"))}
    assert [link for link in links if not link.startswith(("#", "data:"))] == []


def test_the_page_offers_each_table_as_the_file_beside_it(written):
    offered = {each["download"]: each["href"] for _, each in Page(written / "index.html").tags if "download" in each}
    tables = [file.stem for file in written.glob("*.csv")]
    assert set(offered) == {f"{name}.{ending}" for name in tables for ending in ("csv", "tex")}
    assert {name: urlopen(address).read() for name, address in offered.items()} == {
        name: (written / name).read_bytes() for name in offered
    }


def test_text_stays_text_in_the_csv_and_numbers_stay_numbers(written):
    assert (written / "figure2.csv").read_bytes().startswith(b"\xef\xbb\xbf")  # or Excel garbles the Chinese
    tables = {
        file.stem: list(csv.DictReader(file.read_text("utf-8-sig").splitlines(True))) for file in written.glob("*.csv")
    }
    assert (tables["figure2"][0]["answer"], tables["figure2"][0]["model"]) == (f"'{HOSTILE}", "my_100%")
    assert "'=1+1" in [row["prompt.system"] for row in tables["benchmarks"]]
    assert min(float(row["difference"]) for row in tables["differences"]) < 0


def test_text_stays_text_in_the_latex(written):
    text = (written / "figure2.tex").read_text(encoding="utf-8")
    assert r"my\_100\% &" in text
    assert r"\textbackslash{}input\{x\} \$\textbackslash{}bad\{\$ 答案是" in text
    assert "xeCJK" in (written / "report.tex").read_text()
    for file in set(written.glob("*.tex")) - {written / "report.tex"}:
        assert not re.search(r"\\input|\\bad|[^\\]_1", file.read_text(encoding="utf-8"))


def test_a_narrow_terminal_gets_intervals_below_their_figures(tmp_path, monkeypatch):
    cell(tmp_path, model="模型", **{f"benchmark{place}": first(50) for place in range(2)})
    monkeypatch.setenv("COLUMNS", "70")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    lines = for_terminal(make_report([tmp_path], Options()).accuracies[0]).splitlines()
    assert max(map(cell_len, lines)) <= 70
    assert cell_len(lines[4].partition("25.0")[0]) == lines[5].index("(") == lines[2].index("benchmark0")


def test_escapes():
    assert latex("[a] ^^5c ~#&\n--\x1b") == (
        r"{[}a{]} \textasciicircum{}\textasciicircum{}5c \textasciitilde{}\#\&"
        r"\mbox{}\newline{}{-}{-}\textbackslash{}x1b"
    )
    assert markdown("a|b $\\x$ <b> __c__ grpo_pos &lt;\n[d]") == r"a\|b \$\\x\$ \<b\> \_\_c\_\_ grpo_pos \&lt;<br>\[d]"


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (lambda root: None, "There is no folder outputs"),
        (lambda root: (root / "other").mkdir(parents=True), "holds no cells"),
        (lambda root: cell(root, state="queued"), "nothing to report"),
        (lambda root: (cell(root).path / "result.json").write_text("{"), "No cell of outputs can be read"),
        (lambda root: (cell(root).path / "result.json").write_text('{"format_version": 99}'), "newer ablate"),
    ],
)
def test_an_empty_or_wrong_folder_gets_a_message(command, tmp_path, prepare, words):
    prepare(tmp_path / "outputs")
    outcome = command("report")
    assert (outcome.code, outcome.err[:7], words in outcome.err) == (1, "Error: ", True)
    assert not (tmp_path / "outputs" / "report").exists()


def test_a_users_own_files_are_never_replaced(command, tmp_path):
    cell(tmp_path / "outputs", test=first(5))
    (paper := tmp_path / "paper").mkdir()
    (paper / "report.tex").write_text("mine")
    assert "report.tex is not from an earlier report" in command("report", "--out", "paper").err
    assert [file.name for file in paper.iterdir()] == ["report.tex"]
    (paper / "report.tex").rename(paper / "mine.tex")
    assert [command("report", "--out", "paper").code for _ in range(2)] == [0, 0]
    assert (paper / "mine.tex").read_text() == "mine"


def test_an_output_folder_of_the_first_format(command, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "store" / "format_1", tmp_path / "outputs")
    outcome = command("report")
    assert (outcome.code, "Unfinished, 1 of 3 cells" in outcome.out) == (0, True)
    rows = csv.DictReader((tmp_path / "outputs/report/benchmarks.csv").read_text().splitlines())
    assert [(row["objective"], bool(row["toy_greedy (2 of 1000)"])) for row in rows] == [
        ("base", True),
        ("rgra", False),
        ("sft", True),
    ]
