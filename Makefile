PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
# A folder with the NLTCS files, for one row of the training benchmark.
DATA ?=

.PHONY: demo test lint notebooks wheel bench bench-training

demo: $(READY)
	@$(BIN)/sbn-pgm demo

test: $(READY)
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs the notebooks and leaves them as they are. SAVE=--inplace stores the new outputs.
notebooks: $(READY)
	TQDM_DISABLE=1 PATH="$(CURDIR)/$(BIN):$$PATH" \
		jupyter execute --timeout=900 $(SAVE) notebooks/*.ipynb

wheel: $(READY)
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

bench: $(READY)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/reach.py
	$(BIN)/python benchmarks/wide_export.py

bench-training: $(READY)
	$(BIN)/python benchmarks/training.py $(DATA)

$(READY): requirements.txt pyproject.toml
	@echo "Installing into .venv; the first time takes a few minutes."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@
