import struct

import numpy as np
import pytest

import cubejit as cj
from cubejit import binaries
from cubejit.cpu import host
from cubejit.cuda.foreign import Signature
from cubejit.elf import Elf
from cubejit.toolchains import nvrtc


@pytest.fixture
def cpp(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/offset.h").write_text("#define OFFSET 1\n")
    (tmp_path / "near.h").write_text("#include <offset.h>\n")
    (tmp_path / "fill.cpp").write_text(
        '#include "near.h"\n'
        "template <class T> double fill(T* out, int n, float value) {\n"
        "    for (int i = 0; i < n; i++) out[i] = value * FACTOR + OFFSET;\n"
        "    return out[0];\n"
        "}\n"
    )
    return lambda: cj.Source(tmp_path / "fill.cpp", "fill<float>", [f"-I{tmp_path}/include"])


def test_a_template_with_defines_and_includes(cpp, tmp_path):
    out = np.zeros(3, "f4")
    assert cpp().launch(out, 2, 1.5, defines={"FACTOR": 2}) == 4
    assert out.tolist() == [4, 4, 0]
    (tmp_path / "include/offset.h").write_text("#define OFFSET 7\n")
    assert cpp().launch(out, np.int32(2), np.float32(1.5), defines={"FACTOR": 2}) == 10


def test_a_header_edited_after_it_was_read_is_not_cached_as_the_old_one(cpp, tmp_path):
    source = cpp()
    assert len(source.files) == 3
    (tmp_path / "include/offset.h").write_text("#define OFFSET 2\n")
    with pytest.raises(cj.CompileError, match="was edited"):
        source.launch(np.zeros(1, "f4"), 1, 1.0, defines={"FACTOR": 3})


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((None,), "takes 3 arguments"),
        ((1, 1, 1), "argument 1 .* an array"),
        ((None, 2**31, 1), "argument 2 .* fits int32"),
    ],
)
def test_arguments_are_checked_against_the_signature(cpp, args, message):
    with pytest.raises(TypeError, match=message):
        cpp().launch(*args, defines={"FACTOR": 2})


def test_an_array_must_hold_what_its_pointer_points_to(tmp_path):
    (path := tmp_path / "first.cpp").write_text("struct S; float first(const float* x, void*, S*) { return *x; }")
    first, other = cj.Source(path, "first"), np.zeros(1, "i1,f8")
    assert first.launch(np.ones(1, "c8"), other, other, defines={"T": "float", "A": 1, "R": 2}) == 1
    for dtype, name in ("f8", "f64"), ("i4", "i32"), (">f4", ">f4"):
        with pytest.raises(cj.Unsupported, match=f"argument 1 of first points to f32, and the array is {name}"):
            first.launch(np.ones(1, dtype), None, None)


def test_a_compile_error_names_the_line(cpp):
    with pytest.raises(cj.CompileError, match=r"fill\.cpp:3"):
        cpp().launch(None, 0, 0)


@pytest.fixture
def cu(tmp_path):
    (tmp_path / "step.cuh").write_text("__constant__ float step;\n")
    (tmp_path / "ramp.cu").write_text(
        '#include "step.cuh"\n'
        "namespace demo { template <int N> __global__ void ramp(float* x) {"
        " x[threadIdx.x] = threadIdx.x * step * N + BASE; } }\n"
    )
    return cj.Source(tmp_path / "ramp.cu", "demo::ramp<2>")


def test_a_cuda_template_compiles_without_a_gpu_and_is_kept_beside_its_source(cu):
    binary = cj.binary_for(cu.program("sm_80", {"BASE": 1}))
    assert binary.symbol.startswith("_ZN4demo") and "registers" in binary.log
    assert any(path.with_suffix(".cu").exists() for path in binaries.folder().glob("demo_ramp*.cubin"))
    with pytest.raises(cj.CompileError, match=r"ramp\.cu\(2\)"):
        cj.binary_for(cu.program("sm_80"))


@pytest.mark.gpu
def test_a_cuda_template_runs(cu):
    import cupy

    cu.launch(x := cupy.zeros(3, "f4"), defines={"BASE": 1}, grid=1, block=3, constants={"step": np.float32(2)})
    assert x.tolist() == [1, 5, 9]


