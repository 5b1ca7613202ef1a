"""Fails if modules import each other in a circle, but for the knots that docs/architecture.md explains.

A module and those inside it count as one to their neighbours, and may use each other.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

Module = tuple[str, ...]

USE = re.compile(r"^ *(?:pub\S* )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+\b(?!::)")

# For each folder, the modules that stand for things that are defined by each other.
KNOTS = {
    "ir/src": ["convolution function library op shape text verify"],
    "kernels/src": ["math simd"],
    "library/src/linalg": ["eigh rates"],
    "runtime/src": ["array device effects executable"],
    "tape/src": ["context device diff dispatch library ops rules tape tensor transform tree variable"],
    "tape/src/diff": ["custom level link record"],
    "tape/src/ops": ["args create shape"],
    "tracer/src": ["derive loops replay rules"],
}


def leaves(tree: str) -> Iterator[Module]:
    """The paths in the text of a `use`."""
    prefixes: list[list[str]] = [[]]
    for path, mark in re.findall(r"([^{},]*)([{},])", tree + ","):
        names = prefixes[-1] + re.findall(r"\w+", path.split(" as ")[0])
        if mark == "{":
            prefixes.append(names)
        elif path.strip():
            yield tuple(names)
        if mark == "}":
            prefixes.pop()


def absolute(user: Module, path: Module, modules: dict[Module, str]) -> Module | None:
    """Where a path leads from the crate's root, unless it leaves the crate."""
    if path[0] == "crate":
        return path[1:]
    if path[0] in ("self", "super") or (*user, path[0]) in modules:
        return user[: len(user) - path.count("super")] + tuple(name for name in path if name not in ("self", "super"))
    return None


def circles(source: Path) -> Iterator[list[Module]]:
    modules: dict[Module, str] = {}
    for file in source.rglob("*.rs"):
        parts = tuple(
            part for part in file.relative_to(source).with_suffix("").parts if part not in ("mod", "lib", "main")
        )
        if "tests" not in parts:
            modules[parts] = re.sub(r"//.*", "", file.read_text(encoding="utf-8").split("mod tests {")[0])
    uses: dict[Module, list[Module]] = {}
    for user, text in modules.items():
        trees = USE.findall(text) + INLINE_PATH.findall(text)
        uses[user] = [path for tree in trees for leaf in leaves(tree) if (path := absolute(user, leaf, modules))]
    passed_on = {(*user, path[-1]): path for user, paths in uses.items() for path in paths}

    reaches: dict[Module, set[Module]] = defaultdict(set)
    for user, paths in uses.items():
        for path in (passed_on.get(path, path) for path in paths):
            depth = next((k + 1 for k, (own, other) in enumerate(zip(user, path)) if own != other), 0)
            if depth and path[:depth] in modules:
                reaches[user[:depth]].add(path[:depth])
    for middle in list(reaches):
        for reached in reaches.values():
            if middle in reached:
                reached |= reaches[middle]
    found = {frozenset(other for other in reached if own in reaches.get(other, ())) for own, reached in reaches.items()}
    return (sorted(circle) for circle in found if circle)


def main() -> None:
    found: dict[str, list[str]] = defaultdict(list)
    for source in [ROOT / "src", *ROOT.glob("*/src")]:
        for circle in sorted(circles(source)):
            folder = source.joinpath(*circle[0][:-1]).relative_to(ROOT).as_posix()
            found[folder].append(" ".join(module[-1] for module in circle))
    folders = sorted(folder for folder in {*found, *KNOTS} if found[folder] != KNOTS.get(folder, []))
    if folders:
        sys.exit(
            "\n".join(f"{folder} has the circles {found[folder]}, not {KNOTS.get(folder, [])}" for folder in folders)
        )


if __name__ == "__main__":
    main()
