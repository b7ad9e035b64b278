"""With this folder on PYTHONPATH, every Python process has pretend GPUs, on which the real CuPy runs.

CuPy and cubejit reach CUDA through the function tables of cuda-bindings and nvmath. Those tables are pointed at
the Python in `pretend/` as they are imported. CUDA_VISIBLE_DEVICES says which GPUs there are.
"""

import importlib
import importlib.abc
import importlib.util
import sys

# A module, and the one in `pretend` whose `install` is called once it has been imported.
INSTALLERS = {
    "cuda.bindings.cydriver": "driver",
    "cuda.bindings.cyruntime": "runtime",
    "nvmath.bindings.cycublas": "cublas",
    "cupy": "values",
    "cubefarm.backends.cuda.visible": "device_files",
}


class Installing(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if not (installer := INSTALLERS.pop(name, None)):
            return None
        spec = importlib.util.find_spec(name)
        INSTALLERS[name] = installer
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_install(module):
            execute(module)
            importlib.import_module(f"pretend.{installer}").install(module)

        spec.loader.exec_module = execute_and_install
        return spec


sys.meta_path.insert(0, Installing())
