# `make demo` and `make test` set up all that they need. TEXT=file trains on your own text, and ARGS
# goes to the demo or to pytest.
PYTHON ?= python3
VENV ?= .venv
RUN := PYTHONPATH="$(CURDIR)" $(VENV)/bin/python
CPP_SOURCES = $(shell find csrc -type f)

.PHONY: demo test build generate lint format clean

demo: build
	$(RUN) examples/train_lm.py $(if $(TEXT),--text "$(TEXT)") $(ARGS)

test: build $(VENV)/.test
	$(RUN) -m pytest $(ARGS)

build: $(VENV)/.base
	$(RUN) setup.py --quiet build_ext --inplace

generate: $(VENV)/.test
	$(RUN) -m tools.generate

lint: $(VENV)/.test $(VENV)/.lint
	$(RUN) -m tools.generate --check
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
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

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.base
	$(PYTHON) tools/environment.py $(VENV) --extra $*
	@touch $@
