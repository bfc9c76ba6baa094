"""Offer a library's operators on one type of device."""

from typing import Any

from opdock_core import Registry
from opdock_gpu._dnn.activation import ActivationOperator
from opdock_gpu._dnn.convolution import ConvolutionOperator, FusedConvolutionOperator
from opdock_gpu._dnn.library import Library
from opdock_gpu._dnn.normalization import BatchNormOperator, SoftmaxOperator
from opdock_gpu._dnn.operator import Operator
from opdock_gpu._dnn.pooling import PoolingOperator
from opdock_gpu._dnn.runtime import Runtime

_FAMILIES: tuple[type[Operator[Any]], ...] = (
    ActivationOperator,
    BatchNormOperator,
    ConvolutionOperator,
    FusedConvolutionOperator,
    PoolingOperator,
    SoftmaxOperator,
)


def register(registry: Registry, device_type: str, library: Library) -> None:
    """Register a kernel for each operator that `library` can plan. This loads nothing."""
    runtime = Runtime(library)
    for alias in library.aliases:
        registry.alias_engine(device_type, alias, library.engine)
    for family in _FAMILIES:
        for op in family.ops if family.problem_type in library.planners else ():
            operator = family(runtime, op)
            registry.kernel(
                op,
                device_type,
                engine=library.engine,
                priority=family.priority,
                dtypes=library.dtypes[family.problem_type],
                accepts=operator.accepts,
            )(operator)
