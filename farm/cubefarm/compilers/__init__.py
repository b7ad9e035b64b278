"""One adapter for each compiler that variants may use. No other part of the farm tells them apart."""

import sys

from cubefarm.compilers.base import Compiler
from cubefarm.compilers.cubejit import CubejitCompiler
from cubefarm.compilers.others import OTHERS
from cubefarm.compilers.triton import TRITON

COMPILERS: tuple[Compiler, ...] = (CubejitCompiler(), TRITON, *OTHERS)


def imported_compilers() -> list[Compiler]:
    return [compiler for compiler in COMPILERS if sys.modules.get(compiler.package)]
