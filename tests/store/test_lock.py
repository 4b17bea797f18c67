import os

from ablate.store.lock import is_locked, locked


def test_a_fork_neither_frees_the_lock_nor_keeps_it_after_its_owner(tmp_path):
    file, (started, starting), (ended, ending) = tmp_path / ".lock", os.pipe(), os.pipe()
    with locked(file, wait=False):
        if not (worker := os.fork()):
            os.write(starting, b".")
            os.read(ended, 1)
            os._exit(0)
        os.read(started, 1)
        during = is_locked(file)
    after = is_locked(file)
    os.write(ending, b".")
    os.waitpid(worker, 0)
    for descriptor in (started, starting, ended, ending):
        os.close(descriptor)
    assert (during, after) == (True, False)
