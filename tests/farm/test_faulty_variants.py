"""Faulty variants that only a sweep's own processes survive, and subtler ones. test_faulty_table.py has the rest."""

import pytest

OPS = """
import ctypes, os, sys, time
import numpy as np
import cubefarm as cf
import cubejit as cj

double = cf.TunableSet("double", key=lambda x: cf.anchor(len(x)), reference=lambda x: x * 2)
native = cj.Source("double.cpp", "twice")

@double.tunable
def honest(x):
    time.sleep(0.003)
    return x * 2

@double.tunable(space={"OVERRUN": [1, 200]})
def overrun(x, **config):
    y = np.empty_like(x)
    native.launch(y, x, len(x), defines=config)
    return y

@double.tunable
def needs_a_gpu(x):
    raise cj.MissingToolchain("no driver")

@double.tunable
def whole_blocks_only(x):
    time.sleep(0.0005)
    y = np.zeros_like(x)
    y[: len(x) // 64 * 64] = x[: len(x) // 64 * 64] * 2
    return y

@double.tunable
def segfault(x):
    ctypes.string_at(8)

@double.tunable
def aborts(x):
    print("last words", file=sys.stderr, flush=True)
    os.abort()

@double.tunable
def exits(x):
    os._exit(0)

@double.tunable
def raises(x):
    raise KeyError("no such tile")

@double.tunable
def endless(x):
    while True:
        pass

@double.tunable
def memory_hog(x):
    return np.ones(1 << 50)

@double.tunable(space={"BROKEN": [1]})
def does_not_compile(x, **config):
    native.launch(x, x, 0, defines=config)

@double.tunable(space={"HANG": [1]})
def hangs_compiler(x, **config):
    native.launch(x, x, 0, defines=config)
"""
SOURCE = """
#ifdef BROKEN
#error a deliberate mistake
#endif
#ifdef HANG
#define PIPE "pipe"
#include PIPE
#endif
#ifndef OVERRUN
#define OVERRUN 0
#endif
void twice(float* y, const float* x, int n) { for (int i = 0; i < n + OVERRUN; i++) y[i] = 2 * x[i]; }
"""
FAULTS = {
    "overrun": ("wrong", "writes outside an array"),
    "segfault": ("crashed", "SIGSEGV"),
    "aborts": ("crashed", "SIGABRT"),
    "exits": ("crashed", "status 0"),
    "raises": ("crashed", "KeyError: 'no such tile'"),
    "endless": ("timed out", "ran past 1 s"),
    "memory_hog": ("crashed", "MemoryError"),
    "does_not_compile": ("compile error", "a deliberate mistake"),
    "hangs_compiler": ("timed out", "the compiler hung"),
}


@pytest.fixture(scope="module")
def swept(module_project):
    module_project.write("ops.py", OPS)
    module_project.write("double.cpp", SOURCE)
    module_project.write("calls.txt", "ops.double(f32[1024])")
    module_project.run("mkfifo", "pipe")
    return module_project, module_project.sweep("--timeout", "1", "--compile-timeout", "3").stdout


@pytest.mark.parametrize("tunable", FAULTS)
def test_the_sweep_names_the_fault(swept, tunable):
    status, cause = FAULTS[tunable]
    line = next(line for line in swept[1].splitlines() if line.split()[:1] in ([tunable], [f"{tunable}:"]))
    assert f": {status}: " in line
    assert cause in line


def test_a_crash_keeps_what_the_variant_printed(swept):
    assert "last words" in next(outcome.message for _, outcome in swept[0].outcomes() if outcome.tunable == "aborts")


def test_a_variant_wrong_on_ragged_sizes_keeps_its_own_call_alone(swept):
    project, output = swept
    assert "whole_blocks_only serves no other call: wrong on ops.double(f32[1023])" in output
    result = project.python("""
        import numpy as np, cubefarm as cf, ops
        cf.load("out/tune.msgpack")
        for n in range(1, 1100):
            x = np.arange(n, dtype=np.float32)
            assert np.array_equal(ops.double(x), x * 2), n
        print(*(tuple(ops.double.choice(x[:n]))[::2] for n in (1024, 1000, 512)))
    """)
    assert result.stdout.strip() == "('whole_blocks_only', True) ('honest', True) ('honest', False)"


