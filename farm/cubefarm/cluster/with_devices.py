"""`python -m cubefarm.cluster.with_devices ray start ...` runs that command, told of the devices that it may use.

Ray itself counts every core of the machine, whatever a job was given, and counts a GPU that is split by MIG as one.
"""

import os
import sys

from cubejit.cpu.host import available_threads


def main() -> None:
    os.execvp(sys.argv[1], [*sys.argv[1:], f"--num-cpus={available_threads()}"])


if __name__ == "__main__":
    main()
