"""The store of recorded values."""

import os
import stat
import threading
from dataclasses import dataclass

import numpy as np
import pytest

from cubefarm.errors import BadInput
from cubefarm.store.values import CannotStore, Values

rng = np.random.default_rng(0)


@pytest.fixture
def values(tmp_path):
    return Values.beside(tmp_path / "calls.txt")


def again(values, *args, **kwargs):
    return values.load(values.save(args, kwargs), "cpu")


def size_of(values):
    return sum(path.stat().st_size for path in values.folder.iterdir())


def test_views_keep_their_layout_alignment_and_overlap(values):
    base = rng.standard_normal((9, 5), np.float32)
    given = base[1:, 1], base[::-1].T, np.broadcast_to(base[0], (3, 5)), base[:0], np.array(7), base.view(np.uint8)
    replay = again(values, *given, same=given[0])
    for old, new in zip(given, replay.args, strict=True):
        np.testing.assert_array_equal(new, old, strict=True)
        assert not old.size or new.strides == old.strides
        assert not old.size or (new.ctypes.data - old.ctypes.data) % 64 == 0
        assert not np.shares_memory(old, new)
    assert replay.kwargs["same"] is replay.args[0]
    replay.args[0][0] = 99
    assert replay.args[1][1, 7] == 99


def test_tensors_keep_their_whole_storage(values):
    torch = pytest.importorskip("torch", reason="needs PyTorch: install cubefarm[pytorch]")
    base, weight = torch.randn(6, 5).bfloat16(), torch.nn.Parameter(torch.randn(3))
    replay = again(values, base[1:, 1], base[2], base[3:3], weight, torch.empty(0))
    assert torch.equal(replay.args[3], weight) and replay.args[4].shape == (0,)
    assert torch.equal(replay.args[0], base[1:, 1]) and replay.args[0].stride() == (5,)
    assert torch.equal(replay.buffers[0], base.flatten())
    replay.args[1][1] = 99
    assert replay.args[0][1] == 99


def test_arrays_inside_objects_are_found(values):
    sparse = pytest.importorskip("scipy.sparse", reason="needs SciPy")

    @dataclass
    class Problem:
        matrix: object
        names: np.ndarray

    matrix = sparse.random(20, 30, 0.2, "csr", rng=rng)
    replay = again(values, Problem(matrix, np.array(["a", None])))
    assert (replay.args[0].matrix != matrix).nnz == 0 and replay.args[0].names.tolist() == ["a", None]
    assert sorted(map(len, replay.arrays)) == sorted([21, matrix.nnz, matrix.nnz])


def test_the_same_bytes_are_stored_once_and_for_the_user_alone(values):
    x = rng.standard_normal(100_000)
    assert values.save((x, 1), {}) != values.save((x.copy(), 2), {})
    assert size_of(values) < 1.1 * x.nbytes
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (values.folder, *values.folder.iterdir()))


def test_past_the_first_limit_floats_are_sampled_and_integers_are_not(values):
    values = Values(values.folder, whole_floats_bytes=3 << 20)
    first, later = (rng.standard_normal((4099, 128), np.float32) + 100 * np.arange(128, dtype="f4") for _ in range(2))
    indices = rng.permutation(300_000)
    replay = again(values, first, later, indices)
    np.testing.assert_array_equal(replay.args[0], first)
    np.testing.assert_array_equal(replay.args[2], indices)
    np.testing.assert_allclose(replay.args[1], later, atol=10)  # columns keep their meaning
    assert np.isin(replay.args[1], later).all()
    assert size_of(values) < first.nbytes + indices.nbytes + later.nbytes / 4


def test_the_folder_never_passes_the_second_limit(values):
    values = Values(values.folder, max_bytes=1 << 20)
    with pytest.raises(CannotStore, match="past the limit"):
        for length in range(20_000, 20_010):
            values.save((np.arange(length),), {})
    assert 3 << 18 < size_of(values) <= 1 << 20


def test_what_cannot_be_pickled_is_refused(values):
    with pytest.raises(CannotStore, match="lock"):
        values.save((threading.Lock(),), {})


def test_values_are_found_on_the_path_and_damage_is_named(values, monkeypatch):
    name = values.save((np.arange(100),), {})
    with pytest.raises(BadInput, match="record again"):
        Values.holding(name)
    monkeypatch.syspath_prepend(values.folder.parent)
    assert Values.holding(name).folder == values.folder
    os.truncate(values.files(name)[-1], 8)
    with pytest.raises(BadInput, match="truncated"):
        values.load(name, "cpu")
    values.files(name)[-1].unlink()
    with pytest.raises(BadInput, match="copy the whole folder"):
        values.load(name, "cpu")
