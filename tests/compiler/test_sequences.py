import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import cubejit as cj


class Term(NamedTuple):
    values: cj.Tensor
    weight: cj.f32


@cj.kernel
def sums_of_groups(groups: cj.Sequence[cj.Sequence[Term]], outs: list[cj.Tensor], shifts: cj.Sequence[int]):
    for group, out, shift in zip(groups, outs, shifts, strict=True):
        out[cj.CUBE_POS] = sum((term.weight * term.values[cj.CUBE_POS] for term in group), shift)


def test_a_sequence_arg_is_built_empty_by_push_or_from_an_iterable():
    pushed = cj.SequenceArg()
    assert pushed.values == []
    pushed.push(0)
    pushed.push(1)
    assert pushed.values == cj.SequenceArg(iter(range(2))).values == [0, 1]


def test_nested_sequences_of_tensors_and_scalars(launch):
    x, y, outs = np.arange(4, dtype="f2"), np.arange(4, dtype="i4") * 10, list(np.zeros((3, 4)))
    groups = cj.SequenceArg([[Term(x, 2), Term(y, 0.5)], [], cj.SequenceArg([Term(y, -1)])])
    launch(sums_of_groups, groups, outs, (1, 2, 3), cubes=4)
    np.testing.assert_array_equal(outs, [2 * x + y / 2 + 1, [2] * 4, 3 - y])


def test_the_length_is_part_of_a_kernels_identity_and_the_values_are_not():
    def source(*weights):
        return sums_of_groups.program("cpu", [[Term(np.ones(9), each) for each in weights]], [np.ones(1)], [0]).source

    assert source(1, 2) == source(3, 4) != source(1, 2, 3)


def test_a_bound_launch_keeps_its_sequences():
    x, out = np.ones(1), np.zeros(1)
    launch = sums_of_groups.bind(groups=[[Term(x, 2)]], outs=[out], shifts=[0])
    for x[0] in 3, 4:
        launch()
        assert out == 2 * x


def test_bad_sequences():
    out = np.zeros(1)
    with pytest.raises(TypeError, match=r"argument `outs` .* must be a NumPy, CuPy or PyTorch array, not float"):
        sums_of_groups.launch([[]], [1.5], [0])
    with pytest.raises(TypeError, match="a list, a tuple or a SequenceArg"):
        sums_of_groups.launch([[]], iter([out]), [0])
    with pytest.raises(ValueError, match=r"writes to `outs\[1\]`"):
        sums_of_groups.launch([[], []], [out, np.broadcast_to(0.0, 1)], [0, 0])
    launch = sums_of_groups.bind(groups=[[]], outs=[out], shifts=(shifts := [0]))
    shifts.append(1)
    with pytest.raises(ValueError, match="changed after it was bound"):
        launch()


def test_the_examples_gpu_variants(example, rng):
    sequences, parts = example("sequences/sequences.py"), [rng.random((rows, 77), "f4") for rows in (9, 1, 20)]
    with cj.simulate():
        joined = sequences.launch_concat(parts, units=128, lines=4)
        total = sequences.launch_sum([joined] * 3, [1, 2, -0.5], units=128, lines=4)
    np.testing.assert_array_equal(joined, np.concatenate(parts))
    np.testing.assert_allclose(total, 2.5 * joined, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_fused_sum_and_a_concatenation_are_tuned_by_the_farm(tmp_path, monkeypatch, device):
    def cubefarm(*arguments):
        return subprocess.run([sys.executable, "-m", "cubefarm", *arguments], check=True, stdout=subprocess.PIPE).stdout

    monkeypatch.setenv("CUBEJIT_SIMULATE", "1")  # which a sweep must ignore
    monkeypatch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path / "binaries"))
    calls = Path(__file__).parents[2] / "examples/sequences/sweep.txt"
    skipped = "--skip", "numpy_sum", "--skip", "numpy_concat"
    one_phase = ("--threads", "1") if device == "cpu" else ()
    cubefarm("sweep", calls, "--out", tmp_path, "--device", device, *skipped, *one_phase)
    entries = json.loads(cubefarm("show", tmp_path / "tune.msgpack", "--json"))["entries"]
    assert sorted(entry["tunable"].partition("_in_")[0] for entry in entries) == ["concat", "sum"]
    assert not any(path.name.startswith("simulator") for path in tmp_path.rglob("*"))
