"""The requirements. In a checkout, scripts/siblings.py says where the siblings are."""

import runpy
from pathlib import Path

from setuptools import setup

HERE = Path(__file__).resolve().parent
SCRIPT = HERE / "scripts/siblings.py"
IN_CHECKOUT = not (HERE / "PKG-INFO").exists() and SCRIPT.exists()
located = runpy.run_path(str(SCRIPT))["located"] if IN_CHECKOUT else list

# All of them, even those not imported here: pip must learn of each URL before it meets a range.
SIBLINGS = [f"opdock-{name}>=0.1,<0.2" for name in ("array", "core", "cpu", "graph", "kernel")]
SIMULATOR = [f"opdock-{name}>=0.1,<0.2" for name in ("cuda", "gpu", "rocm", "simulator")]
setup(
    install_requires=[*located(SIBLINGS), "attrs>=23.2", "numpy>=2.0"],
    extras_require={
        "compare": ["onnxruntime>=1.20"],
        "dask": ["dask>=2025.1", "distributed>=2025.1"],
        "images": ["pillow>=10"],
        "simulator": located(SIMULATOR),
        # torch's exporter needs the second.
        "torch": ["torch>=2.13", "onnxscript>=0.5"],
    },
)
