"""Words an error in a kernel for its author, and finds its operand in the text that they wrote."""

import ast
from itertools import islice
from traceback import walk_tb
from types import FrameType, TracebackType
from typing import Any

from cubejit.frontend.rewriting import Role
from cubejit.frontend.syntax import Definition, code_of
from cubejit.ir.values import ComptimeNeeded, Value, known_integer
from cubejit.ops.memory import Array

_INSTEAD_OF = {
    "ndim": "use .rank",
    "dtype": "use .type",
    "astype": "call a type, as in cubejit.f32(x)",
    "item": "use int() or float()",
}


def cause_of(error: Exception, definition: Definition, scope: dict[str, Any]) -> str:
    if isinstance(error, ComptimeNeeded):
        return _with_operand(error, definition, scope)
    if isinstance(error, AttributeError) and isinstance(error.obj, (Value, Array)):
        remedy = _INSTEAD_OF.get(error.name or "", "a kernel works on elements and lines, with cubejit's operations")
        return f"{error.obj} has no .{error.name}; {remedy}"
    is_ours = type(error).__module__.startswith("cubejit.")
    return str(error) if is_ours else f"{type(error).__name__}: {error}"


def _with_operand(error: ComptimeNeeded, definition: Definition, scope: dict[str, Any]) -> str:
    """The error's message, with the source of its run-time operand where that can be found."""
    suspects = _suspects(error.__traceback__, definition, scope)
    named = [text for text, value in suspects if value is error.value]
    named += [text for text, value in suspects if value.type is error.value.type]
    return f"`{named[0]}` is {error.value}, but {error.problem}" if named else str(error)


def _suspects(traceback: TracebackType | None, definition: Definition, scope: dict) -> list[tuple[str, Value]]:
    """The run-time values in the expression that failed, outermost first. The trace is lost, so it may run again."""
    frames = [frame for frame, _ in walk_tb(traceback) if frame.f_globals is scope]
    if not frames or not (source := _failed_source(frames[-1], definition)):
        return []
    try:
        nodes = list(ast.walk(ast.parse(f"({source})", mode="eval").body))
    except SyntaxError:  # a whole statement
        return []
    found = []
    scope.update(frames[-1].f_locals)
    for text in [ast.unparse(node) for node in nodes if isinstance(node, ast.expr)]:
        try:
            code = code_of(ast.parse(text, mode="eval").body, definition.path, Role.VALUE)
            value = eval(code, scope)
        except Exception:  # the failure itself, or a part that means nothing alone
            continue
        if isinstance(value, Value) and known_integer(value) is None:
            found.append((text, value))
    return found


def _failed_source(frame: FrameType, definition: Definition) -> str:
    first, last, start, end = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    if first is None or last is None or start is None:
        return ""
    lines = [line.encode() for line in definition.lines[first - 1 : last]]  # columns count bytes
    lines[-1] = lines[-1][:end]
    return b"".join(lines)[start:].decode(errors="replace")
