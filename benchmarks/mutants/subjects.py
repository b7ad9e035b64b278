"""The variants that are mutated, each with the call that is swept."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import judge
import numpy as np

import cubefarm as cf
import cubeops

_EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@dataclass(frozen=True)
class Subject:
    """A variant in a folder of source files. A copy of that folder is a package, which may have a mutation."""

    name: str
    folder: Path
    files: list[str]  # in which lines are mutated
    op: str  # the name of the set
    function: str  # the tunable or family: its module within the folder, and its name
    config: dict[str, Any]
    call: str  # the arguments in the call notation, with {} for each size
    sizes: tuple[int, ...]
    arguments: Callable[..., tuple]  # the same, from a maker of arrays and the sizes
    truth: Callable[..., judge.Truth]
    fixed: set[int] = field(default_factory=set)  # the places of the sizes that the key holds exactly

    @property
    def is_cubeops(self) -> bool:
        return self.folder.parent.name == "cubeops"

    @property
    def original(self) -> str:
        """The package of the copy with no mutation."""
        return f"original_{self.folder.name}"

    def copy_to(self, package: Path) -> None:
        shutil.copytree(self.folder, package, ignore=shutil.ignore_patterns("cuda", "__pycache__", "out"))
        (package / "__init__.py").touch()
        for file in package.rglob("*.py"):
            file.write_text(file.read_text().replace(f"cubeops.{self.folder.name}", package.name))

    def declared_set(self) -> cf.TunableSet:
        return getattr(cubeops if self.is_cubeops else self._module(self.original), self.op)

    def tunable(self, package: str) -> Callable:
        """With its config. One of cubeops returns a plan."""
        function = getattr(self._module(package), self.function.rpartition(".")[2])
        if self.is_cubeops:
            return partial(import_module(f"{package}.run").planned, function, "cpu", **self.config)
        return partial(function, **self.config)

    def run(self, package: str, args: tuple) -> Any:
        result = self.tunable(package)(*args)
        return result(*args) if self.is_cubeops else result

    def _module(self, package: str) -> Any:
        return import_module(f"{package}.{self.function.rpartition('.')[0]}")


def _example(name: str, function: str, op: str, other_files: tuple[str, ...] = (), **rest: Any) -> Subject:
    module = function.partition(".")[0]
    return Subject(name, _EXAMPLES / module, [f"{module}.py", *other_files], op, function, **rest)


def _convolution(tunable: str, config: dict[str, Any]) -> Subject:
    return _example(
        f"convolution_{tunable}",
        f"convolution.{tunable}",
        "conv2d",
        config=config,
        call="f32[{}, 2, {}, {}], f32[4, 2, 3, 3]",
        sizes=(4, 12, 24),
        arguments=lambda array, batch, height, width: (array(batch, 2, height, width), array(4, 2, 3, 3)),
        truth=judge.convolution,
    )


def _reduction(op: str, dtype: str, axis: int, sizes: tuple[int, int]) -> Subject:
    family, config = ("along", {"rows": 4, "fetch": 0}) if axis else ("across", {"depth": 4, "fetch": False})
    held = {"f32": np.float32, "i8": np.int8}[dtype]
    return Subject(
        f"{op}_{dtype}_{family}",
        Path(cubeops.__file__).parent / "reductions",
        [f"cpu/{family}.py", "cpu/search.py", "operations.py"],
        "reduce",
        f"cpu.{family}.{family}",
        config,
        f'{dtype}[{{}}, {{}}], "{op}", {axis}',
        sizes,
        lambda array, rows, columns: (array(rows, columns, dtype=held), op, axis),
        judge.reduction,
    )


def _product(function: str, config: dict[str, Any], sizes: tuple[int, int, int], transposed: bool = False) -> Subject:
    module, name = function.split(".")
    return Subject(
        f"matmul_{name}",
        Path(cubeops.__file__).parent / "matmuls",
        [f"cpu/{module}.py", "cpu/registers.py"],
        "matmul",
        f"cpu.{function}",
        config,
        "f32[{0}, {1}], f32[{2}, {1}].T" if transposed else "f32[{0}, {1}], f32[{1}, {2}]",
        sizes,
        lambda array, m, k, n: (array(m, k), array(n, k).T if transposed else array(k, n)),
        judge.product,
    )


_ALL = [
    _example(
        "softmax",
        "softmax.vectorised",
        "softmax",
        config={"width": 8, "rows": 8},
        call="f32[{}, {}]",
        sizes=(24, 100),
        fixed={1},
        arguments=lambda array, rows, columns: (array(rows, columns),),
        truth=judge.softmax,
    ),
    _example(
        "stencil",
        "stencil.strips",
        "star",
        ("stencil.cpp", "star.h"),
        config={"STRIP": 64, "UNROLL": 1},
        call="f32[{}, {}], [0.5, 0.25, 0.125]",
        sizes=(24, 96),
        arguments=lambda array, height, width: (array(height, width), [0.5, 0.25, 0.125]),
        truth=judge.star,
    ),
    _convolution("im2col", {"images_at_once": 4}),
    _convolution("fft", {"multiple": 8}),
    _example(
        "weighted_sum",
        "sequences.sum_in_lines",
        "fused_sum",
        config={"width": 8, "lines": 256},
        call="[f32[{0}], f32[{0}]], [0.5, 2.0]",
        sizes=(6144,),
        arguments=lambda array, size: ([array(size), array(size)], [0.5, 2.0]),
        truth=judge.weighted_sum,
    ),
    _example(
        "concatenation",
        "sequences.concat_in_lines",
        "concat",
        config={"width": 8, "lines": 256},
        call="[f32[{}], f32[{}]]",
        sizes=(6144, 1024),
        arguments=lambda array, first, second: ([array(first), array(second)],),
        truth=judge.concatenation,
    ),
    _reduction("sum", "f32", 1, (32, 192)),
    _reduction("sum", "i8", 1, (32, 384)),
    _reduction("max", "f32", 1, (32, 96)),
    _reduction("argmax", "f32", 1, (32, 384)),
    _reduction("min", "f32", 0, (48, 128)),
    _reduction("argmin", "f32", 0, (96, 32)),
    _product("dots.dots", {"rows": 4, "columns": 4}, (8, 96, 48), transposed=True),
    _product("rows.scaled_rows", {"streams": 4}, (4, 48, 384)),
    _product("tiny.tiny", {}, (96, 4, 4)),
]
SUBJECTS = {subject.name: subject for subject in _ALL}
