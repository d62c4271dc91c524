"""Fails if source files of the host import each other in a circle, or if an import points up the layers."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

# Each may use only those after it.
LAYERS = {
    "host/src": ["cli", "admin", "node", "cluster", "backend", "registry", "runtime", "capabilities", "metrics"],
    "host/storage/src": ["stores", "exports", "system", "config", "model"],
    "host/csi/src": [],
}


def modules_of(crate: Path) -> dict[Module, Path]:
    """Tests may use whatever they like, so they are left out."""
    modules = {}
    for file in sorted(crate.rglob("*.rs")):
        parts = file.relative_to(crate).with_suffix("").parts
        if "tests" not in parts and parts != ("main",):
            modules[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = file
    return modules


def expand(tree: str) -> Iterator[str]:
    """`a::{b, c::{d, e}}` gives `a::b`, `a::c::d` and `a::c::e`."""
    innermost = re.search(r"([\w:]*)\{([^{}]*)\}", tree)
    if not innermost:
        yield from filter(None, tree.split(","))
        return
    prefix, items = innermost.groups()
    spelled_out = ",".join(prefix + item for item in items.split(",") if item)
    yield from expand(tree[: innermost.start()] + spelled_out + tree[innermost.end() :])


def paths_in(file: Path) -> Iterator[str]:
    code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
    uses = re.compile(r"^\s*(?:pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)
    for tree in uses.findall(code):
        yield from expand(re.sub(r" as \w+|\s", "", tree))
    yield from re.findall(r"\b(?:crate|super)(?:::\w+)+", uses.sub("", code))


def resolve(path: str, here: Module, modules: dict[Module, Path]) -> Module:
    """The file that a path leads to. For another crate's, that is `here`."""
    found = here
    for name in path.split("::"):
        if name == "crate":
            found = ()
        elif name == "super":
            found = found[:-1]
        elif (*found, name) in modules:
            found = (*found, name)
        elif name != "self":
            break
    return found


def problems_in(crate: Path, layers: list[str]) -> Iterator[str]:
    modules = modules_of(crate)
    imports: dict[Path, set[Path]] = {}
    for module, file in modules.items():
        used = {resolve(path, module, modules) for path in paths_in(file)}
        # A module that declares another counts as using it.
        used |= {child for child in modules if child and child[:-1] == module}
        used.discard(module)
        imports[file] = {modules[other] for other in used}
        if module and module[0] in layers:
            above = layers[: layers.index(module[0])]
            yield from (
                f"{file} uses {modules[other]}, a layer above it" for other in used if other and other[0] in above
            )
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        yield "These files import each other in a circle:\n  " + "\n  ".join(map(str, reversed(error.args[1])))


def main() -> int:
    repository = Path(__file__).parent.parent
    problems = [problem for crate, layers in LAYERS.items() for problem in problems_in(repository / crate, layers)]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
