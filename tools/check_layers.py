#!/usr/bin/python3
"""Checks that each folder of C includes only from itself and from the folders before it."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "schemas",
    "bpf",
    "userspace/base",
    "userspace/policy",
    "collectors",
    "userspace/kernel",
    "userspace/store",
    "userspace/task",
    "userspace/gateway",
    "userspace/daemon",
    "userspace/view",
    "userspace/alert",
    "userspace/cli",
]
PRODUCT = sorted({layer.split("/")[0] for layer in LAYERS})
GENERATED = {".pb-c.h": "schemas", ".skel.h": "bpf"}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')


def layer_of(path: str) -> str | None:
    return next((layer for layer in LAYERS if path.startswith(layer + "/")), None)


def include_fault(root: Path, layer: str, delimiter: str, name: str) -> str | None:
    """Says what is wrong with one include in a file of `layer`, if anything is."""
    generated = next((made for end, made in GENERATED.items() if name.endswith(end)), None)
    target = generated or layer_of(name)
    if name != os.path.normpath(name) or (not target and delimiter == '"'):
        return f"{name} is not a path from the repository's root into a layer"
    if not target:
        return f"{name} is not part of the product" if (root / name).exists() else None
    if LAYERS.index(target) > LAYERS.index(layer):
        return f"{layer} may not include {name}: {target} comes after it"
    return None


def faults(root: Path) -> Iterator[str]:
    for file in sorted(file for top in PRODUCT for file in (root / top).rglob("*.[ch]")):
        path = str(file.relative_to(root))
        if not (layer := layer_of(path)):
            yield f"{path}: its folder has no place in LAYERS, in tools/check_layers.py"
            continue
        for number, line in enumerate(file.read_text(errors="replace").split("\n"), 1):
            if (match := INCLUDE.match(line)) and (
                fault := include_fault(root, layer, match[1], match[2])
            ):
                yield f"{path}:{number}: {fault}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    found = list(faults(root))
    if not (root / "userspace").is_dir():
        found.append(f"{root} is not a checkout. usage: tools/check_layers.py [CHECKOUT]")
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
