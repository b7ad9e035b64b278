"""A user's own PTX."""

import re
from collections.abc import Callable
from typing import Any

from cubejit.errors import Unsupported
from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Block, Op
from cubejit.ir.types import Type, u32
from cubejit.ops.casts import cast, with_fixed_size
from cubejit.ops.memory import Pointer, address_of

__all__ = ["ptx", "shared_address"]

_PTX = Op("ptx", ptx="", has_fallback=True)
_SHARED_ADDRESS = Op("shared_address", cuda="SHARED({0})")


def ptx(
    text: str,
    *operands: Any,
    result: Type | None = None,
    model: Callable[..., Any] | None = None,
    pure: bool = False,
    memory: bool = True,
    lowest_sm: int = 0,
) -> Any:
    """Runs PTX in which $0, $1... are the operands and $r is the result. `model` stands in for it without a GPU.

    A line becomes a list of registers, a bool a predicate, and a pointer an address in its own state space.
    `pure` PTX may be moved or dropped. Without `memory`, loads and stores may move across it.
    `model` takes the same operands, and is written in the kernel language.
    """
    kernel, known = builder(), {*map(str, range(len(operands))), *(["r"] if result else [])}
    if unknown := set(re.findall(r"\$(\d+|r\b|\{\w+\})", text)) - known:
        raise ValueError(f"the PTX names ${min(unknown)}, which it was not given")
    given = [each if isinstance(each, Pointer) else with_fixed_size(each) for each in operands]
    values = [address_of(each, is_written=not pure) if isinstance(each, Pointer) else each for each in given]
    for type in filter(None, [result, *(value.type for value in values)]):
        if type.is_complex or (type.is_bool and type.width > 1):
            raise TypeError(f"PTX has no register for {type}")
    op = _PTX._replace(name=f"PTX `{text}`", ptx=text, is_pure=pure, touches_memory=memory, lowest_sm=lowest_sm)
    if not kernel.target.is_cuda:
        if not model:
            raise Unsupported(f"the CPU has no {op.name}, and it has no model")
        answer = model(*given)
        return cast(answer, result) if result else None
    block = Block(kernel.block) if model else None
    value = emit(op, result, *values, model=block)
    if model and block:
        with kernel.inside(block):
            answer = model(*given)
            if result:
                kernel.assign(value, cast(answer, result))
    return value


def shared_address(pointer: Pointer) -> Any:
    """The u32 by which PTX knows this place in shared memory."""
    return emit(_SHARED_ADDRESS, u32, address_of(pointer, "shared"))
