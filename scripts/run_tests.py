"""Builds and runs phases of the tests, and prints the time of each. The Makefile's test targets call this."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import guest_tests

PHASES = [
    *("unit", "local", "languages", "filesystems", "ceph"),
    *("chosen-guest", "guest", "chosen-kubelet", "kubelet", "cluster"),
]
# The modules of tests/e2e that need more than a control plane.
PHASE_OF_MODULE = {
    "languages": "languages",
    "filesystems": "filesystems",
    "loops": "filesystems",
    "mounting": "filesystems",
    "ceph": "ceph",
    "guest": "guest",
    "kubelet": "kubelet",
}
# What `make test` runs of the slow phases.
CHOSEN = {
    "guest": guest_tests.CHOSEN,
    "kubelet": ["kubelet::chart::a_pod_writes_to_each_kind"],
}
NEED_RELEASE = "kubelet::release::"
# How tests/*/install and tests/guest/build-image say that this machine will not do.
IMPOSSIBLE_HERE = 3
# A test's control plane is thrown away, so it need not sync, and may trade memory for CPU time.
CONTROL_PLANE_SETTINGS = {"ETCD_UNSAFE_NO_FSYNC": "true", "GOGC": "400"}

PASSED = "passed"
FAILED = "FAILED"
NOT_TESTED = "NOT TESTED: this machine cannot run them"


@dataclass(frozen=True)
class Program:
    """A test binary."""

    file: str
    package: Path
    is_e2e: bool


@dataclass(frozen=True)
class Test:
    program: Program
    name: str

    @property
    def phase(self) -> str:
        return PHASE_OF_MODULE.get(self.name.split("::")[0], "local") if self.program.is_e2e else "unit"


def build(with_binaries: bool) -> list[Test]:
    """One call builds all, so that no core idles while the last crate compiles."""
    command = ["cargo", "build", "--locked", "--tests", "--message-format=json-render-diagnostics"]
    built = subprocess.run(command + (["--bins"] if with_binaries else []), stdout=subprocess.PIPE, check=True)
    tests = []
    for message in map(json.loads, built.stdout.splitlines()):
        if message.get("executable") and message["profile"]["test"]:
            package = Path(message["manifest_path"]).parent
            program = Program(message["executable"], package, message["target"]["name"] == "e2e")
            listing = subprocess.check_output([program.file, "--list", "--format=terse"], text=True)
            tests += [Test(program, line.removesuffix(": test")) for line in listing.splitlines()]
    return sorted(tests, key=lambda test: (test.program.file, test.name))


def matching(tests: list[Test], words: list[str]) -> list[Test]:
    return [test for test in tests if any(word in test.name for word in words)]


def require_matches(tests: list[Test], words: list[str], where: str) -> None:
    for word in words:
        if not matching(tests, [word]):
            sys.exit(f"No test of {where} has {word!r} in its name.")


def select(tests: list[Test], phase: str, words: list[str]) -> list[Test]:
    """Words may pick any slow test, chosen or not. The phase `cluster` is the kubelet's tests, on a release build."""
    kind = "kubelet" if phase == "cluster" else phase.removeprefix("chosen-")
    own = [test for test in tests if test.phase == kind]
    if phase != "cluster":
        own = [test for test in own if not test.name.startswith(NEED_RELEASE)]
    if words:
        return matching(own, words)
    if phase.startswith("chosen-"):
        require_matches(own, CHOSEN[kind], f"the phase {kind}")
        return matching(own, CHOSEN[kind])
    return own


def run_programs(tests: list[Test], *flags: str, **settings: str) -> bool:
    """Runs each binary as `cargo test` would."""
    statuses = []
    for program in dict.fromkeys(test.program for test in tests):
        names = [test.name for test in tests if test.program == program]
        environment = os.environ | settings | {"CARGO_MANIFEST_DIR": str(program.package)}
        slow = ["--include-ignored"] if "WHARFINGER_TEST_EVERY_POINT" in environment else []
        command = [program.file, *flags, *slow, "--exact", *names]
        statuses.append(subprocess.call(command, cwd=program.package, env=environment))
    return not any(statuses)


