"""Every example, swept from a copy of its folder on small sizes."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from cubefarm.calls.sweep_file import read_calls
from cubefarm.store.outcomes import Status

EXAMPLES = Path(__file__).parents[2] / "examples"
CALLS = {
    "softmax": "softmax.softmax(f32[1024, 128])",
    "convolution": "convolution.conv2d(f32[3, 4, 20, 23], f32[5, 4, 3, 2])",
    "stencil": "stencil.star(f32[70, 90], [0.6, 0.1, 0.05])",
    "triton": "tuned_linear.linear_silu(f16[12, 80], f16[40, 80])",
    "moe": "moe.fused_experts(f32[24, 150], f32[6, 80, 150], f32[6, 150, 40], f32[24, 2], i32[24, 2], f32[24, 150])",
    "paged_attention": "paged_attention.decode(f32[3, 8, 32].strides(384, 32, 1), f32[40, 16, 2, 32], "
    "f32[40, 16, 2, 32], i32[3, 11], i32[3], context=100)",
}
NEEDS = {"triton": ["torch", "triton"], "moe": ["torch", "triton"], "paged_attention": ["torch"]}
NEEDS["distilgpt2"] = ["torch", "transformers"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def missing(example):
    return [package for package in NEEDS.get(example, []) if not find_spec(package)]


def require(example):
    if packages := missing(example):
        pytest.skip(f"needs {' and '.join(packages)}: install cubefarm[pytorch]")


@pytest.fixture(scope="module")
def examples(module_project):
    shutil.copytree(EXAMPLES, module_project.path / "examples", ignore=shutil.ignore_patterns("out", "__pycache__"))
    folders = [*(str(module_project.path / "examples" / name) for name in CALLS), os.environ.get("PYTHONPATH")]
    module_project.environment = {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    return module_project


@pytest.fixture(scope="module", params=DEVICES)
def swept(request, examples):
    """One command sweeps them all, since its start costs more than any of them."""
    examples.device = request.param
    examples.environment["TRITON_INTERPRET"] = str(int(examples.device == "cpu"))
    examples.calls = {name: call for name, call in CALLS.items() if not missing(name)}
    if examples.device == "cuda" and "moe" in examples.calls:  # Triton takes minutes to compile large f32 tiles
        examples.calls["moe"] = CALLS["moe"].replace("f32", "f16").replace("f16[24, 2]", "f32[24, 2]")
    examples.write("calls.txt", "\n".join(examples.calls.values()))
    shutil.rmtree(examples.path / "out", ignore_errors=True)
    finished = examples.sweep(*["--budget", "60"] * (examples.device == "cuda"), device=examples.device)
    assert "leaked" not in finished.stderr  # as Triton's bindings say at an exit that collects nothing
    examples.found = examples.entries()
    return examples


@pytest.mark.parametrize("example", CALLS)
def test_an_example_gets_a_choice_for_its_key_and_has_no_faulty_variant(swept, example):
    require(example)
    outcomes = [outcome for call, outcome in swept.outcomes() if call == swept.calls[example]]
    assert [outcome for outcome in outcomes if outcome.status not in (Status.OK, Status.UNSUPPORTED)] == []
    assert sum(outcome.status == Status.OK for outcome in outcomes) > 3
    assert swept.found[swept.calls[example]]["serves_key"]


@pytest.mark.parametrize("example", CALLS)
def test_an_examples_sweep_files_name_its_set(example):
    files = [*(EXAMPLES / example).glob("*.toml"), *(EXAMPLES / example).glob("*.txt")]
    assert {call.op for file in files for _, call in read_calls(file)} == {CALLS[example].partition("(")[0]}


def test_the_softmax_app_runs_tuned_where_the_key_was_swept(swept):
    lines = swept.run(sys.executable, "examples/softmax/app.py", "--device", swept.device).stdout.splitlines()
    assert ["tuned=True" in line for line in lines] == [True, True, False]


def test_the_references_agree_with_pytorch_and_the_choices_serve_new_calls(swept):
    require("moe")
    swept.python(f"""
        import torch, cubefarm as cf, moe, paged_attention, tuned_linear, convolution
        from torch.nn import functional as F
        from torch.testing import assert_close
        torch.set_default_device("{swept.device}")
        cf.load("out/tune.msgpack", on_miss="error")

        images, filters = torch.randn(2, 4, 9, 8, device="cpu"), torch.randn(5, 4, 3, 2, device="cpu")
        result = convolution.direct(images.numpy(), filters.numpy())
        assert_close(torch.from_numpy(result), F.conv2d(images, filters), rtol=1e-4, atol=1e-4)

        x, weight = torch.randn(11, 80).half(), torch.randn(40, 80).half()
        assert_close(tuned_linear.linear_silu(x, weight), F.silu(x.float() @ weight.float().T).half())

        x, w1, w2 = torch.randn(19, 150), torch.randn(6, 80, 150) / 12, torch.randn(6, 150, 40) / 6
        weights, ids = torch.rand(19, 6).topk(2)
        gate, up = torch.einsum("th,tknh->tkn", x, w1[ids]).chunk(2, dim=2)
        want = torch.einsum("tk,tkn,tkhn->th", weights, F.silu(gate) * up, w2[ids])
        x, w1, w2, out = (each.half() if x.is_cuda else each for each in (x, w1, w2, torch.empty_like(x)))
        cf.torch_op(moe.fused_experts)(x, w1, w2, weights, ids.int(), out)
        assert_close(out.float(), want, rtol=0, atol=2e-2 if x.is_cuda else 1e-4)

        q, (keys, values) = torch.randn(4, 12, 32)[:, :8], torch.randn(2, 50, 16, 2, 32)
        table, lengths = torch.randperm(50)[:36].view(4, 9).int(), torch.tensor([1, 16, 77, 144]).int()
        result = paged_attention.decode(q, keys, values, table, lengths)
        for index, length in enumerate(lengths):
            k, v = (cache[table[index]].flatten(0, 1)[:length].transpose(0, 1) for cache in (keys, values))
            assert_close(result[index], F.scaled_dot_product_attention(q[index, :, None], k, v, enable_gqa=True)[:, 0])
    """)


def test_the_triton_moe_layer_is_right_in_the_interpreter(examples):
    require("moe")
    code = """
        import numpy as np, torch, moe
        assert [len(tunable.space) for tunable in moe.fused_experts.tunables.values()] == [1000, 1000]
        tunable = moe.fused_experts.tunables["triton"]
        for tokens, block_m, block_n, group in [(1, 16, 64, 8), (45, 16, 64, 8), (45, 32, 128, 1)]:
            shapes = (tokens, 72), (5, 80, 72), (5, 72, 40), (tokens, 2), (tokens, 2), (tokens, 72)
            types = *[torch.half] * 3, torch.float, torch.int, torch.half
            tensors = (torch.randn(shape).to(type) for shape, type in zip(shapes, types))
            *args, got = moe.inputs(*tensors, np.random.default_rng(0))
            config = {"BLOCK_SIZE_M": block_m, "BLOCK_SIZE_N": block_n, "GROUP_SIZE_M": group}
            tunable.bound(tunable.default | config)(*args, got)
            moe.reference(*args, want := torch.empty_like(got))
            torch.testing.assert_close(got, want, rtol=1e-2, atol=5e-3)
    """
    examples.python(code, TRITON_INTERPRET="1")


def test_the_cuda_kernels_compile_and_the_softmax_one_is_right_on_the_host(examples):
    pytest.importorskip("cuda.bindings", reason="needs NVRTC: install cubefarm[nvrtc]")
    examples.python("""
        import numpy as np, cubejit as cj, softmax, stencil
        x = np.random.default_rng(0).standard_normal((7, 77), np.float32)
        np.testing.assert_allclose(softmax.plane_a_row(x, rows=2), softmax.numpy_softmax(x), rtol=1e-5)
        for program in (
            softmax.softmax_in_planes.program("sm_90a", x, x, units=64),
            stencil.on_gpu.program("sm_90a", {"RADIUS": 2, "ROWS": 4}),
        ):
            assert cj.binary_for(program).image.startswith(b"\\x7fELF")
    """)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_a_model_gives_the_same_tokens_on_tuned_matmuls(project, device):
    require("distilgpt2")
    code = f"""
        import runpy, sys, tokenizers, torch, transformers
        torch.manual_seed(0)
        words = tokenizers.models.WordLevel({{str(number): number for number in range(200)}}, unk_token="0")
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained("tiny")
        sizes = dict(vocab_size=200, n_embd=64, n_inner=64, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
        transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained("tiny")
        sys.argv[1:] = ["--model", "tiny", "--prompt", "7", "--tokens", "8", "--device", "{device}"]
        runpy.run_path({str(EXAMPLES / "distilgpt2/run.py")!r}, run_name="__main__")
    """
    assert "Both give the same 8 tokens" in project.python(code).stdout
    assert 'cubeops.matmul(f32[1, 1, 64], f32[200, 64].T).on(arrays="torch")' in project.entries()
