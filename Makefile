PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --only-binary :all: --no-compile --constraint constraints.txt

.PHONY: demo test test-fast lint

demo: $(VENV)/has-torch
	$(BIN)/windy-grid compare

test: $(VENV)/has-dev
	$(BIN)/python -m pytest -n 2

test-fast: $(VENV)/has-dev
	$(BIN)/python -m pytest -n 2 -m "not slow"

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# has-EXTRA marks that the extra is installed. moviepy pins an old Pillow, so it is installed without dependencies.
$(VENV)/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	$(if $(filter dev,$*),$(INSTALL) --no-deps moviepy)
	touch $@
