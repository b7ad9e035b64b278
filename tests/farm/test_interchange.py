import csv
import io
import json

import pytest
from click.testing import CliRunner

from cubefarm.backends.device import Device
from cubefarm.calls.parse import parse_call
from cubefarm.cli import commands
from cubefarm.errors import BadInput
from cubefarm.store.cache import Cache
from cubefarm.store.entries import Entry, StoredChoice

H100 = Device("cuda", "NVIDIA H100 80GB HBM3", "sm_90")
TILES = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1, "num_warps": 4}
TUNED = """\
Validator,PT_VERSION,2.9.0
Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-
GemmTunableOp_Half_TN,tn_30_10_20_ld_20_20_30,Gemm_Rocblas_-9,0.25
GemmAndBiasTunableOp_Half_TN,tn_30_10_20_ld_64_64_30,Default,inf
GemmStridedBatchedTunableOp_float_NN,nn_30_10_20_B_4_ld_30_20_30,Gemm_Hipblaslt_7,0.5
"""
CALLS = "cubeops.matmul(f16[10, 20], f16[30, 20].T)\ncubeops.matmul(f32[4, 10, 20], f32[4, 20, 30])\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture
def imported(tmp_path):
    def of(text):
        (tmp_path / "ops.csv").write_bytes(text.encode())
        return run("import", "ops.csv")

    return of


@pytest.fixture
def exported(tmp_path):
    def of(entries, *options):
        Cache.of(entries, {}).write(tmp_path / "tune.msgpack")
        return run("export", "tune.msgpack", *options)

    return of


@pytest.fixture
def vllm_files(exported, tmp_path):
    def of(entries, *options):
        exported(entries, "--format", "vllm", "--out", "configs", *options)
        return {path.name: json.loads(path.read_text()) for path in (tmp_path / "configs").iterdir()}

    return of


def entry(call, config=TILES, tunable="triton", device=H100):
    choice = StoredChoice(tunable, config, "code", 2e-6, 0.01, True, {})
    return Entry("set", device, call, None, call, (choice,), 8e-6, None, "cold", 1.0)


def moe(tokens=1, x="bf16", w1="bf16[8, 512, 64]", w2="bf16[8, 64, 256]", more="", top=2):
    return f"moe.fused({x}[{tokens}, 64], {w1}, {w2}, f32[{tokens}, {top}], i32[{tokens}, {top}]{more})"


@pytest.mark.parametrize(
    ("row", "arguments"),
    [
        ("GemmTunableOp_float_NN,nn_30_10_20_ld_30_20_30", "f32[10, 20], f32[20, 30]"),
        ("GemmTunableOp_tf32_TN,tn_30_10_20_ld_20_20_30", "f32[10, 20], f32[30, 20].T"),
        ("GemmTunableOp_double_NT,nt_30_10_20_ld_30_10_30", "f64[20, 10].T, f64[20, 30]"),
        ("GemmAndBiasTunableOp_BFloat16_TT,tt_30_10_20", "bf16[20, 10].T, bf16[30, 20].T"),
        ("GemmStridedBatchedTunableOp_Half_TN,tn_30_10_20_B_4", "f16[4, 10, 20], f16[4, 30, 20].T"),
        ("GemmTunableOp_float_TT,tt_1_1_20_ld_20_1_1", "f32[1, 20], f32[20, 1]"),
    ],
)
def test_a_column_major_row_becomes_a_row_major_call(imported, row, arguments):
    call = imported(row + "\n").stdout.strip()
    assert call == str(parse_call(call)) == f"cubeops.matmul({arguments})"


