# Every target installs the tools that it needs: see scripts/with-tools.
TOOLS := scripts/with-tools
TARGET := $(or $(CARGO_TARGET_DIR),target)
PLUGINS := local shared nfs lvm-local lvm-iscsi cephfs csi-forward zfs truenas
PLUGIN_CRATES := $(addprefix --package ,$(PLUGINS) btrfs lxd rawfile wayward)
# That of `wharfinger plugin build`, so that it and clippy compile the SDK's macros once between them.
PLUGIN_PROFILE := --profile=plugin \
	$(addprefix --config=profile.plugin.,inherits=\"release\" opt-level=\"s\" lto=true codegen-units=1 strip=\"debuginfo\")
PYTHON := $(abspath $(TARGET))/python

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
RELEASE := wharfinger-$(VERSION)-linux-$(shell uname -m)
E2E := $(TOOLS) cargo test --locked --test e2e --
RUN_TESTS := $(TOOLS) python scripts/run_tests.py --only='$(ONLY)'
PREFIX ?= /usr/local
SCRIPTS := .ci/run $(addprefix scripts/,with-tools build-image clippy render-manifest publish) host/storage/src/stop-clients.sh \
	$(addprefix tests/,guest/build-image guest/init guest/configure-node guest/load-images ceph/install filesystems/install languages/install debian-program build-commit)

.PHONY: build install dist image manifest reference demo lint format clean debug-build test-build
.PHONY: check test test-all test-local test-languages test-filesystems test-ceph test-guest test-kubelet test-cluster soak bench
.NOTPARALLEL:

## dist/bin/wharfinger, which is static so that it runs on any node, and dist/plugins/*.wasm
build:
	$(TOOLS) cargo rustc --locked --release --package wharfinger --bin wharfinger -- -C target-feature=+crt-static
	install -D $(TARGET)/release/wharfinger dist/bin/wharfinger
	for plugin in $(PLUGINS); do $(TOOLS) dist/bin/wharfinger plugin build plugins/$$plugin --out dist/plugins || exit; done

## Into PREFIX. It builds only what is missing, so that `make build; sudo make install` builds nothing as root.
install: | dist/bin/wharfinger
	install -D dist/bin/wharfinger "$(DESTDIR)$(PREFIX)/bin/wharfinger"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/wharfinger/plugins" $(PLUGINS:%=dist/plugins/%.wasm) dist/plugins/*.yaml
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/systemd/system" deploy/systemd/wharfinger.service

dist/bin/wharfinger:
	$(MAKE) build

## dist/wharfinger-<version>-linux-<arch>.tar.gz, which is laid out as a PREFIX
dist: build
	rm -rf dist/$(RELEASE)
	$(MAKE) install DESTDIR= PREFIX=dist/$(RELEASE)
	mkdir -p dist/$(RELEASE)/share/wharfinger
	cp -R LICENSE README.md docs deploy dist/$(RELEASE)/share/wharfinger
	tar -C dist --owner=0 --group=0 --remove-files -czf dist/$(RELEASE).tar.gz $(RELEASE)

## localhost/wharfinger:<version>, saved as dist/image.tar
image: build
	$(TOOLS) sh -c 'cp "$$(openssl version -d | cut -d\" -f2)/cacert.pem" dist/ca-certificates.crt'
	scripts/build-image deploy/Containerfile dist localhost/wharfinger:$(VERSION) dist/image.tar

reference: debug-build
	$(TOOLS) python scripts/write_reference.py $(TARGET)/debug >docs/reference.md

manifest:
	$(TOOLS) scripts/render-manifest >deploy/wharfinger.yaml

## A tour on a real control plane. With KEEP=1 it stays up, and prints a KUBECONFIG.
demo: debug-build
	$(TOOLS) $(TARGET)/debug/demo $(if $(filter-out 0,$(KEEP)),--keep)

# Nobody watches these run, so a wait that gives up too soon costs more than one that gives up late.
test-all test-kubelet test-cluster soak: export WHARFINGER_TEST_PATIENCE ?= 240

# With ONLY=words, each of these runs just the tests whose names contain one of the words.
## The unit tests.
check:
	$(RUN_TESTS) unit

## What CI runs.
test:
	$(RUN_TESTS) unit local languages filesystems ceph chosen-guest chosen-kubelet

## Every test, with the crash sweeps in full.
test-all:
	WHARFINGER_TEST_EVERY_POINT=1 $(RUN_TESTS) unit local languages filesystems ceph guest cluster

## The tests that need no root.
test-local:
	$(RUN_TESTS) unit local

test-languages:
	$(RUN_TESTS) languages

test-filesystems:
	$(RUN_TESTS) filesystems

test-ceph:
	$(RUN_TESTS) ceph

test-guest:
	$(RUN_TESTS) guest

## A debug build and the chart, under a real kubelet and systemd.
test-kubelet:
	$(RUN_TESTS) kubelet

## The same with the release's image, and its tarball too. CI has no time for a release build.
test-cluster:
	$(RUN_TESTS) cluster

## The soak for 20 minutes, with SEED=n.
soak: test-build
	WHARFINGER_SOAK_SECONDS=1200 WHARFINGER_SOAK_SEED=$(or $(SEED),$$$$) $(E2E) --nocapture soak::

## With DRIVER='command' or SOCKET=path, csi-forward too; with PEER=path, external-provisioner too. FLAGS=--help has more.
bench: build $(TARGET)/debug/plugins/python.wasm
	$(TOOLS) cargo build --locked --profile bench --package wharfinger-tests --bin bench
	$(TOOLS) $(TARGET)/release/bench $(if $(SOCKET),--socket '$(SOCKET)') $(if $(value DRIVER),--driver '$(value DRIVER)') \
		$(if $(PEER),--peer '$(PEER)') $(FLAGS)

lint: $(PYTHON)/bin/componentize-py
	$(TOOLS) cargo fmt --all --check
	$(TOOLS) python scripts/check_layout.py
	$(TOOLS) shellcheck $(SCRIPTS)
	$(TOOLS) actionlint .github/workflows/*.yml
	$(TOOLS) helm lint --quiet --strict deploy/chart
	$(TOOLS) scripts/render-manifest | diff -u deploy/wharfinger.yaml - || { echo "Run: make manifest"; exit 1; }
	$(TOOLS) ruff check scripts plugins
	$(TOOLS) ruff format --check scripts plugins
	$(TOOLS) mypy --strict --ignore-missing-imports scripts
	rm -rf $(PYTHON)/bindings && $(PYTHON)/bin/componentize-py --quiet -d wit -w validating-expandable-plugin bindings $(PYTHON)/bindings
	MYPYPATH=$(PYTHON)/bindings $(TOOLS) mypy --strict --follow-imports=silent plugins/examples/python
	$(TOOLS) biome lint --error-on-warnings plugins/examples/javascript host/src/cli/plugin/build/guard.js
	$(TOOLS) cppcheck --quiet --error-exitcode=1 --enable=warning,performance,portability plugins/examples/c/app.c
	RUSTC_WORKSPACE_WRAPPER=$(abspath scripts/clippy) $(TOOLS) cargo build --locked --tests --bins
	$(TOOLS) cargo clippy --locked --target wasm32-unknown-unknown $(PLUGIN_PROFILE) $(PLUGIN_CRATES) -- --deny warnings

format:
	$(TOOLS) cargo fmt --all
	$(TOOLS) ruff format scripts plugins

clean:
	rm -rf dist target

debug-build:
	$(TOOLS) cargo build --locked
	for plugin in $(PLUGINS); do \
		$(TOOLS) $(TARGET)/debug/wharfinger plugin build plugins/$$plugin --out $(TARGET)/debug/plugins || exit; \
	done

test-build: debug-build $(TARGET)/debug/plugins/python.wasm
	for plugin in tests/plugin $(addprefix plugins/examples/,btrfs lxd rawfile); do \
		$(TOOLS) $(TARGET)/debug/wharfinger plugin build $$plugin --out $(TARGET)/debug/plugins || exit; \
	done

# As an author would start one.
$(TARGET)/debug/plugins/python.wasm: plugins/examples/python/app.py $(wildcard wit/*) | debug-build $(PYTHON)/bin/componentize-py
	rm -rf $(PYTHON)/project && $(TARGET)/debug/wharfinger plugin new --lang python $(PYTHON)/project/python
	PATH="$(PYTHON)/bin:$$PATH" $(TARGET)/debug/wharfinger plugin build $(PYTHON)/project/python --out $(@D)

$(PYTHON)/bin/componentize-py:
	$(TOOLS) python -m venv --clear $(PYTHON)
	$(PYTHON)/bin/pip install --quiet --disable-pip-version-check componentize-py==0.25.1
