"""Puts Python functions into the table of C functions that a Cython module exports."""

import ctypes
import inspect
import traceback

from pretend.gpu import CudaError

Address = ctypes.c_size_t  # a pointer or a handle
_UNKNOWN_ERROR = 999

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))


def as_c(function):
    """Its annotations are its C types, and it may leave out the last parameters. It fails by raising CudaError."""
    types = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]

    def call(*arguments):
        try:
            function(*arguments)
        except CudaError as error:
            return error.args[0]
        except Exception:
            traceback.print_exc()
            return _UNKNOWN_ERROR
        return 0

    pointer = ctypes.CFUNCTYPE(ctypes.c_int, *types)(call)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pointer))  # CuPy frees things while Python exits
    return pointer


def replace(module, functions):
    """Names that the module lacks are passed over. Its other functions stay, and fail for want of a driver."""
    table = module.__pyx_capi__
    for name in functions.keys() & table.keys():
        address = ctypes.cast(as_c(functions[name]), ctypes.c_void_p)
        table[name] = _new_capsule(address, _capsule_name(table[name]), None)


def succeed():
    pass
