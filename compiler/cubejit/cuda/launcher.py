"""Launches a generated kernel on a GPU, on the current stream of its arrays' library."""

import struct
from collections.abc import Sequence

from cubejit import arrays
from cubejit.cuda import loader
from cubejit.errors import Unsupported
from cubejit.specialization import Specialization


class Launcher:
    direct = None  # no array passes without Python's checks

    def __init__(self, kernel: Specialization, gpu: int) -> None:
        self._kernel, self._function = kernel, loader.load(kernel.program, gpu)

    def launch(self, cubes: loader.Dim3, scalars: bytes, tensors: Sequence[arrays.Array]) -> None:
        kernel, words = self._kernel, []
        for tensor, array in zip(kernel.tensors, tensors, strict=True):
            words.append(address := arrays.pointer(array))
            if address % tensor.alignment:
                raise Unsupported(f"{kernel.name} needs `{tensor.name}` aligned to {tensor.alignment} bytes")
            if tensor.layout_is_read:
                words += [*array.shape, *arrays.strides(array)]
        arguments = scalars + struct.pack(f"{len(words)}q", *words)
        self._function.launch(cubes, kernel.units, kernel.shared_bytes, arrays.current_stream(tensors[0]), [arguments])
