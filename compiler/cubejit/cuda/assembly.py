"""An operation's PTX as an asm statement, with a constraint for each register of its operands."""

import json
import re

from cubejit.ir.nodes import Address, Operation, Registers, Value
from cubejit.ir.types import Type

_PLACEHOLDER = re.compile(r"\$(?:\{(\w+)\}|(\d+|r\b))")


def asm_statement(operation: Operation) -> str:
    op, operands, result, fields, _ = operation
    values = {str(position): operand for position, operand in enumerate(operands)}
    outputs = {key: ("+", value) for key, value in values.items() if isinstance(value, Registers)}
    inputs = {key: ("", value) for key, value in values.items() if key not in outputs}
    is_narrow = result is not None and result.type.bytes == 1  # a register has 16 bits or more
    written = {} if result is None else {"r": ("=", Value(result.type, "narrow") if is_narrow else result)}

    spelled = {name: str(field) for name, field in fields.items()} | {"T": str(getattr(result, "type", ""))}
    before = after = ""
    constraints: list[list[str]] = [[], []]
    for listed, group in zip(constraints, (written | outputs, inputs), strict=True):
        for key, (mode, value) in group.items():
            first, registers = sum(map(len, constraints)), _registers(value, is_result=mode == "=")
            listed += [f'"{mode}{letter}"({place})' for letter, place in registers]
            spelled[key] = ", ".join(f"%{first + at}" for at in range(len(registers)))
            if value.type.is_bool:  # C++ has no constraint for a predicate
                number, spelled[key] = spelled[key], f"predicate_{key}"
                before += f".reg .pred predicate_{key}; " + (
                    "" if mode else f"setp.ne.u16 predicate_{key}, {number}, 0; "
                )
                after += f" selp.u16 {number}, 1, 0, predicate_r;" if mode else ""

    text = _PLACEHOLDER.sub(lambda found: spelled[found[1] or found[2]], (op.ptx or "").replace("%", "%%"))
    text = json.dumps(f"{{ {before}{text}{after} }}" if before else text)
    clobber = ' : "memory"' if op.touches_memory and not op.is_pure else ""
    statement = f"asm{'' if op.is_pure else ' volatile'}({text} : {' : '.join(map(', '.join, constraints))}{clobber});"
    return f"{{ u16 narrow; {statement} {result.name} = narrow; }}" if result is not None and is_narrow else statement


def _registers(value: Value, is_result: bool) -> list[tuple[str, str]]:
    """Each one's constraint and C++ expression. Lanes under 32 bits share registers."""
    type, name = value.type, value.name
    if isinstance(value, Address):
        return [("r", f"SHARED({name})") if value.is_shared else ("l", name)]
    if isinstance(value, Registers):
        return [(_letter(type), f"{name}_{at}") for at in range(value.count)]
    if type.width == 1:
        return [(_letter(type), f"u16({name})" if type.bytes == 1 and not is_result else name)]
    if type.bits >= 32:
        return [(_letter(type), f"{name}[{lane}]") for lane in range(type.width)]
    if type.bytes == 2:
        return [("h", f"*(u16*)&{name}")]
    return [("r", f"((u32*)&{name})[{at}]") for at in range(type.bytes // 4)]


def _letter(type: Type) -> str:
    return {32: "fr", 64: "dl"}.get(type.bits, "hh")[type.kind != "f"]
