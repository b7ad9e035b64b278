"""Poisons the arrays that code allocates, and notices writes past their ends.

An output left unwritten is then NaN, not the last variant's answer.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np

from cubefarm.backends.arrays import allocators
from cubefarm.backends.arrays.memory import span

GUARD_BYTES, POISON = 4096, 0xFF
_KEPT_BYTES, _KEPT_ARRAYS = 256 << 20, 32
_TORCH_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_TORCH_FILLED = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "full", "full_like", "new_full", "clone"}

_patterns = (0x50 + serial % 31 for serial in count())


class Guards:
    """Watches what is allocated inside `watching`, for as long as it lives."""

    def __init__(self, on_gpu: bool, keeps_temporaries: bool = False) -> None:
        """NumPy's arrays are examined as they are freed. Others, such as a workspace, must be kept for that."""
        self._on_gpu, self._kept, self._room = on_gpu, list[object](), _KEPT_BYTES * keeps_temporaries
        self._bands: list[tuple[Callable[[], Any], int]] = []  # a getter of each band, and its pattern

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._on_gpu:
                stack.enter_context(sys.modules["cupy"].cuda.using_allocator(self._cupy_allocate))
            else:
                stack.enter_context(allocators.numpy_allocator(guarding=True))
            if "torch" in sys.modules:
                stack.enter_context(_torch_mode()(self._guard_tensor))
            yield

    def damaged(self) -> bool:
        bands = [(band, pattern) for get, pattern in self._bands if (band := get()) is not None]
        return any((band != pattern).any() for band, pattern in bands) or (
            not self._on_gpu and allocators.any_damaged()
        )

    def bytes_poisoned(self) -> int:
        """So far, in NumPy arrays of this process."""
        return 0 if self._on_gpu else allocators.bytes_poisoned()

    def _watch(self, owner: Any, size: int) -> weakref.ref:
        if size < self._room and len(self._kept) < _KEPT_ARRAYS:
            self._kept.append(owner)
            self._room -= size
        return weakref.ref(owner)

    def _cupy_allocate(self, size: int) -> Any:
        cupy, pattern = sys.modules["cupy"], next(_patterns)
        memory = cupy.get_default_memory_pool().malloc(size + GUARD_BYTES)
        memory.memset_async(POISON, size)
        (memory + size).memset_async(pattern, GUARD_BYTES)
        owner = partial(cupy.ndarray, GUARD_BYTES, np.uint8, memory + size)  # it lives as long as the array
        alive = self._watch(owner, size)
        self._bands.append((lambda: (band := alive()) and band(), pattern))
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(memory.ptr, size, owner, memory.device_id), 0)

    def _guard_tensor(self, tensor: Any, poison: bool) -> None:
        storage, pattern = tensor.untyped_storage(), next(_patterns)
        size = storage.nbytes()
        storage.resize_(size + GUARD_BYTES)
        alive, uint8 = self._watch(storage, size), sys.modules["torch"].uint8
        empty = tensor.new_empty(0, dtype=uint8)
        raw = span(empty.new_empty(0).set_(storage))
        raw[size:] = pattern
        if poison:
            raw[:size] = POISON

        def band() -> Any:
            kept = alive()
            return None if kept is None or kept.nbytes() != size + GUARD_BYTES else empty.new_empty(0).set_(kept)[size:]

        self._bands.append((band, pattern))


@cache
def _torch_mode() -> type:
    import torch

    class Guarding(torch.overrides.TorchFunctionMode):
        def __init__(self, guard: Callable[[Any, bool], None]) -> None:
            super().__init__()
            self._guard = guard

        def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
            made, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
            if (name in _TORCH_EMPTY or name in _TORCH_FILLED) and not torch.compiler.is_compiling():
                plain = type(made) is torch.Tensor and made.layout is torch.strided and (made.is_cpu or made.is_cuda)
                if plain and made.numel() and made.untyped_storage().resizable() and "out" not in (kwargs or {}):
                    self._guard(made, name in _TORCH_EMPTY)
            return made

    return Guarding
