"""What a core can do at most, and how much arithmetic a model asks of it."""

import ctypes
import math
import time

import llvmlite.binding as llvm
import numpy as np

import opdock

_SUMS, _ITERATIONS = 12, 10_000_000


def peak_flops() -> float:
    """Time a loop of nothing but independent fused multiply-adds, in the widest vectors."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), features.flatten()
    )
    with llvm.create_mcjit_compiler(llvm.parse_assembly(_loop(lanes)), machine) as engine:
        engine.finalize_object()
        spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
        memory, seconds = np.zeros(lanes, np.float32), []
        for _ in range(9):
            start = time.perf_counter()
            spin(memory.ctypes.data)
            seconds.append(time.perf_counter() - start)
    return 2 * lanes * _SUMS * _ITERATIONS / min(seconds)


def _loop(lanes: int) -> str:
    v, fma = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"
    parts = [
        (f"declare {v} {fma}({v}, {v}, {v})", 1),
        ('define void @spin(ptr %p) "min-legal-vector-width"="512" {\nstart:', 1),
        (f"%x = load volatile {v}, ptr %p, align 4", 1),
        (f"%first# = load volatile {v}, ptr %p, align 4", _SUMS),
        ("br label %loop\nloop:\n%iteration = phi i64 [0, %start], [%next, %loop]", 1),
        (f"%old# = phi {v} [%first#, %start], [%new#, %loop]", _SUMS),
        (f"%new# = call {v} {fma}({v} %x, {v} %x, {v} %old#)", _SUMS),
        (f"%next = add i64 %iteration, 1\n%more = icmp ult i64 %next, {_ITERATIONS}", 1),
        ("br i1 %more, label %loop, label %end\nend:", 1),
        (f"store volatile {v} %new#, ptr %p, align 4", _SUMS),
        ("ret void\n}", 1),
    ]
    return "\n".join(text.replace("#", str(i)) for text, count in parts for i in range(count))


def model_flops(path: str, feeds: dict[str, np.ndarray]) -> int:
    """Count the multiplications and additions of matmuls and convolutions, by definition."""
    graph = opdock.load(path)
    nodes = [n for n in graph.nodes if n.op in ("Conv", "ConvTranspose", "Gemm", "MatMul")]
    names = list({name for node in nodes for name in (*node.inputs[:2], node.outputs[0])})
    values = dict(zip(names, opdock.Session(graph).run(names, feeds), strict=True))
    total = 0
    for node in nodes:
        a, b, y = (values[name] for name in (*node.inputs[:2], node.outputs[0]))
        if node.op in ("Gemm", "MatMul"):
            total += y.size * a.shape[0 if node.attributes.get("transA") else -1]
        else:
            total += (y if node.op == "Conv" else a).size * math.prod(b.shape[1:])
    return 2 * total
