PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test gpu-check

demo: .venv/installed
	$(BIN)/accelerate launch recipes/train_zh_en.py

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist worksteal

# It takes the Python that is there, whose torch is built for the GPU.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

# torch goes first and alone, so that an index with a smaller CPU build can serve that.
.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt torch
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
