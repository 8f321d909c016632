BIN := $(CURDIR)/.conda/bin
READY := .conda/.ready
export PATH := $(BIN):$(PATH)

.PHONY: env demo test lint

env: $(READY)

$(READY): environment.yml pyproject.toml
	sh tools/make_env.sh
	touch $@

demo: $(READY)
	"$(BIN)/python" -m d2kit demo $(if $(value DATA),--data "$$DATA")

test: $(READY)
	"$(BIN)/python" -m pytest -n 2 -q

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
