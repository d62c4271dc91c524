# Every target installs the tools that it needs: see scripts/with-tools.
TOOLS := scripts/with-tools
TARGET := $(or $(CARGO_TARGET_DIR),target)
PLUGINS := local shared nfs lvm-iscsi
PLUGIN_CRATES := $(addprefix --package ,$(PLUGINS) wayward)

.PHONY: build demo test test-local test-guest lint format clean debug-build test-build
.NOTPARALLEL:

## dist/bin/wharfinger and dist/plugins/*.wasm
build:
	$(TOOLS) cargo build --locked --release --package wharfinger
	install -D $(TARGET)/release/wharfinger dist/bin/wharfinger
	for plugin in $(PLUGINS); do $(TOOLS) dist/bin/wharfinger plugin build plugins/$$plugin --out dist/plugins || exit; done

## A tour on a real control plane. With KEEP=1 it stays up, and prints a KUBECONFIG.
demo: debug-build
	$(TOOLS) $(TARGET)/debug/demo $(if $(filter-out 0,$(KEEP)),--keep)

## All tests. With ONLY=words, test-local and test-guest run those whose names contain the words.
test: test-local test-guest

# These mostly wait, so more run at once than there are cores.
test-local: test-build
	$(TOOLS) cargo test --locked -- --test-threads=6 --skip guest:: $(ONLY)

test-guest: test-build
	@tests/guest/build-image >/dev/null; status=$$?; \
	if [ $$status = 0 ]; then \
		$(TOOLS) cargo test --locked --test e2e -- --test-threads=1 $(if $(findstring guest::,$(ONLY)),$(ONLY),guest::); \
	elif [ $$status = 3 ] && [ "$$CI" != true ]; then \
		printf '\n%s\n' '########  NOT TESTED: LVM, iSCSI, kernel NFS and quotas. Their guest cannot be built here.  ########'; \
	else \
		exit $$status; \
	fi

lint:
	$(TOOLS) cargo fmt --all --check
	$(TOOLS) cargo clippy --locked --all-targets -- --deny warnings
	$(TOOLS) cargo clippy --locked --target wasm32-unknown-unknown $(PLUGIN_CRATES) -- --deny warnings
	$(TOOLS) shellcheck .ci/run scripts/with-tools tests/guest/build-image tests/guest/init
	$(TOOLS) ruff check scripts
	$(TOOLS) ruff format --check scripts
	$(TOOLS) mypy --strict --ignore-missing-imports scripts

format:
	$(TOOLS) cargo fmt --all
	$(TOOLS) ruff format scripts

clean:
	rm -rf dist target

debug-build:
	$(TOOLS) cargo build --locked
	for plugin in $(PLUGINS); do \
		$(TOOLS) $(TARGET)/debug/wharfinger plugin build plugins/$$plugin --out $(TARGET)/debug/plugins || exit; \
	done

test-build: debug-build
	$(TOOLS) $(TARGET)/debug/wharfinger plugin build tests/plugin --out $(TARGET)/debug/plugins
