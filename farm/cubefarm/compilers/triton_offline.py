"""A driver for Triton with no GPU behind it: kernels are compiled and checked against its limits, and never run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from cubefarm.compilers.base import KernelLaunch
from cubejit import Target
from cubejit.cuda.cubin import Cubin
from cubejit.devices import H100_MULTIPROCESSORS
from cubejit.program import Resources
from cubejit.target import PLANE_DIM, check_grid, three_sizes


class OfflineDriver:
    """Has the parts of Triton's `DriverBase`, and of its `utils`, that a launch and an autotuner use."""

    def __init__(self, target: Target, report: Callable[[KernelLaunch], None]) -> None:
        self._target, self._report = target, report
        self.utils = self

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._target.sm, PLANE_DIM)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": self._target.shared_bytes,
            "max_num_regs": 65536,
            "multiprocessor_count": H100_MULTIPROCESSORS,
            "warpSize": PLANE_DIM,
        }

    def get_benchmarker(self) -> Callable:
        def run_once(launch: Callable[[], None], quantiles: tuple = (), **options: Any) -> list[float]:
            launch()
            return [0.0] * len(quantiles)

        return run_once

    def load_binary(self, name: str, image: bytes, shared_bytes: int, device: int) -> tuple:
        """The module, the function, its registers, its spills in words, and its largest block."""
        cubin = Cubin(image, name)
        return cubin, cubin.resources, cubin.registers, cubin.stack_bytes // 4, cubin.max_threads

    def unload_module(self, module: Cubin) -> None:
        pass

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        return partial(self._launch, metadata)

    def _launch(self, metadata: Any, x: int, y: int, z: int, stream: int, function: Resources, *rest: Any) -> None:
        grid, block = three_sizes((x, y, z), "grid", 0), (metadata.num_warps * PLANE_DIM, 1, 1)
        self._report(KernelLaunch(metadata.name, grid, block, function._replace(shared_bytes=metadata.shared)))
        check_grid(grid)


def go_offline(target: Target, report: Callable[[KernelLaunch], None]) -> None:
    triton.knobs.runtime.interpret = False
    triton.runtime.driver.set_active(OfflineDriver(target, report))
