import os
import subprocess

from ablate.store import provenance


def test_the_commit_is_read_without_writing_to_the_checkout(tmp_path, monkeypatch):
    (file := tmp_path / "ablate" / "code.py").parent.mkdir()
    file.touch()
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"], ["rev-parse", "HEAD"]):
        commit = subprocess.run([*git, *arguments], capture_output=True, text=True, check=True).stdout.strip()
    monkeypatch.setattr(provenance, "PACKAGE", file.parent)
    index = (tmp_path / ".git" / "index").read_bytes()
    os.utime(file, (1, 1))  # git would like to note that the content is still the same
    assert (provenance._commit(), (tmp_path / ".git" / "index").read_bytes()) == (commit, index)
    file.write_text("edited")
    assert provenance._commit() == f"{commit}-dirty"
