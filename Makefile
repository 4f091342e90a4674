PYTHON ?= python3
BIN := .venv/bin
# Tests start many processes, which would each compile the libraries again if no bytecode were kept.
PYTEST := PYTHONDONTWRITEBYTECODE= UAVSEG_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile
SERVERS := seaweedfs etcd kubernetes-server kubernetes-client actionlint shellcheck

.PHONY: install demo docs images test test-quick lint lock

install: .venv/.all

demo: .venv/.all
	$(BIN)/uavseg demo

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

images:
	docker/build

test: .venv/.dev .venv/.servers .venv/.backends
	$(PYTEST)

test-quick: .venv/.dev
	$(PYTEST) -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Records the versions in .venv as the ones that every install gets.
lock: .venv/.dev
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.all .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[$*]"
	touch $@

# The protobuf packages of older Kubeflow Pipelines backends, under which compiled YAML must parse.
.venv/.backends: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/backends/2.5 kfp-pipeline-spec==0.6.0 kfp-kubernetes==1.5.0
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/backends/2.14 kfp-pipeline-spec==2.14.0 kfp-kubernetes==2.14.0
	touch $@

.venv/.servers: | $(BIN)/python
	@if command -v micromamba > /dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/tools" --channel conda-forge $(SERVERS) && touch $@; \
	else \
		echo "micromamba is not installed, so tests that need $(SERVERS) are skipped unless it is on PATH."; \
	fi