SUBTLER = """
import functools, os, time
import numpy as np
import cubefarm as cf
import cubejit as cj

pooled, buffer = cf.TunableSet("pooled"), np.empty(64, np.float32)
pooled.tunable(lambda x: time.sleep(0.001) or np.multiply(x, 2, out=buffer), name="honest")
pooled.tunable(lambda x: buffer.copy(), name="stale")

total = cf.TunableSet("total", key=lambda x: cf.anchor(len(x)), reference=np.sum)
total.tunable(lambda x: time.sleep(0.01) or x.sum(), name="honest")
total.tunable(lambda x: x[: len(x) // 4 * 4].sum(), name="no_tail")

tabled, native = cf.TunableSet("tabled", reference=lambda x: x * 2), cj.Source("double.cpp", "twice")

@functools.cache
def table(size):
    twos = np.zeros(size, np.float32)
    native.launch(twos, np.ones(size, np.float32), size, defines={"SIZE": size})
    return twos

@tabled.tunable(space={"size": [1, 2, 3]})
def looked_up(x, size):
    return x * table(size)[0]

shifted = cf.TunableSet("shifted", reference=lambda x: np.add(x, 1, out=x))
shifted.tunable(lambda x: os.abort(), name="crashes")
shifted.tunable(lambda x: np.add(x, 1, out=x), name="honest")

product = cf.TunableSet("product", key=lambda a, b: tuple(map(cf.anchor, a.shape + b.shape)), reference=np.matmul)
product.tunable(lambda a, b: time.sleep(0.002) or a @ b, name="honest")
product.tunable(lambda a, b: a[:, : len(a)] @ b[: len(a)], name="square")

diagonal = cf.TunableSet("diagonal", key=lambda x: tuple(map(cf.anchor, x.shape)), reference=np.diag)
diagonal.tunable(lambda x: time.sleep(0.002) or np.diag(x), name="honest")
diagonal.tunable(lambda x: x.ravel()[:: len(x) + 1].copy(), name="strided")

def row_sums(name, **options):
    op = cf.TunableSet(name, key=lambda x: max(x.shape) < 100, reference=lambda x: x.sum(1), **options)
    op.tunable(lambda x: time.sleep(0.002) or x.sum(1), name="honest")
    op.tunable(lambda x: x[:, : len(x)].sum(1), name="tall")
    return op

rows, any_rows = row_sums("rows"), row_sums("any_rows", any_shape=True)

stepped = cf.TunableSet("stepped", reference=np.negative)
stepped.tunable(lambda x, pause: time.sleep(pause) or -x, name="paused", space={"pause": [0.003, 0.001, 0]})

def whole_blocks(x):
    if len(x) % 64:
        raise cf.Unsupported
    time.sleep(0.004)
    return -x

unrefereed = cf.TunableSet("unrefereed", key=lambda x: cf.anchor(len(x)))
unrefereed.tunable(whole_blocks)
unrefereed.tunable(lambda x: -x * (np.arange(len(x)) < len(x) // 64 * 64), name="no_tail")
unrefereed.tunable(lambda x: time.sleep(0.002) or -x, name="honest")

sized = cf.TunableSet("sized", key=lambda x: cf.anchor(len(x)))
sized.tunable(lambda x: time.sleep(0.002) or -x, name="general")
sized.tunable(lambda x: -x if len(x) == 8 else os.abort(), name="exact", exact=True)

text = cf.TunableSet("text")
text.tunable(lambda x: np.array(["a"]), name="only")
"""


@pytest.fixture(scope="module")
def subtler(tmp_path_factory, module_project):
    project = type(module_project)(tmp_path_factory.mktemp("subtler"))
    project.write("ops.py", SUBTLER)
    project.write("double.cpp", SOURCE)
    sizes = {"text": 4, "pooled": 64, "total": 4_000_000, "tabled": 8, "shifted": 8, "unrefereed": 128, "sized": 8}
    calls = [*(f"ops.{name}(f32[{size}])" for name, size in sizes.items()), "ops.product(f32[16, 16], f32[16, 16])"]
    calls += ["ops.diagonal(f32[16, 16])", "ops.stepped(f32[8])"]
    calls += ["ops.rows(f32[32, 32])", "ops.rows(f32[90, 20])", "ops.any_rows(f32[32, 32])"]
    project.write("calls.txt", "\n".join(calls))
    return project, project.sweep(status=1)


def test_stale_buffers_and_lost_tails_are_caught_and_cached_tables_are_not_blamed(subtler):
    project, result = subtler
    entries = project.entries()
    assert "No choice for ops.text" in result.stderr
    assert "no_tail serves no other call: wrong on ops.total(f32[3999999])" in result.stdout
    assert entries["ops.pooled(f32[64])"]["tunable"] == entries["ops.shifted(f32[8])"]["tunable"] == "honest"
    assert [outcome.status for call, outcome in project.outcomes() if "tabled" in call] == ["ok"] * 3


def test_neither_another_swept_call_nor_any_shape_vouches_for_unequal_sizes_on_which_a_variant_failed(subtler):
    project, result = subtler
    assert "tall serves no other call: wrong on ops.any_rows(" in result.stdout
    app = """
        import numpy as np, cubefarm as cf, ops
        cf.load("out/tune.msgpack")
        wide = np.ones((32, 33), "f4")
        print(ops.rows.choice(np.ones((32, 32), "f4")).tunable, ops.rows(wide)[0], ops.any_rows(wide)[0])
    """
    assert project.python(app).stdout.split() == ["tall", "33.0", "33.0"]


def test_a_winners_other_configs_are_no_fallbacks(subtler):
    entry = subtler[0].entries()["ops.stepped(f32[8])"]
    assert (entry["config"], entry["fallbacks"]) == ({"pause": 0}, [])


def test_variants_for_squares_or_exact_sizes_serve_only_those_and_none_vouches_for_itself(subtler):
    project, result = subtler
    assert "square serves no call in which its equal sizes differ: wrong on ops.product(f32[15, 16], " in result.stdout
    assert "no_tail serves no other call: wrong on ops.unrefereed(f32[127])" in result.stdout
    assert "exact serves" not in result.stdout
    app = """
        import numpy as np, cubefarm as cf, ops
        cf.load("out/tune.msgpack")
        x = np.ones((16, 16), np.float32)
        calls = [(ops.product, x, x), (ops.product, x[:9], x), (ops.sized, x[0, :8]), (ops.sized, x[0, :7])]
        y = np.ones((12, 12), np.float32)
        calls += [(ops.product, y, y), (ops.diagonal, y), (ops.diagonal, y[:9])]
        print(*(op.choice(*args).tunable for op, *args in calls if op.choice(*args).tuned))
        cf.load(None, on_miss="tune")
        assert ops.product(x, x)[0, 0] == ops.product(x[:9], x)[0, 0] == 16
    """
    assert project.python(app).stdout.split() == ["square", "honest", "exact", "general", "square", "strided", "honest"]
