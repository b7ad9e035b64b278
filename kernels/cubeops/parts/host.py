"""How CPU kernels fit this machine."""

import cubejit as cj

# Waking another thread takes about as long as one thread needs for this many bytes.
_BYTES_A_THREAD = 256 << 10


def line_width(*types: cj.Type) -> int:
    """Lanes that fill a register with the widest of the types."""
    return cj.target_named("cpu").line_bytes // max(type.bytes for type in types)


def accumulator_registers() -> int:
    """Three quarters of them: the rest hold operands."""
    return cj.target_named("cpu").line_registers * 3 // 4


def useful_threads(threads: int, work_bytes: int) -> int:
    return max(1, min(threads, work_bytes // _BYTES_A_THREAD))
