# Each target sets up what it needs in .venv; only Python 3.14 and make are required.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-site lint docs bench

demo: .venv/.run
	$(BIN)/shoalkit demo

test: .venv/.test
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal $(ARGS)

# The tests on private SLURM and OpenPBS sites, side by side. `.ci/run site` installs them first.
test-site: .venv/.test
	$(BIN)/pytest tests/cluster_configs/test_site.py --site --numprocesses=2 --dist=loadgroup $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site. Any warning, such as a broken link, fails the build.
docs: .venv/.docs
	rm -rf docs/_build docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
