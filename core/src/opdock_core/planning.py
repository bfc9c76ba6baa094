"""For libraries that plan many calls at once, as `opdock_graph` does.

Programs and most plugins need only the names in `opdock_core` itself.
"""

from opdock_core._adapters import adapter_for
from opdock_core._arguments import as_array
from opdock_core._attributes import attributes_key
from opdock_core._dispatch import Decision, decide
from opdock_core._errors import did_you_mean, kernel_error
from opdock_core._interception import Interceptor
from opdock_core._kernel import Body
from opdock_core._limits import check_bytes as check_bytes
from opdock_core._limits import limit as limit
from opdock_core._limits import usable_cores as usable_cores
from opdock_core._memory import stats_of
from opdock_core._operation import BodyPlan, Operation, run_quietly, run_stepwise
from opdock_core._spec import Placeholder, spec_of
from opdock_core._standard import newest_opset
from opdock_core._target import Target

# `check_bytes`, `limit` and `usable_cores` serve opdock's own libraries, and are not stable.
__all__ = [
    "Body",
    "BodyPlan",
    "Decision",
    "Interceptor",
    "Operation",
    "Placeholder",
    "Target",
    "adapter_for",
    "as_array",
    "attributes_key",
    "decide",
    "did_you_mean",
    "kernel_error",
    "newest_opset",
    "run_quietly",
    "run_stepwise",
    "spec_of",
    "stats_of",
]
