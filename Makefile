PYTHON ?= python3
BIN := .venv/bin
# The demo needs the package alone. The other targets add the tools for development.
PACKAGE := .venv/package-installed
READY := .venv/installed
# A folder with the public data sets that docs/benchmarks.md lists.
DATA ?=

.PHONY: demo test lint notebooks docs wheel bench bench-training bench-wide

demo: $(PACKAGE)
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

# The manual as a site. A warning, such as a broken link, fails the build.
docs: $(READY)
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/docs/index.html"

wheel: $(READY)
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

# Runs every benchmark in a list, even after one has missed its goal, and names those at the end.
run_benchmarks = missed=; \
	for script in $(1); do $(BIN)/python benchmarks/$$script || missed="$$missed $$script"; done; \
	test -z "$$missed" || { echo "Failed, or missed a goal:$$missed"; exit 1; }

bench: $(READY)
	@$(call run_benchmarks,$(addsuffix .py,speed reach constructions posteriors bayesian_networks \
		inputs prediction gibbs estimates pyro_steps wide_export breadth))

bench-training: $(READY)
	@$(call run_benchmarks,effects.py large_tables.py \
		$(patsubst %,"%.py $(DATA)",training logistic_cpds latent_classes imputation))

bench-wide: $(READY)
	$(BIN)/python benchmarks/wide_training.py $(DATA)

$(READY): $(PACKAGE)
	$(BIN)/pip install --quiet --requirement requirements.txt
	touch $@

$(PACKAGE): requirements.txt pyproject.toml
	@echo "Installing into .venv; the first time takes a few minutes."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable .
	touch $@
