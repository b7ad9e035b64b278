"""`python -m cubefarm.cluster.with_devices ray start ...` runs that command, told of the devices that it may use.

Ray itself counts every core of the machine, whatever a job was given, and counts a GPU that MIG has split as one.
"""

import os
import sys

from cubefarm.backends import accelerators
from cubejit.cpu import host


def main() -> None:
    counts = {"CPU": host.available_threads(), "GPU": 0}
    for backend in accelerators():
        if backend.is_present():
            counts[backend.ray_resource] = len(backend.devices(1))
            os.environ.update(backend.ray_environment())
    os.execvp(sys.argv[1], [*sys.argv[1:], f"--num-cpus={counts['CPU']}", f"--num-gpus={counts['GPU']}"])


if __name__ == "__main__":
    main()
