import pytest

from ablate.analysis.options import Options
from ablate.analysis.report import make_report


@pytest.fixture
def root(tmp_path):
    return tmp_path / "outputs"


@pytest.fixture
def report(root):
    return lambda **options: make_report([root], Options(**options))


@pytest.fixture
def table(report):
    """A sheet's rows as its CSV file has them."""

    def rows(name, **options):
        made = report(**options)
        (sheet,) = (
            sheet
            for sheet in (*made.accuracies, *made.evidence, *made.setup, made.glossary, made.changes)
            if sheet.name == name
        )
        names, records = sheet.records()
        return [dict(zip(names, record, strict=True)) for record in records]

    return rows
