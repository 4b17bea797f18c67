import os

# Before torch and the Hub's client are imported. Tests run in two processes, so each gets one thread.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"

import gc
import sys

import pytest
from huggingface_hub import constants
from hypothesis import settings

from ablate.__main__ import main
from ablate.models import loading, source
from tests.gpu.stand_in import stand_in_gpu
from tests.support import Outcome, Tripwire, save_random_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """One worker then builds the tiny model at once, while the other starts on tests that do without it."""
    items.sort(key=lambda item: "ablate" not in item.fixturenames)


def pytest_collection_finish():
    gc.freeze()  # else every full collection walks through all that torch and transformers imported
    gc.set_threshold(50_000)  # configs and models are many small objects, and little of that is cyclic garbage


@pytest.fixture(scope="session", autouse=True)
def own_cache_and_wandb_settings(tmp_path_factory):
    """The tiny model is built afresh, once for all workers, unless ABLATE_TEST_CACHE names a cache that holds it.

    The developer's W&B account is never touched.
    """
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")] + ["ABLATE_TRACEBACK"]:
            patch.delenv(name, raising=False)
        patch.setenv("ABLATE_CACHE", os.environ.get("ABLATE_TEST_CACHE", str(shared / "cache")))
        patch.setenv("NETRC", str(base / "no-netrc"))
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(base / "wandb"))
        yield


@pytest.fixture(autouse=True)
def no_secrets_of_other_tests(monkeypatch):
    """A process hides every secret that it has seen, and one test's may be a word in another's message."""
    monkeypatch.setattr("ablate.system.secrets._known", set())


@pytest.fixture(scope="session")
def random_models(tmp_path_factory):
    """Folders with small random weights, by architecture."""
    root = tmp_path_factory.mktemp("models")
    return {name: save_random_model(name, root / name) for name in ("qwen2", "qwen3", "llama", "gpt2", "gemma2")}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ablate", *arguments])
        capsys.readouterr()
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr(), tmp_path / "outputs")

    return run


@pytest.fixture
def ablate(command):
    """Run cells, without W&B."""

    def run(*arguments):
        flags = [argument for argument in arguments if argument.startswith("-")]
        return command(*flags, "wandb.mode=disabled", *(argument for argument in arguments if argument not in flags))

    return run


@pytest.fixture
def gpu():
    """A stand-in for an H100, with its counts of operations and syncs."""
    with stand_in_gpu() as counts:
        yield counts


@pytest.fixture
def tripwire(tmp_path):
    return Tripwire(tmp_path)


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    """Point the Hub's client at a local server and an empty cache. Each call is as good as a new process."""

    def forget():
        for cached in (source.download, source.check_access, source._commit, loading.load_tokenizer):
            cached.cache_clear()

    def point(address, token="", offline=False):
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_TOKEN_PATH": str(tmp_path / "no-token"),
            "HF_HUB_OFFLINE": offline,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", token)
        forget()

    yield point
    forget()
