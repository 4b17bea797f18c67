PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
VLLM := .venv-vllm
# Once vLLM is in .venv, every target keeps to the versions that it was built for.
CONSTRAINTS := $(if $(wildcard .venv/lib/*/site-packages/vllm),constraints-vllm.txt,constraints.txt)
# Those that lean most on the libraries.
QUICK_TESTS := tests/test_internals.py tests/models/test_families.py tests/models/fused tests/engines \
    tests/training/test_against_trl.py tests/training/test_sharding.py tests/tracking/test_mirror.py \
    tests/cell/test_cell.py::test_grpo_learns_to_reason_on_held_out_problems

.PHONY: install install-gpu quickstart test test-slow lint chaos fuzz test-slurm test-ray test-browser test-latex test-processes test-vllm test-gpu test-versions test-install bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml $(CONSTRAINTS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS) --editable '.[dev]'
	touch $@

install-gpu:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints-vllm.txt --editable '.[dev,vllm]'
	touch $(INSTALLED)

quickstart: $(INSTALLED)
	$(BIN)/python -m ablate -m sweep=quickstart
	$(BIN)/python -m ablate report

test: $(INSTALLED)
	CUDA_VISIBLE_DEVICES= $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m 'not slow' $(ARGS)

test-slow: $(INSTALLED)
	CUDA_VISIBLE_DEVICES= $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos --kills 200 $(ARGS)

fuzz: $(INSTALLED)
	$(BIN)/python -m tests.fuzz $(ARGS)

test-slurm: $(INSTALLED)
	which slurmctld slurmd sbatch munged >/dev/null || \
	    { apt-get update && apt-get install --yes --no-install-recommends slurmctld slurmd slurm-client munge; }
	$(BIN)/python -m pytest tests/slurm/on_real_slurm.py $(ARGS)

# In a network namespace that has only loopback, since Ray's own start-up reaches for the network.
test-ray: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS) --editable '.[ray]'
	CUDA_VISIBLE_DEVICES= unshare --map-root-user --net sh -c \
	    'ip link set lo up && $(BIN)/python -m pytest tests/ray_cluster/on_real_ray.py $(ARGS)'

test-browser: $(INSTALLED)
	which "$${CHROMIUM:-chromium}" >/dev/null && { which "$${FIREFOX:-firefox}" || which firefox-esr; } >/dev/null || \
	    { apt-get update && apt-get install --yes --no-install-recommends chromium firefox-esr fonts-noto-cjk; }
	$(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS) --editable '.[browser]'
	$(BIN)/python -m pytest $(wildcard tests/browser/*in_real_browsers.py) $(ARGS)

test-latex: $(INSTALLED)
	which pdflatex xelatex >/dev/null || { apt-get update && apt-get install --yes --no-install-recommends \
	    texlive-latex-recommended texlive-xetex texlive-lang-chinese lmodern fonts-noto-cjk; }
	$(BIN)/python -m pytest tests/latex/with_real_tex.py

test-processes: $(INSTALLED)
	$(BIN)/python -m pytest tests/processes/with_each_launcher.py

$(VLLM)/.installed: pyproject.toml constraints-vllm.txt tests/vllm/install.py
	test -x $(VLLM)/bin/python || $(PYTHON) -m venv $(VLLM)
	$(VLLM)/bin/python tests/vllm/install.py
	touch $@

test-vllm: $(VLLM)/.installed
	$(VLLM)/bin/python -m pytest -rP tests/vllm/with_real_vllm.py $(ARGS)

test-gpu: $(INSTALLED)
	$(BIN)/python -m pytest -rsP tests/gpu/on_a_real_gpu.py

# Each environment is made afresh, since the newest versions change. conda-forge supplies a Python that is missing.
test-versions: test-versions-oldest test-versions-newest
test-versions-oldest: VERSION = 3.12
test-versions-oldest: PINS = --constraint constraints-oldest.txt
test-versions-newest: VERSION = 3.13
test-versions-%:
	rm -rf .venv-$*
	python$(VERSION) -m venv .venv-$* || micromamba create --yes --quiet --prefix ./.venv-$* --channel conda-forge python=$(VERSION) pip
	.venv-$*/bin/python -m pip install --quiet $(PINS) --editable . pytest pytest-xdist hypothesis
	.venv-$*/bin/python -m pip list | grep -E '^(torch|transformers|peft|trl|wandb|hydra-core) '
	CUDA_VISIBLE_DEVICES= .venv-$*/bin/python -m pytest --numprocesses 2 -m 'not slow' $(QUICK_TESTS) $(ARGS)

test-install: $(INSTALLED)
	$(BIN)/python -m pytest tests/install/in_a_fresh_environment.py

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
