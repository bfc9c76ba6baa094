"""For libraries that plan many calls at once, as `opdock_graph` does.

Programs and most plugins need only the names in `opdock_core` itself.
"""

from opdock_core._calls.arguments import as_array
from opdock_core._calls.dispatch import Decision, decide
from opdock_core._calls.interception import Interceptor
from opdock_core._calls.old_opsets import adapter_for
from opdock_core._calls.operation import QUIET as QUIET
from opdock_core._calls.operation import TARGET as TARGET
from opdock_core._calls.operation import BodyPlan, Operation, run_quietly, run_stepwise
from opdock_core._calls.operation import Held as Held
from opdock_core._calls.operation import KernelRun as KernelRun
from opdock_core._calls.operation import Stepwise as Stepwise
from opdock_core._calls.target import Target
from opdock_core._device.allocator import stats_of
from opdock_core._device.finalizer import finalizer as finalizer
from opdock_core._errors import did_you_mean, kernel_error
from opdock_core._errors import signal_error as signal_error
from opdock_core._errors import suppress as suppress
from opdock_core._host import ForkSafeLock as ForkSafeLock
from opdock_core._host import check_bytes, usable_cores
from opdock_core._host import limit as limit
from opdock_core._host import max_bytes as max_bytes
from opdock_core._schemas.attributes import attributes_key
from opdock_core._schemas.spec import Placeholder, spec_of
from opdock_core._schemas.standard import newest_opset
from opdock_core._schemas.standard import standard_versions as standard_versions
from opdock_core._state.kernel import Body

# What is imported above but not listed here is not stable.
__all__ = [
    "Body", "BodyPlan", "Decision", "Interceptor", "Operation", "Placeholder", "Target",
    "adapter_for", "as_array", "attributes_key", "check_bytes", "decide", "did_you_mean",
    "kernel_error", "newest_opset", "run_quietly", "run_stepwise", "spec_of", "stats_of",
    "usable_cores",
]  # fmt: skip
