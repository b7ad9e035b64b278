"""Moves Triton's compiles to the children that build. They fill Triton's own cache, which the launch then hits."""

import json
import pickle
import sys
from functools import partial
from importlib import import_module
from typing import Any

from cubefarm.bench.builds import Builds
from cubejit import CompileError
from cubejit.program import digest_of


def take_over(builds: Builds) -> None:
    import triton

    def before_compile(*, fn: Any, compile: dict[str, Any], **_: Any) -> None:
        target = fn.jit_function.device_caches[compile["device"]][2]
        options = json.loads(compile["specialization_data"])["options"]
        source = compile["signature"], compile["constants"], compile["configs"][0]
        build = partial(_compile, fn.module, fn.name, source, target, options)
        try:
            pickle.dumps(build)
        except (pickle.PicklingError, TypeError, AttributeError):  # then it compiles here, at the launch
            return
        builds.require(digest_of(repr((fn.module, compile["specialization_data"], target)).encode()), build)

    triton.knobs.runtime.jit_cache_hook = before_compile


def exceeds_device(error: BaseException) -> bool:
    return "triton" in sys.modules and isinstance(error, sys.modules["triton"].OutOfResources)


def _compile(module: str, name: str, source: tuple, target: Any, options: dict[str, Any]) -> None:
    import triton

    kernel = getattr(import_module(module), name, None)
    while kernel is not None and not isinstance(kernel, triton.JITFunction):  # under autotune or heuristics
        kernel = getattr(kernel, "fn", None)
    if kernel is None:  # made inside a function
        return
    options = {option: _as_tuples(value) for option, value in options.items()}
    try:
        triton.compile(triton.compiler.ASTSource(kernel, *source), target, options)
    except Exception as error:
        raise CompileError(str(error.__cause__ or error)) from None


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
