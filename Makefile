PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
VLLM := .venv-vllm
# Once vLLM is in .venv, every target keeps to the versions that it was built for.
CONSTRAINTS := $(if $(wildcard .venv/lib/*/site-packages/vllm),constraints-vllm.txt,constraints.txt)

.PHONY: install install-gpu quickstart test test-slow lint chaos fuzz test-slurm test-ray test-browser test-latex test-processes test-vllm test-gpu test-install bench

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
	$(BIN)/python -m pytest tests/browser/in_real_browsers.py $(ARGS)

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

test-install: $(INSTALLED)
	$(BIN)/python -m pytest tests/install/in_a_fresh_environment.py

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
