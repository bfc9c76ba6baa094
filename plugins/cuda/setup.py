"""The requirements. In a checkout, scripts/siblings.py says where the siblings are."""

import runpy
from pathlib import Path

from setuptools import setup

HERE = Path(__file__).resolve().parent
SCRIPT = HERE.parent.parent / "scripts/siblings.py"
IN_CHECKOUT = not (HERE / "PKG-INFO").exists() and SCRIPT.exists()
located = runpy.run_path(str(SCRIPT))["located"] if IN_CHECKOUT else list

SIBLINGS = [f"opdock-{name}>=0.1,<0.2" for name in ("array", "core", "gpu", "graph", "kernel")]
setup(install_requires=[*located(SIBLINGS), "attrs>=23.2", "cuda-pathfinder>=1.7", "numpy>=2.0"])
