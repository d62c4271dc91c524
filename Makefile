# Every target installs the tools that it needs: see scripts/with-tools.
TOOLS := scripts/with-tools
TARGET := $(or $(CARGO_TARGET_DIR),target)
PLUGINS := local shared nfs lvm-iscsi cephfs csi-forward
PLUGIN_CRATES := $(addprefix --package ,$(PLUGINS) wayward)

.PHONY: build demo test test-local test-ceph test-guest lint format clean debug-build test-build
.NOTPARALLEL:

## dist/bin/wharfinger and dist/plugins/*.wasm
build:
	$(TOOLS) cargo build --locked --release --package wharfinger
	install -D $(TARGET)/release/wharfinger dist/bin/wharfinger
	for plugin in $(PLUGINS); do $(TOOLS) dist/bin/wharfinger plugin build plugins/$$plugin --out dist/plugins || exit; done

## A tour on a real control plane. With KEEP=1 it stays up, and prints a KUBECONFIG.
demo: debug-build
	$(TOOLS) $(TARGET)/debug/demo $(if $(filter-out 0,$(KEEP)),--keep)

## All tests. With ONLY=words, each of its parts runs those whose names contain the words.
test: test-local test-ceph test-guest

# These mostly wait, so more run at once than there are cores.
test-local: test-build
	$(TOOLS) cargo test --locked -- --test-threads=6 --skip guest:: --skip ceph:: $(ONLY)

test-ceph: test-build
	$(call where-possible,tests/ceph/install,ceph::,3,CephFS. No Ceph can run here)

test-guest: test-build
	$(call where-possible,tests/guest/build-image,guest::,1,LVM$(,) iSCSI$(,) kernel NFS and quotas. Their guest cannot be built here)

# Takes a script that prepares the machine, the tests that need that, how many run at once, and what to say if it cannot.
, := ,
define where-possible
@$(1) >/dev/null; status=$$?; \
if [ $$status = 0 ]; then \
	$(TOOLS) cargo test --locked --test e2e -- --test-threads=$(3) $(if $(findstring $(2),$(ONLY)),$(ONLY),$(2)); \
elif [ $$status = 3 ] && [ "$$CI" != true ]; then \
	printf '\n%s\n' '########  NOT TESTED: $(4).  ########'; \
else \
	exit $$status; \
fi
endef

lint:
	$(TOOLS) cargo fmt --all --check
	$(TOOLS) cargo clippy --locked --all-targets -- --deny warnings
	$(TOOLS) cargo clippy --locked --target wasm32-unknown-unknown $(PLUGIN_CRATES) -- --deny warnings
	$(TOOLS) shellcheck .ci/run scripts/with-tools tests/guest/build-image tests/guest/init tests/ceph/install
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
