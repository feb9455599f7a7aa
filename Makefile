PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/hotloop tune examples/attention_backward.ll --check examples/attention_backward.launch.json --out build/demo

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 8

lint: .venv/installed
	$(BIN)/pip install --quiet --editable '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python benchmarks/quality.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/mfma.py
	$(BIN)/python benchmarks/ablation.py
	$(BIN)/python benchmarks/intervals.py
	$(BIN)/python benchmarks/sync.py
	$(BIN)/python benchmarks/linking.py
	$(BIN)/python benchmarks/checking.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[triton,test]'
	$(BIN)/python -m compileall -q src
	touch $@
