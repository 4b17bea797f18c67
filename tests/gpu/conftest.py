import pytest

from benchmarks import gpu_report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Keep the outcome of each check of `make test-gpu`."""
    report = yield
    if item.path.name == "on_a_real_gpu.py" and (report.when == "call" or not report.passed):
        why = report.longrepr[2] if report.skipped else report.longreprtext[-2000:]
        facts = {"outcome": report.outcome, "seconds": round(report.duration, 1), **dict(item.user_properties)}
        gpu_report.record("checks", item.name, facts | ({"why": why} if why else {}))
    return report
