"""cubefarm looks for /dev/nvidia0 before it asks the driver."""

import os


def install(module):
    module.glob = lambda pattern: [os.devnull]
