# Tests run programs from TOOLS as an unprivileged user, so it lies outside the home folder.
TOOLS ?= /var/tmp/palisade-tools-$(shell id -u)
CARGO_TARGET_DIR ?= target
TARGET := $(abspath $(CARGO_TARGET_DIR))

export PALISADE_TOOLS := $(abspath $(TOOLS))
export PATH := $(PALISADE_TOOLS)/venv/bin:$(PATH)
export PYTHONDONTWRITEBYTECODE := 1

.PHONY: build release setup lint test demo bench bench-fleet install install-fleet
.NOTPARALLEL:

build:
	cargo build --workspace --all-targets --locked

release:
	cargo build --release --locked -p palisade

setup:
	scripts/setup

lint:
	scripts/setup python
	cargo fmt --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	scripts/lint-python

test: setup lint build
	cargo test --workspace --locked
	PALISADE_BIN="$(TARGET)/debug" pytest -n 3 $(PYTEST_ARGS)

demo: release
	"$(TARGET)/release/palisade" demo

bench:
	scripts/setup bench
	cargo build --release --locked -p palisade -p palisade-ledger --bins --example fill
	PALISADE_BIN="$(TARGET)/release" python3 bench/run.py

bench-fleet:
	scripts/setup
	cargo build --release --locked -p palisade -p palisade-fleet --bins --example simulate
	PALISADE_BIN="$(TARGET)/release" python3 bench/fleet.py

install:
	cargo install --locked --path cli

install-fleet:
	cargo install --locked --path fleet
