"""The builder of the kernel that is being traced, through which types and values reach their operators."""

from contextvars import ContextVar
from typing import Any

active_builder: ContextVar[Any] = ContextVar("builder", default=None)


def required_builder() -> Any:
    kernel = active_builder.get()
    if kernel is None:
        raise RuntimeError("this works only inside a @cubejit.kernel")
    return kernel
