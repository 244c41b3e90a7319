PYTHON ?= python3
BIN := .venv/bin
# The slow tests of S3 need SeaweedFS. Without micromamba to install it, they look on the PATH.
SEAWEEDFS := $(if $(shell command -v micromamba),.venv/seaweedfs/bin/weed)

.PHONY: docs demo install test test-slow lint

demo: install
	$(BIN)/mtml demo

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: .venv/installed-dev $(SEAWEEDFS)
	PATH="$(CURDIR)/.venv/seaweedfs/bin:$$PATH" $(BIN)/pytest -n 2 --dist loadfile -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Any warning, such as a link that leads nowhere, fails the build.
docs: .venv/installed-dev
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs docs/_build
	@echo "The manual is at docs/_build/index.html"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mtml needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/seaweedfs/bin/weed: | $(BIN)/pip
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/seaweedfs" --channel conda-forge 'seaweedfs>=4.18'

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/installed