C_FILE = """
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
typedef float real;
#define NAME(x) scaled_##x
double NAME(sum)(const int64_t n, const real x[restrict n], /* (a, b) */ bool negate, void (*unused)(int, int)) {
    real* new = malloc(sizeof *new);
    *new = 0;
    for (int64_t i = 0; i < n; i++) *new += x[i] * FACTOR;
    real sum = *new;
    free(new);
    return negate ? -sum : sum;
}
void nothing(void) {}
"""


def test_a_c_file_is_compiled_as_c_and_its_signature_is_checked(tmp_path):
    (path := tmp_path / "sum.c").write_text(C_FILE)
    source, defines = cj.Source(path, "scaled_sum"), {"FACTOR": 2}
    assert source.launch(3, np.ones(3, "f4"), True, None, defines=defines) == -6
    with pytest.raises(cj.Unsupported, match="argument 2 of scaled_sum points to f32"):
        source.launch(3, np.ones(3), True, None, defines=defines)
    assert cj.Source.from_text(C_FILE, "nothing", language="c").launch(defines=defines) is None
    with pytest.raises(cj.CompileError, match="neither defines nor declares absent"):
        cj.Source(path, "absent").launch(defines=defines)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_read_only_array_may_go_only_to_a_const_pointer(language):
    text = "void copy(void* to, const float* from) { *(float*)to = *from; }"
    copy, frozen = cj.Source.from_text(text, "copy", language=language), np.frombuffer(bytes(4), "f4")
    copy.launch(out := np.ones(1, "f4"), frozen)
    assert out[0] == 0
    with pytest.raises(ValueError, match="argument 1 of copy is a read-only array"):
        copy.launch(frozen, out)


def test_a_tensor_whose_memory_holds_its_conjugate_is_refused():
    view = pytest.importorskip("torch", reason="needs PyTorch").tensor([1j]).conj()
    with pytest.raises(TypeError, match="lazy view"):
        cj.Source.from_text("void f(const float*) {}", "f").launch(view)


def test_options_may_differ_from_launch_to_launch():
    source = cj.Source.from_text("int f() {\n#ifdef __OPTIMIZE__\nreturn N;\n#endif\nreturn 0; }", "f", "-DN=7")
    assert [source.launch(options=options) for options in (["-O0"], "-O2", (), "-U N -D N=8")] == [0, 7, 7, 8]


@pytest.mark.parametrize("options", [["-ffast-math", "-lm"], ["-Ofast"]])
def test_fast_math_leaves_the_floating_point_mode_alone(options):
    assert cj.Source.from_text("float twice(float x) { return 2 * x; }", "twice", options).launch(2) == 4
    assert np.float32(1e-30) * np.float32(1e-11) > 0


def test_each_way_of_linking_gives_a_binary_that_runs():
    out = np.ones(1000, "f4")
    for body, first in [
        ("__builtin_memset(x, 0, 4 * n);", 0),
        ("__builtin_memcpy(x, x + n, 4 * n); x[0] = __builtin_expf(x[1]);", 1),
        (
            "static struct S { int n; ~S() { n++; } } s; try { throw s.n; } catch (int) { *x = 5; }",
            5,
        ),
    ]:
        cj.Source.from_text(f"void f(float* x, long n) {{ {body} }}", "f").launch(out, 900 if not first else 100)
        assert out[0] == first


