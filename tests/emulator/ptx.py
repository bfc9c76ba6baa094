"""Turn a module of PTX into C: its variables, its functions, and their statements."""

import collections
import itertools
import re
import struct

from emulator.instructions import Instruction, bits_of, declarations, to_c

_IGNORED = re.compile(r"//.*|^\s*\.(version|target|address_size|loc|file|pragma)\b.*", re.MULTILINE)
_FUNCTION = re.compile(
    r"\.(?P<kind>entry|func)\s*(?:\((?P<result>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"(?:\((?P<parameters>[^)]*)\))?[^;{]*(?P<end>[;{])"
)
_VARIABLE = re.compile(
    r"\.(?P<space>shared|local|param|global|const)\s+(?:\.align\s+\d+\s+)?\.(?P<type>\w+)\s+"
    r"(?:\.\w+\s+(?:\d+\s+)?)*(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?(?:\s*=\s*\{?(?P<values>[^;}]*))?"
)
_STATEMENT = re.compile(r"[{}]|[\w$]+:(?!:)|[^\s;{}][^;]*;")
_SPECIAL = {
    "%laneid": "t->laneid",
    "%lanemask_lt": "((1u << t->laneid) - 1)",
    "WARP_SZ": "32",
    **{
        f"%{name}.{axis}": f"{'t->' * (name == 'tid')}{name}[{i}]"
        for name in ("tid", "ntid", "ctaid", "nctaid")
        for i, axis in enumerate("xyz")
    },
}
#: Where shared memory of no stated size starts.
_DYNAMIC_SHARED = 1 << 16


def identifier(name):
    return "ptx_" + re.sub(r"\W", "_", name)


def _size(variable):
    return bits_of(variable["type"]) // 8 * int(variable["count"] or 1)


class _Scope:
    """Gives each name as a C expression. A register or a local variable is part of the frame."""

    def __init__(self):
        self.names = collections.ChainMap(dict(_SPECIAL))
        self.frame_words = self._shared_bytes = 0
        self._labels = itertools.count()

    def new_label(self):
        return f"resume{next(self._labels)}"

    def __getitem__(self, operand):
        if operand in self.names:
            return self.names[operand]
        if operand.startswith("!"):
            return f"!{self[operand[1:]]}"
        if "+" in operand:
            return f"({' + '.join(self[part.strip()] for part in operand.split('+'))})"
        if re.fullmatch(r"0[fFdD][0-9a-fA-F]{8,16}", operand):
            return f"0x{operand[2:]}ull"
        if re.fullmatch(r"-?\d+\.\d*", operand):
            return f"{struct.unpack('I', struct.pack('f', float(operand)))[0]}ull"
        if re.match(r"-?\d", operand):
            return f"({operand.rstrip('U')}ull)"
        return identifier(operand)

    def declare_registers(self, text, used):
        for name in re.findall(r"[%\w$]+(?:<\d+>)?", re.sub(r"\.reg\s*\.\w+", "", text)):
            stem, _, count = name.rstrip(">").partition("<")
            numbered = (f"{stem}{i}" for i in range(int(count or 0)))
            for register in used.intersection(numbered) if count else [name]:
                self.names[register] = f"r[{self.frame_words}]"
                self.frame_words += 1

    def declare(self, variable):
        """Return the C definition, if the variable needs one."""
        name, size = variable["name"], -(-_size(variable) // 16) * 16
        if variable["space"] == "shared":
            self.names[name] = str(
                _DYNAMIC_SHARED if variable["count"] == "" else self._shared_bytes
            )
            self._shared_bytes += size
        elif variable["space"] in ("local", "param"):
            self.frame_words += self.frame_words % 2
            self.names[name] = f"(u64)&r[{self.frame_words}]"
            self.frame_words += size // 8
        else:
            self.names[name] = f"(u64){identifier(name)}"
            values = [self[x.strip()] for x in (variable["values"] or "0").split(",")]
            array = f"u{bits_of(variable['type'])} {identifier(name)}[{variable['count'] or 1}]"
            return f"static _Alignas(16) {array} = {{{', '.join(values)}}};"
        return ""


def _statement(text, scope, used):
    if text in "{}":
        scope.names = scope.names.new_child() if text == "{" else scope.names.parents
        return ""
    if text.endswith(":"):
        return f"{identifier(text[:-1])}:;"
    if text.startswith(".reg"):
        scope.declare_registers(text, used)
        return ""
    if variable := _VARIABLE.match(text):
        return scope.declare(variable)
    guard, name, operands = re.fullmatch(r"(?:@(\S+)\s+)?([^\s;]+)\s*([^;]*);", text).groups()
    try:
        code = to_c(Instruction(name, operands, scope))
    except (KeyError, ValueError, IndexError) as error:
        raise NotImplementedError(f"The emulator lacks this instruction: {text}") from error
    return f"if ({scope[guard]}) {{ {code} }}" if guard else f"{{ {code} }}"


def _function(header, body, scope):
    """A function takes the addresses of its parameters, and last that of its result."""
    name, used = identifier(header["name"]), set(re.findall(r"[%\w$]+", body))
    formals = _VARIABLE.finditer(f"{header['parameters'] or ''}, {header['result'] or ''}")
    scope.names = scope.names.new_child({x["name"]: f"(u64)p[{i}]" for i, x in enumerate(formals)})
    # The first word is the carry flag.
    scope.frame_words = 1
    code = "\n".join(_statement(text, scope, used) for text in _STATEMENT.findall(body))
    scope.names, words = scope.names.parents, scope.frame_words + scope.frame_words % 2
    if header["kind"] == "func":
        assert "WAIT" not in code, f"The emulator cannot wait inside the function {name}"
        return f"static void {name}(Thread *t, void **p) {{ _Alignas(16) u64 r[{words}];\n{code}}}"
    start = (
        "u64 *r = t->frame; if (t->resume) goto *t->resume;"
        if "WAIT" in code
        else "u64 *r = t->frame;"
    )
    return (
        f"static void {name}(Thread *t, void **p) {{ {start}\n{code}}}\n"
        f"Kernel kernel_{header['name']} = {{{name}, {words}}};"
    )


def _end_of_block(text, start):
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise ValueError("A function of the PTX does not end.")


def translate(text):
    """Each kernel becomes a `Kernel` named kernel_NAME."""
    text, scope, position = _IGNORED.sub("", text), _Scope(), 0
    parts = [declarations()]
    while header := _FUNCTION.search(text, position):
        parts += map(scope.declare, _VARIABLE.finditer(text, position, header.start()))
        position = header.end()
        if header["end"] == ";":
            parts.append(f"static void {identifier(header['name'])}(Thread *, void **);")
        else:
            position = _end_of_block(text, position)
            parts.append(_function(header, text[header.end() : position], scope))
    return "\n".join(parts)
