import random
import re
from contextlib import suppress

import numpy as np
import pytest

from cubefarm.backends.arrays.describe import describe
from cubefarm.calls.parse import parse_call
from cubefarm.calls.sweep_file import read_calls
from cubefarm.errors import BadInput

CALLS = [
    "cubeops.matmul(bf16[128, 768], bf16[3072, 768].T)",
    'cubeops.reduce(f32[4096, 1000], "argmax", 1)',
    "my_ops.concat([f16[8, 64], f16[24, 64].strides(192, 1)], axis=0, scale=None)",
    'a.b.c(f32[()], (1,), {"k": [True, -2.5, -inf]}, f16, f32(0.5), b"x", ..., i8[0, 3], u8[4].strides(-1))',
    "m.op()",
]
TOML = """\
[[sweep]]
call = "m.op(dtype[m, k], dtype[n, k].T, mode)"
dtype = ["f16", "bf16"]
m = [1, 16]
"n, k" = [[2304, 768], [768, 3072]]
mode = "fast"
"""


def calls_in(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [str(call) for _, call in read_calls(tmp_path / name)]


@pytest.mark.parametrize("text", CALLS)
def test_a_call_prints_as_it_is_written(text):
    assert str(parse_call(text)) == text


def test_real_arguments_are_described_alike_whatever_their_idle_strides():
    x = np.zeros((6, 8), np.float32)
    assert describe("m.op", (x, x.T, x[:, :4], x[::-1]), {}).arguments == (
        "f32[6, 8], f32[6, 8].T, f32[6, 4].strides(8, 1), f32[6, 8].strides(-8, 1)"
    )
    assert describe("m.op", (x[:1, :4], x[0][None, :4]), {"b": np.int32(1), "a": np.float16}).arguments == (
        "f32[1, 4], f32[1, 4], a=f16, b=i32(1)"
    )
    assert describe("m.op", (object(),), {}).arguments == 'object("object")'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m.op(f33[4])", "did you mean f3"),
        ("m.op(f32[4], sum)", "text needs quotes"),
        ("m.op(flaot16[4])", "did you mean float16"),
        ("m.op(f32(4, 4))", r"an array as f32\[8, 64\]"),
        ("m.op(u8(-1))", "u8 cannot hold -1"),
        ("m.op(i32(1.5))", "i32 cannot hold 1.5"),
        ("m.op(f32[4 // 0])", "not a literal"),
        ("m.op(f32[9 ** 9 ** 9])", "not a literal"),
        ("m.op({{1}: 2})", "not a literal"),
        ("m.op(0x" + "f" * 9000 + ")", "1024 bits"),
        ("GemmTunableOp_Half_TN,tn_1_2_3", "cubefarm import"),
        ("m.op(f32[-4])", "negative"),
        ("m.op(f32[4.5])", "whole number"),
        ("m.op(f32[4, 4].strides(1))", "needs 2 strides"),
        ("m.op(f32[4]", "never closed"),
        ("op(f32[4])", "a set in a module"),
        ("m.op(os.system('x'))", "not a literal"),
        ("m.op(*[1])", "not a literal"),
        ("m.op(a=1, a=2)", "each once"),
        ("m.op(" + "[" * 50 + "]" * 50 + ")", "nested"),
        ("m.op(" + "-" * 50_000 + "1)", "nested"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_call_gets_its_file_line_and_cause(tmp_path, text, cause):
    with pytest.raises(BadInput, match=rf"calls\.txt:3: .*{cause}"):
        calls_in(tmp_path, "calls.txt", f"# a comment\nm.op(1)\n{text}\n")


@pytest.mark.filterwarnings("ignore:invalid")
def test_mangled_calls_give_only_clean_errors():
    rng, parsed = random.Random(0), 0
    for _ in range(4000):
        text = list(rng.choice(CALLS))
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text))
            text[place : place + rng.randint(0, 3)] = (
                rng.choice([*"[](){}.,:=-*'\"0T\\\0", "f32", "", "1e999", "**"]) or " "
            )
        try:
            call = parse_call("".join(text))
        except BadInput:
            continue
        parsed += 1
        assert str(parse_call(str(call))) == str(call)
    assert parsed > 100


def random_expression(rng, depth):
    atoms = [
        "f32",
        "u8",
        "c64",
        "bool",
        "0",
        "3",
        "-2",
        "1.5",
        "2j",
        "1e999",
        "nan",
        "'é\\n'",
        "b'x'",
        "None",
        "...",
        "()",
    ]
    forms = [
        "[@, @]",
        "(@,)",
        "{@: @}",
        "{@}",
        "f32[@]",
        "@[@, @]",
        "@.T",
        "f32[4].strides(@)",
        "@(@)",
        "-@",
        "(@ * @)",
    ]
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(atoms)
    return re.sub("@", lambda _: random_expression(rng, depth - 1), rng.choice([*forms, "(@ + @)", "(@ // @)"]))