@pytest.mark.parametrize(
    "text",
    [
        TUNED,
        TUNED * 2,
        TUNED.rstrip(),
        "\ufeff" + TUNED.replace("\n", "\r\n"),
        TUNED.replace(",", ";").replace("0.", "0,"),
        TUNED.replace(",", "\t"),
        TUNED.replace(",", " , ").replace("\n", "\n\n,,,\n"),
        "".join('"' + line.replace(",", '","') + '"\n' for line in TUNED.splitlines()),
        "From tunableop_results0.csv\noperator,sizes,solution,ms\n" + TUNED + "# the end\n",
        "".join(",".join(line.split(",")[:2]) + "\n" for line in TUNED.splitlines()[2:]),
    ],
)
def test_files_as_people_save_them_give_each_call_once(imported, text):
    result = imported(text)
    assert (result.stdout, result.stderr) == (CALLS, "")


def test_rows_without_a_counterpart_are_counted_by_reason(imported):
    scaled = "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_BFloat16_TN,tn_32_16_64_ld_64_64_32_rw_0_bias_None\n"
    others = "GemmTunableOp_c10::complex<float>_NN,nn_2_2_2_ld_2_2_2\nGemmTunableOp_float_NN,nn_2_0_2_ld_2_2_2\n"
    result = imported(TUNED + scaled * 2 + others)
    assert result.stdout == CALLS
    assert result.stderr.splitlines() == [
        "No counterpart for 4 of 7 rows:",
        "  2: cubeops has no scaled (fp8 or fp4) matmul",
        "  1: cubeops.matmul does not take c10::complex<float>",
        "  1: an empty matmul has nothing to tune",
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("GemmTunableOp_Half_TN,tn_30_10_2", "ends in the middle"),
        ("GemmTunableOp_Half_TN\n", "must be followed by sizes"),
        ("GemmTunableOp_Half_TN,nn_30_10_20\n", "tn_N_M_K"),
        ("GemmTunableOp_Half_TN,tn_30_-10_20\n", "tn_N_M_K"),
        ("GemmStridedBatchedTunableOp_Half_TN,tn_30_10_20\n", "_B_BATCH"),
        ("GemmTunableOp_Hlaf_TN,tn_30_10_20\n", "did you mean Half"),
        ("GemmTunableOp_Half,tn_30_10_20\n", "expected an operator"),
        ("GemmTunableOp_Half_TN,tn_3_1_2,GemmTunableOp_Half_TN,tn_3_1_4\n", "two rows"),
        ("Traceback (most recent call last):\n", "expected a row"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(imported, row, cause):
    with pytest.raises(BadInput, match=rf"ops\.csv:6: .*{cause}"):
        imported(TUNED + row)


def test_another_kind_of_file_exits_with_2(project):
    project.write("other.csv", "a,b\n1,2\n")
    result = project.cubefarm("import", "other.csv", status=2)
    assert result.stderr.startswith("cubefarm: other.csv:1: this is not a PyTorch TunableOp file")


def test_csv_keeps_text_as_text(exported, tmp_path):
    call, config = 'ops.f(f32[2, 3], "é,\\n")', {"shift": -1, "mode": "=1+1"}
    entries = [entry(call, config, tunable="=SUM(A1)")]
    [row] = csv.DictReader(io.StringIO(exported(entries).stdout))
    assert (row["call"], row["tunable"], json.loads(row["config"])) == (call, "'=SUM(A1)", config)
    assert (row["time_us"], row["default_us"], row["reference_us"]) == ("2.0", "8.0", "")
    exported(entries, "--out", "new/tune.csv")
    assert list(csv.DictReader(io.StringIO((tmp_path / "new/tune.csv").read_text("utf-8-sig")))) == [row]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "tune.msgpack"], "would overwrite"),
        (["--experts", "8"], "does not apply to --format csv"),
        (["--match", "A100"], "no call or device"),
        (["--format", "vllm", "--out", "mine.json"], "must be a folder"),
    ],
)
def test_export_refuses_options_that_cannot_be_meant(exported, options, cause):
    with pytest.raises(BadInput, match=cause):
        exported([entry(moe())], *options)


