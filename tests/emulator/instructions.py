"""Each instruction of PTX that NVRTC emits for CuPy's kernels and ours, as C."""

import re

_TYPE = re.compile(r"[bus](8|16|32|64|128)|b?f16(x2)?|f32|f64|pred")
_FLOATS = ("f16", "bf16", "f32", "f64")
_FLOAT_OPS = [
    *("add", "sub", "mul", "div", "rcp", "fma", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos"),
    *("tanh", "neg", "abs", "copysign", "min", "max"),
]
_BIT_OPS = ["popc", "clz", "bfind", "bfind_shiftamt", "brev", "lop3", "bfi", "bfe", "prmt"]
_FLAGS = {
    **{f"r{mode}{i}": f"R{mode.upper()}" for mode in "nzmp" for i in ("", "i")},
    "ftz": "FTZ",
    "sat": "SAT",
    "NaN": "KEEPS_NAN",
}
#: `a` and `b` have the instruction's type. `wide` is 128 bits of its signedness.
_INTEGER_OPS = {
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "not": "~{a}",
    "neg": "-{a}",
    "abs": "{a} < 0 ? -{a} : {a}",
    "min": "{a} < {b} ? {a} : {b}",
    "max": "{a} > {b} ? {a} : {b}",
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "div": "{b} ? ({wide}){a} / {b} : -1",
    "rem": "{b} ? ({wide}){a} % {b} : -1",
    "exch": "{b}",
    "cas": "{a} == {b} ? {c} : {a}",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_CONNECTIVES = {"and": "&", "or": "|", "xor": "^"}
_TESTS = {"finite": "isfinite", "infinite": "isinf", "notanumber": "isnan"}
_CARRY = "r[0]"

_translators = {}


def bits_of(type):
    return 32 if type.endswith("x2") else 8 if type == "pred" else int(re.search(r"\d+", type)[0])


def _c_type(type):
    return f"{'s' if type[0] == 's' else 'u'}{bits_of(type)}"


def _items(operand):
    """The parts of a vector or of a list of arguments."""
    return [part.strip() for part in operand.strip("{}() \n\t").split(",") if part.strip()]


class Instruction:
    """`self[i]` is the raw bits of an operand, in C. The first operand is mostly the result."""

    def __init__(self, name, operands, scope):
        self.op, *self.modifiers = name.split(".")
        self.operands = [x.strip() for x in re.findall(r"(?:\{[^}]*}|\([^)]*\)|[^,])+", operands)]
        self.types = [x for x in self.modifiers if _TYPE.fullmatch(x)]
        self.type = self.types[-1] if self.types else None
        self.scope = scope

    def __contains__(self, modifier):
        return modifier in self.modifiers

    def __getitem__(self, position):
        return self.scope[self.operands[position]] if position < len(self.operands) else "0"

    def how(self, type=None):
        flags = [_FLAGS[modifier] for modifier in self.modifiers if modifier in _FLAGS]
        return "|".join([(type or self.type).upper(), *flags])

    def value(self, position, type=None):
        if (type := type or self.type) in _FLOATS:
            return f"unpack({self[position]}, {self.how(type)})"
        return f"({_c_type(type)})({self[position]})"

    def gives(self, value, type=None):
        return f"{self[0]} = ({_c_type(type or self.type)})({value});"

    def pointer(self, operand, count=1):
        address = self.scope[operand.strip("[]")]
        if "shared" in self:
            address = f"(u64)shared + (u32)({address})"
        if "param" not in self:
            address = f"aligned({address}, {bits_of(self.type) // 8 * count})"
        return f"{_c_type(self.type)} *at = (void *)({address});"

    def wait(self, why):
        return f"WAIT({why}, {self.scope.new_label()})"


def translates(*ops):
    return lambda function: _translators.update(dict.fromkeys(ops, function))


def declarations():
    floats = (f"u64 float_{op}(int, u64, u64, u64);" for op in _FLOAT_OPS)
    return "".join([*floats, *(f"u64 bits_{op}(int, int, u64, u64, u64, u64);" for op in _BIT_OPS)])


def to_c(x):
    op = "fma" if x.op == "mad" else x.op
    if op in _FLOAT_OPS and x.type in _FLOATS:
        return f"{x[0]} = float_{op}({x.how()}, {x[1]}, {x[2]}, {x[3]});"
    if op in _FLOAT_OPS and x.type.endswith("x2"):
        raise ValueError("Pairs of floats are only moved and converted.")
    return _translators[x.op](x)


@translates("bra")
def _branch(x):
    return f"goto {x[0]};"


@translates("ret", "exit")
def _leave(x):
    return "return;"


@translates("trap")
def _trap(x):
    return 'fault = "trap"; return;'


@translates("membar", "fence", "prefetch")
def _nothing(x):
    return ""


@translates("call")
def _call(x):
    results = _items(x.operands.pop(0)) if x.operands[0].startswith("(") else []
    name, *arguments = x.operands
    if name in ("__assertfail", "vprintf"):
        return 'fault = "an assertion failed";'
    addresses = [f"(void *){x.scope[each]}" for each in [*_items("".join(arguments)), *results]]
    return f"{x.scope[name]}(t, (void *[]){{{', '.join([*addresses, '0'])}}});"


@translates("bar", "barrier")
def _barrier(x):
    if "red" in x:
        raise ValueError("A barrier cannot reduce.")
    return x.wait("AT_WARP" if "warp" in x else "AT_BARRIER")


@translates("shfl")
def _shuffle(x):
    result, _, predicate = x.operands[0].partition("|")
    inside = f"&{x.scope[predicate]}" if predicate else "0"
    read = f"shuffle_{x.modifiers[1]}(t, {x[2]}, {x[3]}, {inside})"
    return f"t->offered = {x[1]}; {x.wait('AT_WARP')} {x.scope[result]} = {read};"


@translates("vote")
def _vote(x):
    # All agree where none disagrees.
    negation = "!" * ("all" in x)
    outcome = f"{negation}{'!!' * ('any' in x)}ballot(t, {x[2]})"
    return f"t->offered = {negation}({x[1]}); {x.wait('AT_WARP')} {x[0]} = {outcome};"


@translates("ld", "ldu")
def _load(x):
    registers = _items(x.operands[0])
    loads = (f"{x.scope[name]} = at[{i}];" for i, name in enumerate(registers) if name != "_")
    return x.pointer(x.operands[1], len(registers)) + "".join(loads)


@translates("st")
def _store(x):
    registers = _items(x.operands[1])
    stores = (f"at[{i}] = {x.scope[name]};" for i, name in enumerate(registers))
    return x.pointer(x.operands[0], len(registers)) + "".join(stores)


@translates("atom", "red")
def _atomic(x):
    """Threads take turns, so every update is atomic."""
    first = int(x.op == "atom")
    op = next(modifier for modifier in x.modifiers if modifier in _INTEGER_OPS)
    if x.type in _FLOATS:
        new = f"float_{op}({x.how()}, old, {x[first + 1]}, 0)"
    else:
        new = _INTEGER_OPS[op].format(a="old", b=x.value(first + 1), c=x.value(first + 2))
    update = f"{_c_type(x.type)} old = *at; *at = {new};"
    return x.pointer(x.operands[first]) + update + f"{x[0]} = old;" * first


@translates("cvta")
def _change_space(x):
    """An address in shared memory is an offset. Every other is the host's."""
    return f"{x[0]} = {x[1]} {'-' if 'to' in x else '+'} {'(u64)shared' if 'shared' in x else 0};"


@translates("mov")
def _move(x):
    targets, sources = map(_items, x.operands)
    width = bits_of(x.type) // max(len(targets), len(sources))
    if len(targets) > 1:
        parts = ((name, f"(u{width})(whole >> {i * width})") for i, name in enumerate(targets))
        return f"u64 whole = {x[1]};" + "".join(
            f"{x.scope[k]} = {v};" for k, v in parts if k != "_"
        )
    parts = (f"(u64)(u{width}){x.scope[name]} << {i * width}" for i, name in enumerate(sources))
    return f"{x.scope[targets[0]]} = {'!!' * (x.type == 'pred')}({' | '.join(parts)});"


@translates("selp")
def _select(x):
    return f"{x[0]} = {x[3]} ? {x[1]} : {x[2]};"


@translates("cvt")
def _convert(x):
    target, source = x.types
    if target.endswith("x2"):
        high, low = (f"pack({x.value(i)}, {x.how(target[:-2])})" for i in (1, 2))
        return f"{x[0]} = {high} << 16 | {low};"
    value = x.value(1)
    if source not in _FLOATS:
        if "sat" in x:
            raise ValueError("Integers do not saturate.")
        return x.gives(
            f"pack_integer({value}, {x.how(target)})" if target in _FLOATS else value, target
        )
    if any(modifier in x for modifier in ("rni", "rzi", "rmi", "rpi")):
        value = f"to_integral({value}, {x.how()})"
    if target in _FLOATS:
        return f"{x[0]} = pack({value}, {x.how(target)});"
    return f"{x[0]} = saturated({value}, {bits_of(target)}, {int(target[0] == 's')}, {x.how()});"


@translates("setp", "set")
def _compare(x):
    relation, (a, b) = x.modifiers[0], (x.value(1), x.value(2))
    unordered = f"__builtin_isunordered({a}, {b})" if x.type in _FLOATS else "0"
    if relation in ("nan", "num"):
        holds = f"{'!' * (relation == 'num')}{unordered}"
    else:
        holds = f"{unordered} ? {int(relation[2:] == 'u')} : {a} {_COMPARISONS[relation[:2]]} {b}"
    if len(x.operands) > 3:
        holds = f"({holds}) {_CONNECTIVES[x.modifiers[1]]} ({x[3]})"
    if x.op == "setp":
        return f"{x[0]} = {holds};"
    result = x.types[0]
    return x.gives(
        f"pack({holds}, {result.upper()})" if result in _FLOATS else f"-({holds})", result
    )


@translates("testp")
def _classify(x):
    return f"{x[0]} = !!__builtin_{_TESTS[x.modifiers[0]]}({x.value(1)});"


def _wide(x):
    return f"{_c_type(x.type)[0]}128"


def _with_carry(x, a, sign, b):
    width = bits_of(x.type)
    carry = _CARRY if x.op.endswith("c") else "0"
    total = f"u128 sum = (u128)(u{width})({a}) {sign} (u{width})({b}) {sign} {carry};"
    return total + x.gives("sum") + f"{_CARRY} = sum >> {width} & 1;" * ("cc" in x)


@translates(*_INTEGER_OPS, "addc", "subc")
def _integer(x):
    if x.type == "pred":
        logic = f"!{x[1]}" if x.op == "not" else f"!!{x[1]} {_CONNECTIVES[x.op]} !!{x[2]}"
        return f"{x[0]} = {logic};"
    if "cc" in x or x.op in ("addc", "subc"):
        return _with_carry(x, x[1], "+" if x.op.startswith("add") else "-", x[2])
    return x.gives(_INTEGER_OPS[x.op].format(a=x.value(1), b=x.value(2), wide=_wide(x)))


@translates("mul", "mad", "madc")
def _multiply(x):
    width = bits_of(x.type)
    product = f"(({_wide(x)}){x.value(1)} * {x.value(2)} >> {width * ('hi' in x)})"
    if "cc" in x or x.op == "madc":
        return _with_carry(x, product, "+", x[3])
    return x.gives(f"{product} + {x[3]}", f"{x.type[0]}{2 * width}" if "wide" in x else x.type)


@translates("shl", "shr")
def _shift(x):
    width, count = bits_of(x.type), x.value(2, "u32")
    direction = "<<" if x.op == "shl" else ">>"
    return x.gives(f"({_wide(x)}){x.value(1)} {direction} ({count} < {width} ? {count} : {width})")


@translates("shf")
def _funnel_shift(x):
    count = f"({x.value(3)} & 31)" if "wrap" in x else f"({x.value(3)} < 32 ? {x.value(3)} : 32)"
    pair = f"((u64){x.value(2)} << 32 | {x.value(1)})"
    return x.gives(f"{pair} << {count} >> 32" if "l" in x else f"{pair} >> {count}")


@translates(*_BIT_OPS)
def _bits(x):
    width = bits_of(x.type)
    operands = ", ".join(f"(u{width}){x[i]}" for i in range(1, 5))
    name = x.op + "_shiftamt" * ("shiftamt" in x)
    return x.gives(f"bits_{name}({width}, {int(x.type[0] == 's')}, {operands})")
