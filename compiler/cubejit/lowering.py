"""How an operation is spelled on each target."""

from typing import Any, NamedTuple


class Op(NamedTuple):
    """How one operation lowers to C++, where it exists, and what the simulator does for it.

    In a template {0}, {1}... are the operands, {T} is the result's type and other names are the operation's fields.
    It is an expression, or statements if it ends in a semicolon: these call the result {r}.
    PTX is full of braces, so there the same things are $0, $1, $r and ${field}.
    """

    name: str
    cpu: str | None = None
    cuda: str | None = None
    lanewise: bool = False  # the templates are for scalars, and repeat for each lane of a line
    cpu_lines: str | None = None  # takes whole vectors in place of that repetition
    cpu_support: str = ""  # declarations that the templates need
    cuda_support: str = ""
    ptx: str | None = None  # in place of `cuda`; the operands' types give the constraints
    is_pure: bool = False  # it may be moved, merged or dropped
    is_uniform: bool = False  # units that give it the same operands get the same result
    touches_memory: bool = True  # no load or store moves across it, unless it is pure
    model: str | None = None  # for the simulator, which otherwise runs `cuda`; simulator/runtime/machine.h serves it
    model_support: tuple[str, ...] = ()
    lowest_sm: int = 0
    highest_sm: int = 0
    is_specific: bool = False  # to the targets that end in a or f
    has_fallback: bool = False  # other targets get the same result from other operations

    @property
    def is_volatile_ptx(self) -> bool:
        return self.ptx is not None and not self.is_pure

    @property
    def architectures(self) -> str:
        suffix = "a" if self.is_specific else ""
        first, last = f"sm_{self.lowest_sm}{suffix}", f"sm_{self.highest_sm}{suffix}"
        if first == last:
            return first
        return f"{first} to {last}" if self.highest_sm else f"{first} or later"


def portable(name: str, template: str, support: str = "", **options: Any) -> Op:
    """A pure operation that both dialects spell alike."""
    return Op(
        name, template, template, cpu_support=support, cuda_support=support, is_pure=True, is_uniform=True, **options
    )
