"""A checkout names its siblings by folder, since no index has them. An sdist names versions."""

import sys
from pathlib import Path

from setuptools import setup

HERE = Path(__file__).resolve().parent
IN_CHECKOUT = "sdist" not in sys.argv and not (HERE / "PKG-INFO").exists()


def sibling(folder: str) -> str:
    path, name = HERE.parent.parent / folder, f"opdock-{Path(folder).name}"
    return f"{name} @ {path.as_uri()}" if IN_CHECKOUT and path.is_dir() else f"{name}>=0.1,<0.2"


SIBLINGS = ["core", "libs/array", "libs/graph", "libs/kernel"]
setup(install_requires=[*map(sibling, SIBLINGS), "attrs>=23.2", "llvmlite>=0.50", "numpy>=2.0"])