def run_with_kubelet(tests: list[Test], **settings: str) -> bool:
    """A process has one control plane, with room for one node."""
    outcomes = [run_programs([test], "--nocapture", WHARFINGER_TEST_KUBELET="1", **settings) for test in tests]
    return all(outcomes)


def prepare(*command: str) -> bool:
    """Returns whether this machine can run what the script prepares. In CI it must."""
    finished = subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    if finished.returncode == IMPOSSIBLE_HERE and os.environ.get("CI") != "true":
        return False
    finished.check_returncode()
    return True


def run_phase(phase: str, tests: list[Test]) -> str:
    if phase == "unit":
        passed = run_programs(tests)
    elif phase == "local":
        # Many of these wait, so more run at once than there are cores.
        passed = run_programs(tests, "--test-threads=6")
    elif phase in ("languages", "filesystems"):
        if not prepare(f"tests/{phase}/install"):
            return NOT_TESTED
        passed = run_programs(tests, "--test-threads=6")
    elif phase == "ceph":
        if not prepare("tests/ceph/install"):
            return NOT_TESTED
        passed = run_programs(tests, "--test-threads=3")
    elif phase == "cluster":
        subprocess.run(["tests/guest/build-image", "node"], stdout=subprocess.DEVNULL, check=True)
        subprocess.run(["make", "dist", "image"], check=True)
        passed = run_with_kubelet(tests, WHARFINGER_TEST_RELEASE="1")
    elif phase.endswith("kubelet"):
        if not prepare("tests/guest/build-image", "node"):
            return NOT_TESTED
        passed = run_with_kubelet(tests)
    else:
        names = [test.name for test in tests]
        if not all(prepare("tests/guest/build-image", kind) for kind in guest_tests.images_for(names)):
            return NOT_TESTED
        passed = guest_tests.run(tests[0].program.file, names)
    return PASSED if passed else FAILED


def build_plugins() -> str:
    subprocess.run(["make", "--no-print-directory", "--silent", "test-build"], check=True)
    return PASSED


class Summary:
    """The outcome and the time of each phase."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.last_end = self.started
        self.lines: list[str] = []

    def add(self, name: str, outcome: str) -> None:
        now = time.monotonic()
        self.lines.append(f"{name:<26}{clock(now - self.last_end)}  {outcome}")
        self.last_end = now

    def run(self, name: str, work: Callable[[], str]) -> bool:
        """Returns False if the work failed."""
        print(f"\n==== {name}", flush=True)
        try:
            outcome = work()
        except subprocess.CalledProcessError as error:
            print(error, file=sys.stderr)
            outcome = FAILED
        self.add(name, outcome)
        return outcome != FAILED

    def show(self) -> None:
        print("\n==== summary", *self.lines, f"{'in all':<26}{clock(self.last_end - self.started)}", sep="\n")


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes:3}:{rest:02}"


def run_phases(phases: list[str], words: list[str], summary: Summary) -> bool:
    try:
        tests = build(with_binaries=phases != ["unit"])
    except subprocess.CalledProcessError:
        summary.add("build", FAILED)
        return False
    summary.add("build", PASSED)

    selected = {phase: select(tests, phase, words) for phase in phases}
    wanted = [test for own in selected.values() for test in own]
    require_matches(wanted, words, "the phases " + ", ".join(phases))
    if any(test.program.is_e2e for test in wanted) and not summary.run("build plugins", build_plugins):
        return False

    passed = True
    for phase, own in selected.items():
        if own:
            passed &= summary.run(f"{phase} tests ({len(own)})", partial(run_phase, phase, own))
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run just the tests whose names contain one of these words")
    parser.add_argument("phases", nargs="+", choices=PHASES)
    arguments = parser.parse_args()
    os.chdir(Path(__file__).parent.parent)
    os.environ.update(CONTROL_PLANE_SETTINGS)
    summary = Summary()
    passed = run_phases(arguments.phases, arguments.only.split(), summary)
    summary.show()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
