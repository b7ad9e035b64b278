"""Stand-ins for the headers that a .cu file written for nvcc includes, and that NVRTC lacks or cannot compile."""

from pathlib import Path

from cubejit.program import Program

_INTEGER_TYPES = " ".join(
    f"{sign}int{size}_t"
    for sign in ("", "u")
    for size in ("ptr", "max", *(f"{kind}{bits}" for kind in ("", "_least", "_fast") for bits in (8, 16, 32, 64)))
)
_MATHS = """
abs fabs fmin fmax fmod fma floor ceil round trunc rint sqrt cbrt hypot pow exp exp2 expm1 log log2 log10 log1p erf erfc
sin cos tan asin acos atan atan2 sinh cosh tanh copysign ldexp frexp isnan isinf isfinite signbit
"""
_MATHS_CONSTANTS = """
#include <cuda/std/limits>
#ifndef INFINITY
#define INFINITY (cuda::std::numeric_limits<float>::infinity())
#endif
#ifndef NAN
#define NAN (cuda::std::numeric_limits<float>::quiet_NaN())
#endif
#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LN2 0.693147180559945309417
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.785398163397448309616
#define M_1_PI 0.318309886183790671538
#define M_2_PI 0.636619772367581343076
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.707106781186547524401
"""
_FLOAT_LIMITS = """
#define FLT_MAX 3.40282346638528860e+38f
#define FLT_MIN 1.17549435082228751e-38f
#define FLT_EPSILON 1.1920928955078125e-7f
#define FLT_MANT_DIG 24
#define DBL_MAX 1.7976931348623157e+308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.220446049250313e-16
#define DBL_MANT_DIG 53
"""
_DRIVER_TYPES = """
#include <stdint.h>
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
struct alignas(128) CUtensorMap { unsigned long long opaque[16]; };
"""
_CUB_PARTS = {
    "block/block_": "adjacent_difference discontinuity exchange histogram load merge_sort radix_rank radix_sort reduce "
    "run_length_decode scan shuffle store",
    "warp/warp_": "exchange load merge_sort reduce scan store",
    "thread/thread_": "load operators reduce scan store",
}


def _using(names: str, origin: str) -> str:
    return "".join(f"using {origin}::{name};" for name in names.split())


def _in_std(names: str, origin: str = "") -> str:
    return f"namespace std {{ {_using(names, origin)} }}"


# NVRTC has C's functions built in, so most of C's headers need only exist. libcu++ has the rest.
_C_HEADERS = {
    "assert": "",
    "float": _FLOAT_LIMITS,
    "inttypes": "#include <stdint.h>",
    "limits": "#include <cuda/std/climits>",
    "math": _MATHS_CONSTANTS + _in_std(_MATHS),
    "stdbool": "",
    "stddef": _in_std("size_t ptrdiff_t"),
    "stdint": f"#include <cuda/std/cstdint>\n{_using(_INTEGER_TYPES, 'cuda::std')}{_in_std(_INTEGER_TYPES)}",
    "stdio": _in_std("printf"),
    "stdlib": "#include <stddef.h>\n" + _in_std("abs malloc free"),
    "string": "#include <stddef.h>\n" + _in_std("memcpy memset"),
}
_HEADERS = {
    **{f"{name}.h": text for name, text in _C_HEADERS.items()},
    **{f"c{name}": f"#include <{name}.h>" for name in _C_HEADERS},
    **{
        name: f"#include <cuda/std/{name}>\nnamespace std {{ using namespace cuda::std; }}"
        for name in ("array", "limits", "tuple", "type_traits", "utility")
    },
    "cuda.h": _DRIVER_TYPES,  # the rest of it declares host functions
    # CUB's own also has the device-wide algorithms, which are host code.
    "cub/cub.cuh": "".join(
        f"#include <cub/{start}{name}.cuh>\n" for start, names in _CUB_PARTS.items() for name in names.split()
    ),
}


def stand_ins(program: Program) -> dict[bytes, bytes]:
    """The text of each, by its name. NVRTC prefers these to files, so one that the user has is left out."""
    own = {name for name in _HEADERS for folder in program.include_folders if Path(folder, name).is_file()}
    own -= {"cuda.h", "cub/cub.cuh"}  # no copy of these would compile
    return {name.encode(): f"#pragma once\n{text}\n".encode() for name, text in _HEADERS.items() if name not in own}