@pytest.mark.filterwarnings("ignore:invalid")
def test_any_expression_is_refused_or_is_written_out_as_it_reads():
    rng, parsed = random.Random(0), 0
    for _ in range(6000):
        try:
            call = parse_call(f"m.op({random_expression(rng, 3)})")
        except BadInput:
            continue
        parsed += 1
        assert str(parse_call(str(call))) == str(call)
    assert parsed > 1000


def test_mangled_toml_gives_only_clean_errors(tmp_path):
    rng, parsed = random.Random(0), 0
    pieces = [*"[]{}=,.\"'\n#", "", "1979-05-27", "nan", "true", "9" * 5000, "0x" + "f" * 5000, "[[sweep]]\n", "call"]
    for _ in range(1500):
        words = re.findall(r"\w+|\W", TOML)
        words[rng.randrange(len(words))] = rng.choice(pieces)
        with suppress(BadInput):
            parsed += all(str(parse_call(call)) == call for call in calls_in(tmp_path, "s.toml", "".join(words)))
    assert parsed > 30


def test_sizes_may_be_computed(tmp_path):
    text = '[[sweep]]\ncall = "m.op(f32[3 * d, d // 2 + 1], d - 1)"\nd = [8]'
    assert calls_in(tmp_path, "s.toml", text) == ["m.op(f32[24, 5], 7)"]


def test_toml_lists_multiply(tmp_path):
    calls = calls_in(tmp_path, "sweep.toml", TOML)
    assert len(calls) == 8
    assert calls[0] == 'm.op(f16[1, 768], f16[2304, 768].T, "fast")'
    assert calls[-1] == 'm.op(bf16[16, 3072], bf16[768, 3072].T, "fast")'


def test_a_toml_variable_may_be_a_shape_or_an_array(tmp_path):
    text = '[[sweep]]\ncall = "m.op(f32[shape], w)"\nshape = [[2, 3], [4]]\nw = "f16[3, 5].T"'
    assert calls_in(tmp_path, "s.toml", text) == ["m.op(f32[2, 3], f16[3, 5].T)", "m.op(f32[4], f16[3, 5].T)"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("m = [1, 16]", "mm = [1, 16]", ":4: the call does not use mm; did you mean m"),
        ("m = [1, 16]", "m = []", ":4: m has no values"),
        ("m = [1, 16]", "m = [1, 16", ":5: "),
        ("m = [1, 16]", "", ":2: m is not a data type or a variable"),
        ("[768, 3072]", "[768]", ":5: each value of 'n, k' must be a list of 2"),
        ('"bf16"', '"bf17"', ":2: 'bf17' is not a data type; did you mean bf16"),
        ("[[sweep]]", "[[sweeps]]", ":1: .*did you mean sweep"),
        ("call =", "cal =", ":1: each .* needs one call.*is cal meant to be call"),
        ("m = [1, 16]", "m = [1]\nk = [2]", ":6: k is given twice"),
        ('"fast"', "[" * 40 + "]" * 40, ":6: a value is nested"),
        ('"fast"', "[" * 4000 + "]" * 4000, "nested too deeply"),
        ('mode)"', f'mode, {"0, " * 9000}z)"\nz = {list(range(1000))}', ":2: written out, the calls pass the limit"),
        ("m = [1, 16]", f"m = {list(range(30_000))}", ":2: that makes 120,000 calls"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_toml_sweep_gets_its_line_and_cause(tmp_path, old, new, cause):
    with pytest.raises(BadInput, match=cause):
        calls_in(tmp_path, "sweep.toml", TOML.replace(old, new))


def test_files_as_people_save_them_give_the_same_calls(tmp_path):
    untidy = "\ufeff\r\n  m.op( F32[ 4,8 ].T ,'a' )  # why\r\n\t\r\nm.op(float32[4, 8].T, 'a')\r\n"
    assert calls_in(tmp_path, "CALLS.TXT", untidy) == ['m.op(f32[4, 8].T, "a")']
    untidy = (
        f"\ufeff```toml\n{TOML}```".replace("\n", " \r\n")
        .replace("f16", "F16")
        .replace("n, k", "n,k")
        .replace("call", "Call")
    )
    assert calls_in(tmp_path, "SWEEP.TOML", untidy) == calls_in(tmp_path, "sweep.toml", TOML)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("m.op(1)".encode("utf-16"), "not UTF-8"), (b"\n# none\n", "no calls"), (TOML, "end in .toml")],
)
def test_a_file_of_the_wrong_kind_says_so(tmp_path, content, cause):
    with pytest.raises(BadInput, match=cause):
        calls_in(tmp_path, "calls.txt", content)
