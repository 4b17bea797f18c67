from tests.support import QUICK


def test_it_shows_the_counts_and_the_first_prompt_and_writes_nothing(command, tmp_path):
    (tmp_path / "own.csv").write_text("Problem,Gold\n[bold]1+1\x1b[2J?,007\n2+2?,4\n")
    outcome = command("check", *QUICK, "data=file", "data.path=own.csv", "prompt.system=Add.", "wandb.mode=disabled")
    assert outcome.code == 0
    assert "Training on own.csv: 2 of 2 problems" in outcome.out
    assert "  | Add.\n  | \n  | [bold]1+1\\x1b[2J?\n  Gold: 007\n" in outcome.out
    assert "Evaluating on toy_validation: 8 of 1000 problems (partial)" in outcome.out
    assert [path.name for path in tmp_path.iterdir()] == ["own.csv"]


def test_it_covers_every_cell_of_a_sweep(command, tmp_path):
    outcome = command("check", "-m", "sweep=quickstart", "seed=0,1", "wandb.mode=disabled")
    assert (outcome.out.count("2 to evaluate"), outcome.out.count("20 steps")) == (14, 12)
    assert outcome.out.count("Evaluating on toy:") == 1
    assert list(tmp_path.iterdir()) == []


def test_it_finds_what_a_run_would_refuse(command):
    command("check", *QUICK, "eval.max_new_tokens=8,9000", "wandb.mode=disabled").assert_refused("too long")