def test_vllm_gets_a_file_for_each_device_with_only_its_own_keys(vllm_files):
    large = TILES | {"BLOCK_SIZE_M": 128}
    entries = [
        entry(moe(512), large | {"mine": True}),
        entry(moe(1)),
        entry(moe(1), device=Device("cuda", "NVIDIA H200 NVL", "sm_90")),
        entry("cubeops.matmul(f32[8, 8], f32[8, 8])", {}),
    ]
    assert vllm_files(entries) == {
        "E=8,N=256,device_name=NVIDIA_H100_80GB_HBM3.json": {"1": TILES, "512": large},
        "E=8,N=256,device_name=NVIDIA_H200.json": {"1": TILES},
    }


FP8 = {"w1": "e4m3[8, 512, 64]", "w2": "e4m3[8, 64, 256]"}


@pytest.mark.parametrize(
    ("call", "options", "ending"),
    [
        (moe(x="f32", w1="f32[8, 512, 64]", w2="f32[8, 64, 256]"), [], ",dtype=float32"),
        (moe(**FP8), [], ",dtype=fp8_w8a8"),
        (moe(**FP8, more=", block_shape=[128, 128]"), [], ",dtype=fp8_w8a8,block_shape=[128,128]"),
        (moe(**FP8, more=", f32[8, 16, 2]"), ["--block-shape", "32", "32"], ",dtype=fp8_w8a8,block_shape=[32,32]"),
        (moe(**FP8, more=", use_fp8_w8a16=True"), [], ",dtype=fp8_w8a16"),
        (moe(w1="i8[8, 512, 64]", w2="i8[8, 64, 256]"), [], ",dtype=int8_w8a16"),
        (moe(w1="u8[8, 512, 32]", w2="u8[8, 64, 128]", more=", block_shape=[0, 32]"), [], ",dtype=int4_w4a16"),
        (moe(**FP8), ["--dtype", "none"], ""),
        ("moe.fused(f16[1, 64], experts=8)", ["--experts", "8", "--intermediate", "256"], ""),
    ],
)
def test_vllm_file_names(vllm_files, call, options, ending):
    files = vllm_files([entry(call)], "--device-name", "AMD Instinct MI300X", *options)
    assert list(files) == [f"E=8,N=256,device_name=AMD_Instinct_MI300X{ending}.json"]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([entry(moe(), {"BLOCK_SIZE_M": 16})], "lacks vLLM's BLOCK_SIZE_N, BLOCK_SIZE_K, GROUP_SIZE_M"),
        ([entry(moe(), TILES | {"num_warps": "4"})], "whole number"),
        ([entry("cubeops.matmul(f32[8, 8], f32[8, 8])")], "--experts and --intermediate"),
        ([entry(moe(**FP8, more=", f32[8, 4, 2]"))], "--block-shape"),
        ([entry(moe(w1="f64[8, 512, 64]", w2="f64[8, 64, 256]"))], "--dtype"),
    ],
)
def test_vllm_export_says_what_is_missing_and_writes_nothing(vllm_files, tmp_path, entries, cause):
    with pytest.raises(BadInput, match=cause):
        vllm_files(entries)
    assert not (tmp_path / "configs").exists()


def test_vllm_keeps_every_key_of_its_own_configs(vllm_files):
    config = TILES | {"USE_TMA": True, "num_ctas": 1, "SPLIT_K": 1, "num_stages": 3, "waves_per_eu": 0, "kpack": 2}
    config |= {"grf_mode": "256", "tile_m": 16, "tile_k2": 128}
    (written,) = vllm_files([entry(moe(), config)]).values()
    assert written == {"1": config} and written["1"]["USE_TMA"] is True


def test_two_configs_for_one_token_count_need_a_match(vllm_files):
    entries = [entry(moe(top=2), TILES | {"num_warps": 8}), entry(moe(top=4))]
    with pytest.raises(BadInput, match="--match"):
        vllm_files(entries)
    assert list(vllm_files(entries, "--match", ", 4]").values()) == [{"1": TILES}]
