import ml_dtypes
import numpy as np
import pytest

import cubejit as cj
from cubejit.dtypes import numpy_dtype

NAMES = "i32", "u32", "i64", "u64", "f16", "bf16", "f32", "f64"
UPDATES = cj.atomic_add, cj.atomic_min, cj.atomic_max


@cj.kernel
def update_all(x: cj.Tensor, totals: cj.Sequence[cj.Tensor], widths: cj.comptime):
    for out in totals:
        for row, update in enumerate(UPDATES):
            for column, width in enumerate(widths):
                update(out, out.offset(row, column, 0), x.load(8 * cj.ABSOLUTE_POS, width))


def check_updates(run, rng, names, widths, target):
    x, totals = rng.integers(0, 3, (64, 8)), [np.ones((3, len(widths), 8), numpy_dtype(name)) for name in names]
    x[:, 0] = 1
    run(update_all, x, totals, widths, cubes=2, units=32, target=target)
    want = np.array([1 + x.sum(0), x.min(0), x.max(0)])[:, None]
    for total in totals:
        np.testing.assert_array_equal(total.astype(int), np.where(np.arange(8) < np.c_[list(widths)], want, 1))


def test_every_type(launch, rng):
    check_updates(launch, rng, NAMES, (1, 2), "sm_75")


def test_the_instructions_for_lines(cuda, rng):
    check_updates(cuda, rng, ("f16", "bf16", "f32"), (1, 2, 4, 8), "sm_90")


@cj.kernel
def in_shared_memory(x: cj.Tensor, out: cj.Tensor):
    own = cj.shared(x.type, 3, 4)
    if cj.UNIT_POS < 12:
        own.store(cj.UNIT_POS, 0)
    cj.sync_cube()
    for row, update in enumerate(UPDATES):
        update(own, own.offset(row, 0), x.load(4 * cj.UNIT_POS, 4))
    cj.sync_cube()
    if cj.UNIT_POS < 12:
        out.store(cj.UNIT_POS, own.load(cj.UNIT_POS))


def test_shared_memory_negative_numbers_and_nan(launch, rng):
    x = rng.integers(-4, 5, (32, 4)).astype("f4")
    x[3, 1] = np.nan
    launch(in_shared_memory, x.astype(ml_dtypes.bfloat16), out := np.zeros((3, 4)), units=32, target="sm_90")
    np.testing.assert_array_equal(out, [x.sum(0), np.nanmin(x, 0), np.nanmax(x, 0)])


@cj.kernel
def take_tickets(counter: cj.Tensor, tickets: cj.Tensor):
    tickets[cj.ABSOLUTE_POS] = cj.atomic_add(counter, 0, 1)


@pytest.mark.parametrize(("name", "cubes"), [("i64", 999), ("f32", 999), ("bf16", 9)])
def test_each_gets_what_was_there(launch, name, cubes):
    counter, tickets = np.zeros(2, numpy_dtype(name)), np.zeros(cubes * 16, "i8")
    launch(take_tickets, counter, tickets, cubes=cubes, units=16)
    assert counter[0] == len(tickets) == len(set(tickets.tolist()))


@cj.kernel
def under_a_lock(lock: cj.Tensor, total: cj.Tensor):
    while cj.atomic_cas(lock, 0, 0, 1) != 0:
        pass
    cj.fence()
    total[0] += cj.ABSOLUTE_POS
    cj.fence()
    cj.atomic_cas(lock, 0, 1, 0)


def test_fences_and_a_lock_order_cubes(launch):
    launch(under_a_lock, np.zeros(1, "i4"), total := np.zeros(1, "i8"), cubes=10, units=4)
    assert total == sum(range(40))
