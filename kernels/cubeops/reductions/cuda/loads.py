"""A GPU's wide load. The caller aligns it, so unlike `Array.load` it takes an array at any address."""

from functools import partial
from typing import Any

import cubejit as cj
from cubeops.parts.matrix import Matrix

LINE_BYTES = 16
_POLICY = """{ .reg .b64 first, normal; createpolicy.fractional.L2::evict_first.b64 first;
    createpolicy.fractional.L2::evict_normal.b64 normal; selp.b64 $r, first, normal, $0; }"""


def cache_policy(is_streamed: Any) -> Any:
    """From sm_80 on. What is streamed leaves L2 first, and so does not displace what others will use."""
    return cj.ptx(_POLICY, is_streamed, result=cj.u64, model=lambda is_streamed: 0, pure=True)


@cj.function
def load_line(rows: Matrix, width: int, fill: Any, policies: list, row: Any, exists: Any) -> Any:
    """The first line of a row, in whole words, with a cache policy or none."""
    source, offset = rows.data, rows.offset(cj.i64(row), 0)
    type = (cj.u8 if source.type.is_bool else source.type).line(width)
    words = cj.reinterpret(type(fill), cj.u32)
    operands = f"v{words.type.width}.b32 {{$r}}, [$0]" if words.type.width > 1 else "b32 $r, [$0]"
    text = f"ld.global.nc.L2::cache_hint.{operands}, $1;" if policies else f"ld.global.nc.{operands};"
    if exists:
        model = partial(_model, source, offset, type)
        words = cj.ptx(text, source.address(offset), *policies, result=words.type, model=model, memory=False)
    return source.type(cj.reinterpret(words, type))


def _model(source: cj.Array, offset: Any, type: cj.Type, address: Any, *policies: Any) -> Any:
    """At an address where a GPU would fault, it reads the wrong lanes."""
    misaligned_by = address % type.bytes // source.type.bytes
    return cj.reinterpret(type(source.load(offset - misaligned_by, type.width, type.width)), cj.u32)
