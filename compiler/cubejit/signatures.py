"""Has the compiler spell out the signature of a user's function, and checks a launch's arguments against it.

A type is one letter: NumPy's for a number, "v" for void, "P" for a pointer, "C" for a pointer to const and "!" for
anything else. The code that is appended to the user's file takes reserved names, since the user's defines reach it.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from cubejit import arrays
from cubejit.dtypes import dtype_name
from cubejit.errors import CompileError, Unsupported

LETTERS = {
    "void": "v", "bool": "?", "char": "b", "signed char": "b", "unsigned char": "B", "short": "h",
    "unsigned short": "H", "int": "i", "unsigned": "I", "long": "l", "unsigned long": "L", "long long": "l",
    "unsigned long long": "L", "float": "f", "double": "d",
}  # fmt: skip
# The arrays that a pointer may be given. The sign does not count, and a pointer to anything else takes any array.
_POINTEES = {
    "f": ("f32", "c64"),
    "d": ("f64", "c128"),
    **dict.fromkeys("hH", ("i16", "u16", "f16", "bf16")),
    **dict.fromkeys("iI", ("i32", "u32")),
    **dict.fromkeys("lL", ("i64", "u64")),
}
_POINTERS = {f"{name}*": letter for name, letter in LETTERS.items() if letter in _POINTEES}

_TEMPLATES = """
#line 1 "cubejit"
template <class _T> struct cubejit_letter { static constexpr char is = __is_enum(_T) && sizeof(_T) == 4 ? 'i' : '!'; };
template <class _T> struct cubejit_letter<_T*> { static constexpr char is = 'P'; };
template <class _T> struct cubejit_letter<const _T*> { static constexpr char is = 'C'; };
template <class _T> struct cubejit_pointee { static constexpr char is = '!'; };
template <class _T> struct cubejit_pointee<const _T*> : cubejit_pointee<_T*> {};
""" + "\n".join(
    f"template <> struct cubejit_{table}<{name}> {{ static constexpr char is = '{letter}'; }};"
    for table, letters in (("letter", LETTERS), ("pointee", _POINTERS))
    for name, letter in letters.items()
)
# On a CPU, `cubejit_export` gives the address, and the letters of the result, each parameter and what each points to.
_CPP_EXPORT = """
template <class _R, class... _A> static const char* cubejit_letters(_R (*)(_A...)) {
    static const char _all[] = {cubejit_letter<_R>::is, cubejit_letter<_A>::is..., cubejit_pointee<_A>::is..., 0};
    return _all;
}
extern "C" __attribute__((visibility("default"))) const char* cubejit_export(void** _address) {
    *_address = (void*)&%s;
    return cubejit_letters(&%s);
}
"""
# C has no templates, so a function with the same parameters asks each for its type.
_C_EXPORT = """
#line 1 "cubejit"
#define CUBEJIT_VALUE(_x) _Generic((__typeof__(_x)*)0, void*: 0, default: _x)
#define CUBEJIT_IS_POINTER(_x) (__builtin_classify_type(CUBEJIT_VALUE(_x)) == 5)
#define CUBEJIT_AS_VOID(_x) (1 ? __builtin_choose_expr(CUBEJIT_IS_POINTER(_x), CUBEJIT_VALUE(_x), 0) : (void*)1)
#define CUBEJIT_REST(_x) (CUBEJIT_IS_POINTER(_x) ? _Generic(CUBEJIT_AS_VOID(_x), const void*: 'C', default: 'P') : '!')
#define CUBEJIT_LETTER(_x) _Generic((__typeof__(((void)0, _x))*)0, %(letters)s, default: CUBEJIT_REST(_x))
#define CUBEJIT_POINTEE(_x) _Generic(_x, %(pointees)s, default: '!')
__attribute__((used)) static void cubejit_describe(%(parameters)s) {
    __attribute__((used)) static const char _all[] __asm__("cubejit_letters") = {%(all)s, 0};
}
__attribute__((visibility("default"))) const char* cubejit_export(void** _address) {
    extern const char cubejit_letters[] __attribute__((visibility("hidden")));
    *_address = (void*)&%(function)s;
    return cubejit_letters;
}
"""
# In a cubin, `cubejit_signature` holds the letter of each parameter, those of what they point to, and their sizes.
_CUDA_EXPORT = """
template <class... _A> struct cubejit_words {
    int _all[3 * sizeof...(_A) + 1] = {cubejit_letter<_A>::is..., cubejit_pointee<_A>::is..., (int)sizeof(_A)..., 1};
};
template <class... _A> __device__ cubejit_words<_A...> cubejit_words_of(void (*)(_A...));
__device__ decltype(cubejit_words_of(&%s)) cubejit_signature;
"""
_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"


def cpp_export(function: str) -> str:
    return _TEMPLATES + _CPP_EXPORT % (function, function)


def cuda_export(function: str) -> str:
    return _TEMPLATES + _CUDA_EXPORT % function


def c_export(function: str, preprocessed: str) -> str:
    """`preprocessed` is the file with its macros expanded, and must define the function or declare it with names."""
    head = rf"\b{re.escape(function)}\s*({_PARENTHESES})\s*"
    found = re.search(head + r"\{", preprocessed) or re.search(head + r"(?:;|__attribute__)", preprocessed)
    if not found:
        raise CompileError(f"the first file of the Source neither defines nor declares {function}")
    parameters = " ".join(found[1][1:-1].split())
    flat = re.sub(rf"__attribute__\s*{_PARENTHESES}|\[[^]]*\]", "", parameters)
    flat = re.sub(rf"\(\s*\*([^()]*)\)\s*(?:{_PARENTHESES})?", r"*\1", flat)  # of a pointer to an array or a function
    names = [word for part in flat.split(",") for word in re.findall(r"\w+", part)[-1:] if word != "void"]
    letters = [f"CUBEJIT_LETTER({each})" for each in (f"{function}({', '.join(names)})", *names)]
    pointers = {f"{qualifier}{name}": letter for name, letter in _POINTERS.items() for qualifier in ("", "const ")}
    return _C_EXPORT % {
        "letters": ", ".join(f"{name.replace('bool', '_Bool')}*: '{letter}'" for name, letter in LETTERS.items()),
        "pointees": ", ".join(f"{name}: '{letter}'" for name, letter in pointers.items()),
        "parameters": parameters,
        "all": ", ".join([*letters, *(f"CUBEJIT_POINTEE({name})" for name in names)]),
        "function": function,
    }


def refusal(name: str, wanted: str, value: Any) -> TypeError:
    given = f"a {type(value).__module__} array" if arrays.library(value) else repr(value)
    return TypeError(f"{name} must be {wanted}, not {given}")


def pointer_converter(name: str, letter: str, pointee: str, gpu: int | None) -> Callable[[Any], int]:
    """What checks the argument `name`, which must be None or an array on `gpu` or the host, and gives its address."""
    takes = _POINTEES.get(pointee)

    def address(value: Any) -> int:
        if value is None:
            return 0
        is_plain = gpu is None and type(value) is np.ndarray
        if not is_plain and not arrays.library(value):
            raise refusal(name, "an array", value)
        if not is_plain and arrays.gpu_of(value) != gpu:
            raise refusal(name, "an array in host memory" if gpu is None else f"an array on GPU {gpu}", value)
        if not is_plain and arrays.is_lazy(value):
            raise TypeError(f"{name} is a lazy view: pass .resolve_conj().resolve_neg()")
        if letter == "P" and isinstance(value, np.ndarray) and not value.flags.writeable:
            raise ValueError(f"{name} is a read-only array, and its pointer is not const")
        if takes and _name_of(value.dtype) not in takes:
            raise Unsupported(f"{name} points to {takes[0]}, and the array is {_name_of(value.dtype)}")
        return arrays.pointer(value)

    return address


def number_converter(name: str, letter: str) -> Callable[[Any], float | int]:
    """What checks that the argument `name` is a number that its type can hold."""
    if letter in "fd":

        def real(value: Any) -> float:
            if not isinstance(value, (float, int, np.floating, np.integer)):
                raise refusal(name, "a number", value)
            return float(value)

        return real
    least, most = (0, 1) if letter == "?" else (np.iinfo(letter).min, np.iinfo(letter).max)

    def integer(value: Any) -> int:
        if not isinstance(value, (int, np.integer, np.bool_)) or not least <= int(value) <= most:
            raise refusal(name, f"an integer that fits {np.dtype(letter)}", value)
        return int(value)

    return integer


@cache
def _name_of(dtype: Any) -> str:
    try:
        return dtype_name(dtype)
    except TypeError:
        return str(dtype)
