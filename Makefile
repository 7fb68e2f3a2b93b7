# `make demo` and `make test` set up all that they need. TEXT=file trains on your own text, RANKS=2 on
# two processes, and ARGS goes to the demo or to pytest.
PYTHON ?= python3
VENV ?= .venv
PORT ?= 29731
RUN := PYTHONPATH="$(CURDIR)" $(VENV)/bin/python
LAUNCH = $(if $(RANKS),-m paddle.distributed.launch --nproc_per_node $(RANKS) \
	--master 127.0.0.1:$(PORT) --host 127.0.0.1 --log_dir build/demo-logs)
# A file stays on one worker, so that its fixtures are made once.
WORKERS = -n auto --maxprocesses 8 --dist loadfile
CPP_SOURCES = $(shell find csrc -type f)

.PHONY: demo test test-quick sanitize build generate lint format clean
.PHONY: integration integration-paddleformers integration-transformers

demo: build
	$(RUN) $(LAUNCH) examples/train_lm.py $(if $(TEXT),--text "$(TEXT)") $(ARGS)

test: build $(VENV)/.test
	$(RUN) -m pytest $(WORKERS) $(ARGS)

test-quick: build $(VENV)/.test
	$(RUN) -m pytest $(WORKERS) -q --runner paddle-cpu tests/kernels/test_worked_examples.py \
		tests/kernels/test_every_op.py::test_matches_reference tests/binding/test_moe_layer.py \
		tests/binding/test_grouped_linear.py tests/tooling/test_generator.py $(ARGS)

# Python is not built with the sanitizer, so that has to load first.
sanitize: $(VENV)/.test
	$(RUN) -m tools.c_api build --sanitize
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 $(RUN) -m pytest tests/kernels --runner c-cpu \
		--library build/libpmo_sanitized.so --ignore tests/kernels/test_demo_replay.py $(ARGS)

# Each library has its own environment, which borrows the first one's Paddle.
integration: integration-paddleformers integration-transformers

integration-paddleformers: build $(VENV)/.paddleformers
	PYTHONPATH="$(CURDIR)" $(VENV)/paddleformers/bin/python -m pytest tests/integration \
		--ignore tests/integration/test_transformers.py $(ARGS)

integration-transformers: build $(VENV)/.transformers
	PYTHONPATH="$(CURDIR)" $(VENV)/transformers/bin/python -m pytest \
		tests/integration/test_transformers.py $(ARGS)

build: $(VENV)/.base
	$(RUN) setup.py --quiet build_ext --inplace

generate: $(VENV)/.test
	$(RUN) -m tools.generate

lint: $(VENV)/.test $(VENV)/.lint
	$(RUN) -m tools.generate --check
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	PYTHONPATH="$(CURDIR)" $(VENV)/bin/lint-imports --no-cache
	@$(VENV)/bin/clang-format --dry-run --Werror $(CPP_SOURCES)

format: $(VENV)/.lint
	$(VENV)/bin/ruff format .
	$(VENV)/bin/ruff check --fix .
	@$(VENV)/bin/clang-format -i $(CPP_SOURCES)

clean:
	rm -rf build dist *.egg-info paddle_moe_ops/_lib

$(VENV)/.base: pyproject.toml
	$(PYTHON) tools/environment.py $(VENV)
	@touch $@

$(VENV)/.paddleformers: $(VENV)/.base
	$(VENV)/bin/python tools/environment.py $(VENV)/paddleformers --extra test --extra paddleformers
	$(VENV)/paddleformers/bin/python -m pip install --quiet --no-deps paddleformers==1.2.0
	@touch $@

$(VENV)/.transformers: $(VENV)/.base
	$(VENV)/bin/python tools/environment.py $(VENV)/transformers --extra test --extra transformers
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.base
	$(PYTHON) tools/environment.py $(VENV) --extra $*
	@touch $@
