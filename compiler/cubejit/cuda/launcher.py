"""Launches a generated kernel on a GPU, on the current stream of its arrays' library."""

from collections.abc import Sequence
from typing import Any

from cubejit import arrays
from cubejit.cuda import loader
from cubejit.cuda.tensor_maps import encode
from cubejit.specialization import Specialization
from cubejit.target import Dim3
from cubejit.tensor_map import TensorMap, array_of


class Launcher:
    direct = None  # no array passes without Python's checks

    def __init__(self, kernel: Specialization, gpu: int) -> None:
        self._kernel, self._function = kernel, loader.load(kernel.program, gpu)

    def launch(self, cubes: Dim3, scalars: bytes, tensors: Sequence[Any]) -> None:
        kernel, plain = self._kernel, list(map(array_of, tensors))
        arguments = [kernel.arguments(scalars, list(map(arrays.pointer, plain)), tensors)]
        arguments += [encode(each, self._function.gpu) for each in tensors if type(each) is TensorMap]
        self._function.launch(cubes, kernel.units, kernel.shared_bytes, arrays.current_stream(plain[0]), arguments)
