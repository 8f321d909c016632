BIN := $(CURDIR)/.conda/bin
export PATH := $(BIN):$(PATH)

.PHONY: env demo test lint

# Returns at once if .conda/ is up to date and suits this machine.
env:
	@sh tools/make_env.sh

demo: env
	"$(BIN)/python" -m d2kit demo $(if $(value DATA),--data "$$DATA")

test: env
	"$(BIN)/python" -m pytest -n 2 --dist worksteal -q

lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
