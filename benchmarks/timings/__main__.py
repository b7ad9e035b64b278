"""Times each feature through each interface, beside a peer or a limit, on the CPU.

python benchmarks/timings [PART...] [--seed N]
"""

import argparse
import contextlib
import os
import tempfile

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold NumPy back
    os.environ.pop(name, None)

import calls  # noqa: E402
import commands  # noqa: E402
import untuned  # noqa: E402
import workbench  # noqa: E402
from measuring import Table  # noqa: E402

PARTS = {
    "start": commands.start,
    "inputs": calls.inputs,
    "compile": calls.compiling,
    "launch": calls.launching,
    "lookup": calls.looking_up,
    "sweep": commands.sweeping,
    "cluster": commands.on_a_cluster,
    "files": commands.files,
    "python": workbench.sweeping_from_python,
    "build": workbench.building,
    "predict": workbench.predicting,
    "application": workbench.starting_an_application,
    "matmul": untuned.matmuls,
    "reduce": untuned.reductions,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seed", type=int, default=0, help="of the untuned calls' sizes")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    untuned.sizes.seed(options.seed)
    table = Table()
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            PARTS[part](table)


main()
