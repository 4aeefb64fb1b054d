# Every target first builds the environment in .env, if it is not there.
ENV ?= $(CURDIR)/.env
BIN := $(ENV)/bin
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
PYTEST := OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest -n 2 --dist loadfile

.PHONY: demo test quick lint docs setup

demo: setup
	"$(BIN)/xdyad" demo

test: setup
	$(PYTEST)

quick: setup
	$(PYTEST) -m "not slow"

lint: setup
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

docs: setup
	"$(BIN)/mkdocs" build --strict

# ESMF comes from conda-forge only. Without a conda client, all but regridding works.
# torch goes in first and pinned, so that no other package chooses a build of it.
setup:
	@test -x "$(BIN)/python" || if [ -n "$(CONDA)" ]; then \
		"$(CONDA)" create -y -q -p "$(ENV)" --override-channels -c conda-forge \
			python=3.11 esmpy "esmf=*=nompi*" minio-server pip; \
	else python3 -m venv "$(ENV)"; fi
	@cmp -s pyproject.toml "$(ENV)/installed.toml" || { \
		"$(BIN)/python" -m pip install -q torch==2.13.0 && \
		"$(BIN)/python" -m pip install -q -e ".[dev]" && \
		cp pyproject.toml "$(ENV)/installed.toml"; }
