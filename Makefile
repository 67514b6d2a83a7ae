PYTHON ?= python3
OLDEST_PYTHON ?= python3.11

# These start real processes and wait for them, so `test` leaves them to `test-slow`.
SLOW = tests/slow tests/celery_app tests/processes tests/examples \
	tests/cli/test_demo.py tests/cli/test_import_django.py tests/cli/test_up.py

.PHONY: demo test test-slow test-oldest test-sentry3 chaos lint bench

demo: .venv-demo/installed
	.venv-demo/bin/acctsched demo $(ARGS)

test: .venv/installed
	.venv/bin/pytest -n 4 $(addprefix --ignore=,$(SLOW)) $(ARGS)

test-slow: .venv/installed
	.venv/bin/pytest -n 3 $(SLOW) $(ARGS)

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -n 3 tests/processes tests/celery_app tests/slow/test_broker_faults.py tests/slow/test_topologies.py $(ARGS)

test-sentry3: .venv/sentry3/installed
	PYTHONPATH=$(CURDIR)/.venv/sentry3 .venv/bin/pytest -n 3 tests/celery_app/test_tracing.py $(ARGS)

chaos: .venv/installed
	.venv/bin/python -m chaos $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python .ci/lint_lua.py

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-demo/installed: EXTRAS = testing
.venv/installed: EXTRAS = dev
.venv-bench/installed: EXTRAS = dev,bench
# The dev extra would need newer versions, so this takes only what the worker tests use.
.venv-oldest/installed: EXTRAS = flower,testing
.venv-oldest/installed: PIP_ARGS = --constraint .ci/oldest.txt gevent psutil pytest pytest-xdist sentry-sdk==2.54.0
.venv-oldest/installed: override PYTHON = $(OLDEST_PYTHON)
.venv-oldest/installed: .ci/oldest.txt

# The dev extra has Sentry 2, so Sentry 3 goes in a folder that is put ahead of it.
.venv/sentry3/installed: .venv/installed
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --upgrade --no-deps --target $(@D) 'sentry-sdk>=3,<4'
	@touch $@

%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]' $(PIP_ARGS)
	@touch $@
