"""Runs the tests of real disks, for run_tests.py.

A process of the test binary has a control plane and a pair of guests, and runs its tests in turn. A test that fails may
leave these in any state, so its process is ended, and a new one runs the rest.
"""

import os
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

# What `make test` runs: each export with its growth, a reboot, a clone, a move, an import, an upgrade, a snapshot and
# fencing.
CHOSEN = [
    "guest::clones::a_larger_block_clone",
    "guest::fencing",
    "guest::import::an_lv_is_imported",
    "guest::iscsi::a_volume_is_guarded_by_mutual_chap",
    "guest::neighbours::an_operators_snapshot",
    "guest::nfs::a_volume_is_written_over_nfs",
    "guest::nfs::shared_exports_its_root",
    "guest::restore::clients_carry_on",
    "guest::upgrade",
]
# The modules whose one guest has an image of the same name. A process prepares guests once, so each is a share.
OWN_IMAGES = ["zfs", "lxd"]
# The tests that share a process, with the longest shares first. All others make one more share. The shares are
# fixed, so that a test has the same neighbours on every machine.
SHARES = [
    (
        "guest::clones::",
        "guest::failures::",
        "guest::fencing::",
        "guest::import::",
        "guest::iscsi::",
        "guest::upgrade::",
    ),
    ("guest::sweep::lvm_iscsi_",),
    ("guest::moves::",),
    ("guest::sweep::nfs_",),
    ("guest::local::", "guest::local_import::", "guest::sweep::lvm_local_"),
    ("guest::snapshots::", "guest::sweep::thick_", "guest::sweep::thin_"),
    ("guest::lvm::", "guest::neighbours::an_operators_snapshot", "guest::nfs::", "guest::restore::"),
    *((f"guest::{kind}::",) for kind in OWN_IMAGES),
]
# An emulated server keeps one core busy, and a pair of guests may take 3 GiB.
PROCESSES = min(len(os.sched_getaffinity(0)), 3)
SHOWS_ALL_OUTPUT = "RUST_TEST_NOCAPTURE" in os.environ


def images_for(names: list[str]) -> list[str]:
    """The kinds of image that these tests boot, as tests/guest/build-image calls them."""
    modules = {name.split("::")[1] for name in names}
    return sorted({module if module in OWN_IMAGES else "guest" for module in modules})


def share_out(names: list[str]) -> list[list[str]]:
    shares = [[name for name in names if name.startswith(prefixes)] for prefixes in SHARES]
    others = [name for name in names if not any(name in share for share in shares)]
    return [share for share in [*shares, others] if share]


def report(name: str, verdict: str, seconds: float, output: bytes) -> None:
    print(f"test {name} ... {verdict} in {seconds:.0f} s\n{output.decode(errors='replace')}", end="", flush=True)


def run_until_failure(program: str, names: list[str]) -> int:
    """Runs the tests, whose names are sorted, in one process. Returns how many passed before one failed."""
    command = [program, "--test-threads=1", "--nocapture", "--color=never", "--exact", *names]
    passed = 0
    with (
        tempfile.NamedTemporaryFile() as log,
        open(log.name, "rb") as unread,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        started = time.monotonic()
        for line in process.stdout or []:
            # The verdict is on a line of its own if the test has written to stdout.
            verdict = line.rstrip().rpartition(" ... ")[2]
            if verdict == "FAILED":
                process.kill()
                break
            if verdict == "ok":
                output = unread.read() if SHOWS_ALL_OUTPUT else b""
                report(names[passed], "ok", time.monotonic() - started, output)
                started = time.monotonic()
                passed += 1
        status = process.wait()
        if -status in (signal.SIGINT, signal.SIGTERM):
            raise KeyboardInterrupt
        if status != 0:
            passed = min(passed, len(names) - 1)
        if passed < len(names):
            report(names[passed], "FAILED", time.monotonic() - started, unread.read())
    return passed


def run_share(program: str, names: list[str]) -> list[str]:
    """Returns those that failed."""
    failed = []
    while names:
        passed = run_until_failure(program, names)
        failed += names[passed : passed + 1]
        names = names[passed + 1 :]
    return failed


def run(program: str, names: list[str]) -> bool:
    with ThreadPoolExecutor(PROCESSES) as pool:
        failed = [name for share in pool.map(partial(run_share, program), share_out(sorted(names))) for name in share]
    print(f"\n{len(names) - len(failed)} passed; {len(failed)} failed", *failed, sep="\n    ", flush=True)
    return not failed