def test_large_headers_are_precompiled_and_still_see_the_defines(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path))
    text = "// <no>\n#include <cassert>\n#include <vector>\nint f() { int n = N; assert(++n); return n; }"
    source = cj.Source.from_text(text, "f", ["-H"])
    assert [source.launch(defines={"N": n}) for n in (1, 2)] == [2, 3]
    assert cj.binary_for(source.program(host.target(), {"N": 2})).log.startswith(f"! {tmp_path}")
    assert source.launch(defines={"N": 2, "NDEBUG": 1}) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cj.Source("int f() { return 1; }", "f"), "from_text"),
        (lambda: cj.Source("f.rs", "f"), r"not a \.c, \.cpp or \.cu file"),
        (lambda: cj.Source(["a.cpp", "b.cu"], "f"), "only one is CUDA"),
        (lambda: cj.Source("a.cpp", "f", ["-I"]), "-I needs a value"),
        (lambda: cj.Source.from_text("", "f", language="rust"), "rust"),
    ],
)
def test_a_mistaken_source_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_cuda_file_may_include_what_it_would_under_nvcc():
    headers = "stdint.h cstdint stdio.h cstdlib string.h cmath cfloat limits.h assert.h cuda.h limits type_traits mma.h"
    text = "".join(f"#include <{name}>\n" for name in headers.split())
    text += """__global__ void f(uint8_t* x, std::int64_t n) {
        static_assert(std::is_same<uint32_t, unsigned>::value && std::numeric_limits<int>::max() == INT32_MAX, "");
        x[n] = fminf(INFINITY, FLT_MAX) > std::sqrt(M_PI * x[0]) + NAN + INT_MAX;
    }"""
    assert cj.binary_for(cj.Source.from_text(text, "f").program("sm_80")).resources.registers > 0


@pytest.mark.slow
def test_cubs_block_primitives_compile_alike_once_they_are_precompiled():
    text = """#include <cub/cub.cuh>
    __global__ void f(float* x) {
        __shared__ cub::BlockReduce<float, 128>::TempStorage room;
        *x = cub::BlockReduce<float, 128>(room).Sum(x[threadIdx.x]);
    }"""
    source = cj.Source.from_text(text.replace("128", "BLOCK"), "f")
    plain, _, precompiled = (nvrtc.build(source.program("sm_90a", {"BLOCK": size})) for size in (128, 256, 128))
    assert plain.resources == precompiled.resources and plain.resources.shared_bytes > 0
    assert Elf(plain.image).sections[".text._Z1fPf"] == Elf(precompiled.image).sections[".text._Z1fPf"]


def test_a_cubin_tells_the_resources_of_its_own_kernel(tmp_path):
    (tmp_path / "a.cu").write_text(
        "__device__ float last(float*);\n"
        "__global__ void roomy(float* x) { __shared__ float s[100];\n"
        "  s[threadIdx.x] = *x; __syncthreads(); *x = last(s); }\n"
        "__global__ void tight(volatile float* x) { float a[40];\n"
        "  for (int i = 0; i < 40; i++) a[i] = x[i];\n  for (int i = 0; i < 40; i++) x[i] = a[39 - i]; }"
    )
    (tmp_path / "b.cu").write_text("__device__ float last(float* s) { return s[LAST]; }")
    (tmp_path / "last.h").write_text("#define LAST 99")
    files, options = [tmp_path / "a.cu", tmp_path / "b.cu"], ["-maxrregcount=24", "-include", tmp_path / "last.h"]
    roomy, tight = (cj.binary_for(cj.Source(files, f, options).program("sm_80")).resources for f in ("roomy", "tight"))
    assert (roomy.shared_bytes, roomy.spill_bytes) == (400, 0)
    assert (tight.shared_bytes, tight.registers) == (0, 24) and tight.spill_bytes > 0


def test_a_cuda_kernels_arguments_are_checked_against_its_signature():
    text = 'extern "C" __global__ void f(const float* __restrict__ x, unsigned n, float scale, short2 pair) {}'
    signature = Signature("f", cj.binary_for(cj.Source.from_text(text, "f").program("sm_80")).image, None)
    right = [None, np.int32(3), 2, np.array((1, 2), "i2,i2")[()]]
    assert b"".join(signature.pack(right)) == struct.pack("QIfhh", 0, 3, 2, 1, 2)
    for position, value, error, message in [
        (0, np.zeros(1), cj.Unsupported, "points to f32"),
        (1, np.int64(3), TypeError, r"argument 2 of f must be a Python number or np\.uint32, not np\.int64"),
        (1, np.float32(3), TypeError, "uint32"),
        (1, -1, TypeError, "fits uint32"),
        (2, np.float64(2), TypeError, "float32"),
        (3, np.int16(1), TypeError, "4 bytes"),
    ]:
        with pytest.raises(error, match=message):
            signature.pack([*right[:position], value, *right[position + 1 :]])
    with pytest.raises(TypeError, match="takes 4 arguments, not 3"):
        signature.pack(right[:3])
