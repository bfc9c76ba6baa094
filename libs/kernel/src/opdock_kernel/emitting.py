"""The IR of kernels, for a device that brings an emitter. This module is not stable yet.

A type of device runs kernels if the `Device` that it gave to `registry.add_device` has the method

    def emit_kernel(self, program: Program) -> Executable

It is called once for each function and set of argument types, with the device current. Code that
is cached on disk should be keyed by the generated source, which holds all that it depends on.

`kernel.generated_code(*arguments)` returns the `source` of the executable. A call finds its device
in the registry of the operator's kernel that makes it, or else in the global registry.
"""

from opdock_kernel._ir import (
    Access,
    Allocate,
    Apply,
    Array,
    Assign,
    AtomicAdd,
    Block,
    Body,
    Check,
    Const,
    Expression,
    Fault,
    For,
    Forever,
    If,
    Leave,
    Let,
    Libm,
    Load,
    Program,
    Size,
    Stage,
    Statement,
    Store,
    Var,
    bodies_of,
    expressions_of,
    labels_left,
    variables_in,
    walk,
    with_bodies,
)
from opdock_kernel._launch import Executable, fault_error, grid_of

__all__ = [
    "Access",
    "Allocate",
    "Apply",
    "Array",
    "Assign",
    "AtomicAdd",
    "Block",
    "Body",
    "Check",
    "Const",
    "Executable",
    "Expression",
    "Fault",
    "For",
    "Forever",
    "If",
    "Leave",
    "Let",
    "Libm",
    "Load",
    "Program",
    "Size",
    "Stage",
    "Statement",
    "Store",
    "Var",
    "bodies_of",
    "expressions_of",
    "fault_error",
    "grid_of",
    "labels_left",
    "variables_in",
    "walk",
    "with_bodies",
]
