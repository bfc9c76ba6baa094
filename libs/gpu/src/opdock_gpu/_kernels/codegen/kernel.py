"""Put a signature and a body together."""

from collections.abc import Iterable

from opdock_gpu._kernels.codegen.blocks import block
from opdock_gpu._kernels.codegen.elementwise import elementwise_body
from opdock_gpu._kernels.codegen.operands import start_type
from opdock_gpu._kernels.codegen.rows import rows_body
from opdock_gpu._kernels.launch_config import Variant

_INTEGERS = {32: "int", 64: "long long"}


def kernel_source(name: str, variant: Variant, declarations: Iterable[str]) -> str:
    """Write a kernel. It takes a pointer for each access, any fault flag, then `declarations`."""
    formula, integer = variant.formula, _INTEGERS[variant.index_bits]
    pointers = [f"{start_type(formula, n)} p{n}" for n in range(len(formula.accesses))]
    fault = ["unsigned char* fault"] * any(term.op == "gather" for term in formula.terms)
    parameters = ", ".join([*pointers, *fault, *declarations])
    head = f'extern "C" __global__ void __launch_bounds__({variant.threads}) {name}({parameters})'
    body = rows_body(variant) if formula.reduces else elementwise_body(variant)
    types = [f"using Count = unsigned {integer};", f"using Offset = {integer};"]
    # Inside ours, so that our `load` or `maximum` hides any that a vendor declares.
    return "\n".join(
        [*block(f"namespace opdock::generated::for_{name}", [*types, *block(head, body)]), ""]
    )
