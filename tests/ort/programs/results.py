"""Save what a program found, with the name of the runtime whose sessions it has made."""

import gc
import sys

import numpy as np


def save(**found):
    """Write to the path that is the program's first argument."""
    classes = (type(each) for each in gc.get_objects())
    runtimes = {c.__module__.split(".")[0] for c in classes if c.__name__ == "InferenceSession"}
    np.savez(sys.argv[1], runtimes=sorted(runtimes), **found)
