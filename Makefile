PYTHON ?= python3
BIN := .venv/bin

.PHONY: browser demo release test wheel

demo: .venv/plain
	$(BIN)/kineme demo --force

test: .venv/dev browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/kineme networks download
	$(BIN)/pytest -q -n 2 --dist loadfile
	$(MAKE) wheel

# The browser tests use the system's Chromium. Without one, Debian's or Playwright's is installed.
browser: .venv/dev
	command -v "$${CHROMIUM:-chromium}" || command -v chromium-browser || command -v google-chrome \
	|| (apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium) \
	|| $(BIN)/playwright install chromium

# Builds dist/, and checks that the wheel holds all of src/kineme and runs far from the checkout.
wheel: .venv/dev
	rm -rf dist
	$(BIN)/python -m build --quiet
	set -e; clean=$$(mktemp -d); trap 'rm -rf "$$clean"' EXIT; unset PYTHONPATH; \
	$(PYTHON) -m venv "$$clean"; \
	"$$clean/bin/pip" install --quiet --no-compile dist/*.whl; \
	diff -r -x __pycache__ src/kineme "$$clean"/lib/*/site-packages/kineme; \
	cd "$$clean"; bin/kineme demo

# Takes minutes, so it is not part of `make test`.
release:
	PYTHON=$(PYTHON) .ci/release

.venv/plain: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: .venv/plain
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
