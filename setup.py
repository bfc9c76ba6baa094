"""A checkout names its siblings by folder, since no index has them. An sdist names versions."""

import sys
from pathlib import Path

from setuptools import setup

HERE = Path(__file__).resolve().parent
IN_CHECKOUT = "sdist" not in sys.argv and not (HERE / "PKG-INFO").exists()


def sibling(folder: str) -> str:
    path, name = HERE / folder, f"opdock-{Path(folder).name}"
    return f"{name} @ {path.as_uri()}" if IN_CHECKOUT and path.is_dir() else f"{name}>=0.1,<0.2"


# All five, even those not imported here: pip must learn of each folder before it meets a range.
SIBLINGS = ["core", "libs/array", "libs/graph", "libs/kernel", "plugins/cpu"]
setup(install_requires=[*map(sibling, SIBLINGS), "attrs>=23.2", "numpy>=2.0"])
