# Each target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
# An editable install holds a copy of the shipped model, so a new model means a new install.
INPUTS := pyproject.toml constraints.txt models/icu-mortality/manifest.json models/icu-mortality/recipe.toml
DATA ?= data

.PHONY: serve test lint figures

serve: .venv/.serve
	$(BIN)/demur serve

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Measures the figures again and rewrites the pages that show them. DATA holds sets A and B.
figures: export OMP_NUM_THREADS = 1
figures: .venv/.dev
	$(BIN)/python -m benchmarks.accuracy $(DATA)
	$(BIN)/python -m benchmarks.faults $(DATA)
	$(BIN)/python -m benchmarks.pages $(DATA)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.serve: $(INPUTS) | $(BIN)/pip
	@echo "Installing demur into .venv. The first time takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: $(INPUTS) | $(BIN)/pip
	@echo "Installing demur and its test tools into .venv. The first time takes a few minutes."
	$(INSTALL) --editable '.[train,dev]'
	@touch $@ .venv/.serve
