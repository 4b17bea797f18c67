import pytest

from tests.fuzz import TARGETS, run_case


@pytest.mark.parametrize("target", TARGETS)
def test_fuzzed_input_gives_a_result_or_a_refusal(target, tmp_path):
    """Any other exception, or a hang, fails the test. `make fuzz` tries many more cases."""
    for seed in range(100):
        run_case(target, seed, tmp_path)
