# Every cargo command takes the whole workspace in one profile, so that no dependency is compiled twice.
CARGO_FLAGS := --release --workspace --locked
PENSTOCK := target/release/penstock
VENV := target/venv
LIBRARIES := host/console/assets/libraries
DIST = $(shell $(PENSTOCK) --version | tr ' ' -)-$(shell uname -m)-linux
# Only there where rustup has no WebAssembly target to give.
GUEST_RUST := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/penstock/guest-rust
export CARGO_TARGET_DIR := $(CURDIR)/target

.PHONY: run build test bench lint dist console demo host

run: host
	@$(PENSTOCK) run examples/sensor-config/job.toml

build: host
	@for project in $(dir $(wildcard examples/*/Cargo.toml examples/*/*/Cargo.toml)); do \
		$(PENSTOCK) build $$project || exit; \
	done

test: build $(VENV)/installed
	cargo test --quiet $(CARGO_FLAGS)
	$(VENV)/bin/pytest

bench: build $(VENV)/installed
	PYTHONPATH=tests:tests/workloads $(VENV)/bin/python tests/bench $(ARGS)

lint: $(VENV)/installed node_modules/.package-lock.json
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	PATH="$(GUEST_RUST)/bin:$$PATH" cargo clippy --release --locked --package penstock-sdk \
		--target wasm32-unknown-unknown -- -D warnings
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	for main in guest-sdk/templates/*/main.py examples/*/python/main.py; do $(VENV)/bin/mypy $$main || exit; done
	npx --no -- prettier --log-level warn --check '**/*.{ts,js,mjs,css,html}'
	npx --no -- eslint --max-warnings 0
	npx --no -- tsc
	$(MAKE) console LIBRARIES=target/libraries && diff -r target/libraries $(LIBRARIES)

dist: host
	rm -rf target/dist && mkdir -p target/dist/$(DIST)/completions
	cp -r $(PENSTOCK) README.md CHANGELOG.md docs target/dist/$(DIST)
	strip target/dist/$(DIST)/penstock
	for shell in bash zsh fish; do $(PENSTOCK) completions $$shell >target/dist/$(DIST)/completions/penstock.$$shell; done
	tar -C target/dist -czf target/dist/$(DIST).tar.gz $(DIST)
	rm -r target/dist/$(DIST)

# These two remake files that are committed, so that a build needs neither Node.js nor the WebAssembly target.
console: node_modules/.package-lock.json
	npx --no -- esbuild host/console/libraries.js --bundle --minify --format=esm --legal-comments=none --log-level=warning \
		--outfile=$(LIBRARIES)/all.js
	cd node_modules && tail -n +1 preact/LICENSE htm/LICENSE uplot/LICENSE @dagrejs/dagre/LICENSE >../$(LIBRARIES)/licenses.txt

demo: host
	for version in 1 2; do \
		component=$$(DEMO_VERSION=$$version RUSTFLAGS="--remap-path-prefix=$$HOME=~" $(PENSTOCK) build host/demo/functions) && \
		cp $$component host/demo/files/version-$$version.wasm || exit; \
	done
	rm -f host/demo/files/tables.db
	python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.stdin.read())' \
		host/demo/files/tables.db <host/demo/files/tables.sql

host:
	@.ci/install-wasm-target
	@cargo build $(CARGO_FLAGS)

$(VENV)/installed: tests/requirements.txt
	python3 -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund --loglevel=error
