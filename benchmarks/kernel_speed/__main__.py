"""Tunes cubeops' own kernels for some calls, then times them beside the libraries' and the hardware's limits.

python benchmarks/kernel_speed [FILE] [--device cpu|cuda] [--only matmul|reduce] [--type bf16|i8] [--threads 1 8]

Without FILE it takes benchmarks/models.toml. A GPU gets its matmuls in bf16, and benchmarks/large.txt besides.
"""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from on_cpu import Cpu
from on_gpu import Gpu
from table import report

import cubefarm as cf
from cubefarm.backends.cpu.cores import usable_cores
from cubefarm.calls.parse import parse_call
from cubefarm.calls.spec import Call
from cubefarm.calls.sweep_file import read_calls

FOLDER = Path(__file__).parent.parent
THREAD_VARIABLES = "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "CUBEJIT_THREADS"
KEYWORDS = {"cubeops.matmul": {"out_dtype"}, "cubeops.reduce": set()}
HOLDING_OPENBLAS_BACK = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"


def calls_of(options: argparse.Namespace) -> list[Call]:
    calls = [call for _, call in read_calls(options.file or FOLDER / "models.toml")]
    if options.device == "cuda" and not options.file:
        calls = [in_type(call, "bf16") if call.op == "cubeops.matmul" else call for call in calls]
        calls += [call for _, call in read_calls(FOLDER / "large.txt")]
    if options.type:
        calls = [in_type(call, options.type) for call in calls if call.op == "cubeops.matmul"]
    for call in calls:
        if call.op not in KEYWORDS or not dict(call.kwargs).keys() <= KEYWORDS[call.op]:
            raise cf.BadInput(f"{call} is not a call of cubeops.matmul, with out_dtype at most, or of cubeops.reduce")
    return [call for call in calls if call.op.endswith(options.only)]


def in_type(matmul: Call, dtype: str) -> Call:
    operands = ", ".join(str(replace(operand, dtype=dtype)) for operand in matmul.args)
    return parse_call(f"{matmul.op}({operands}, out_dtype=i32)" if dtype == "i8" else f"{matmul.op}({operands})")


def sweep(calls: list[Call], options: argparse.Namespace, *more: str) -> int:
    options.out.mkdir(parents=True, exist_ok=True)
    (file := options.out / "calls.txt").write_text("".join(f"{call}\n" for call in calls))
    given = [f"--out={options.out}", f"--device={options.device}", "--skip=vendor", *more]
    given += [f"--budget={options.budget}"] if options.budget else []
    return subprocess.call([sys.executable, "-m", "cubefarm", "sweep", file, *given], stdout=sys.stderr)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="a sweep file")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", choices=["matmul", "reduce"], default="")
    parser.add_argument("--type", choices=["bf16", "i8"], help="take the matmuls alone, in this type; i8 gives i32")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, usable_cores(1)}), help="on a CPU")
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="of each sweep")
    parser.add_argument("--out", type=Path, default=Path("results/models"), help="of the sweep, which resumes")
    parser.add_argument("--untuned", action="store_true", help="time the default variants, and sweep nothing")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    try:
        calls = calls_of(options)
        if options.child:
            cf.load(None if options.untuned else options.out / "tune.msgpack")
            return report(Gpu() if options.device == "cuda" else Cpu(), calls, must_be_tuned=not options.untuned)
    except cf.BadInput as error:
        sys.exit(str(error))
    status, environment = 0, {name: value for name, value in os.environ.items() if name not in HOLDING_OPENBLAS_BACK}
    for threads in map(str, options.threads if options.device == "cpu" else [1]):
        if not options.untuned and sweep(calls, options, f"--threads={threads}") not in (0, 1):
            return 2  # with 1, a call got no choice, and the table names it
        # The libraries read their number of threads as they load, so each number gets a process.
        environment |= dict.fromkeys(THREAD_VARIABLES, threads)
        status = subprocess.call([sys.executable, *sys.argv, "--child"], env=environment) or status
    return status


sys.exit(main())
