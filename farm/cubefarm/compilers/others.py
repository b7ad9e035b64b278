"""Compilers that the farm leaves to work inside a variant's first run. Their time counts as compiling."""

from cubefarm.compilers.base import Compiler

OTHERS = (
    Compiler("cupy", files=("/cupy/cuda/compiler.py",), preload=("cupy",), soft_packages=("cupy", "cupyx")),
    Compiler("numba", files=("/numba/core/compiler",)),
    Compiler(
        "torch",
        files=("/torch/_dynamo/convert_frame.py", "/torch/_inductor/compile_fx.py", "/torch/utils/cpp_extension.py"),
        preload=("torch",),
    ),
)
