"""The whole loop on a real model: record its matmuls, sweep them, load the cache, and compare with plain PyTorch."""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.generation import BaseStreamer
from transformers.pytorch_utils import Conv1D

import cubefarm as cf
import cubeops

PROMPT = (
    "The fastest kernel depends on the shape, the data type and the device. The best way to learn more about this is"
)


class TunedLinear(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        weight, bias = self.layer.weight, self.layer.bias
        # GPT-2's Conv1D holds [inputs, outputs], and Linear the transpose. Neither is copied.
        product = cubeops.matmul(x, weight if isinstance(self.layer, Conv1D) else weight.T)
        return product if bias is None else product.add_(bias)


def on_cubeops(model):
    """A copy of the model, with the same weights, whose linear layers call cubeops.matmul."""
    model = copy.deepcopy(model, memo={id(weight): weight for weight in model.parameters()})
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, (Conv1D, torch.nn.Linear)):
                setattr(parent, name, TunedLinear(child))
    return model


class Stopwatch(BaseStreamer):
    """`generate` hands it the prompt, and then each token."""

    def __init__(self):
        self.times = []

    def put(self, tokens):
        self.times.append(time.perf_counter())

    def end(self):
        pass


def generate(model, prompt, count):
    """Greedy decoding. Returns the new tokens, and the seconds that each took: the first includes the prompt."""
    watch = Stopwatch()
    options = {"min_new_tokens": count, "max_new_tokens": count, "no_repeat_ngram_size": 2, "pad_token_id": 0}
    tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt), streamer=watch, do_sample=False, **options)
    return tokens[0, -count:].tolist(), [end - start for start, end in pairwise(watch.times)]


def record(model, prompt, calls):
    """Any application records its untuned calls when this variable is set."""
    calls.unlink(missing_ok=True)
    os.environ["CUBEFARM_RECORD"] = str(calls)
    generate(model, prompt, count=2)
    del os.environ["CUBEFARM_RECORD"]


def compare(models, prompt, count, rounds):
    """The models take turns, so that a busy machine slows them alike. Returns the tokens of each."""
    runs = {name: [] for name in models}
    for _ in range(1 + rounds):  # the first round warms up
        for name, model in models.items():
            runs[name].append(generate(model, prompt, count))
    print(f"{'':10}{'first token':>14}{'each later one':>18}")
    for name, (_, *timed) in runs.items():
        first = statistics.median(seconds[0] for _, seconds in timed)
        later = statistics.median(each for _, seconds in timed for each in seconds[1:])
        print(f"{name:10}{first * 1e3:11.1f} ms{later * 1e3:15.1f} ms")
    return [results[0][0] for results in runs.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--prompt", default=PROMPT, help="the text to continue")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate: 2 or more")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="where the model runs")
    parser.add_argument("--threads", type=int, default=1, help="for PyTorch and cubeops alike")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the calls and the cache")
    options = parser.parse_args()
    if options.tokens < 2:
        parser.error("--tokens must be 2 or more")
    torch.set_num_threads(options.threads)
    os.environ["CUBEJIT_THREADS"] = str(options.threads)

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer(options.prompt, return_tensors="pt").input_ids.to(options.device)
    plain = AutoModelForCausalLM.from_pretrained(options.model).to(options.device).eval()
    tuned = on_cubeops(plain)

    calls = options.out / "calls.txt"
    record(tuned, prompt, calls)
    print(f"1. Recorded in {calls}:\n{calls.read_text()}\n2. Sweeping", flush=True)

    sweep = ["sweep", calls, "--out", options.out, "--device", options.device, "--threads", str(options.threads)]
    subprocess.run([sys.executable, "-m", "cubefarm", *sweep], check=True)

    cf.load(options.out / "tune.msgpack", on_miss="error")
    print(f"\n3. Loaded. A prompt of {prompt.shape[1]} tokens, on {options.device} with --threads {options.threads}:")
    theirs, ours = compare({"PyTorch": plain, "cubeops": tuned}, prompt, options.tokens, rounds=5)
    if ours != theirs:
        sys.exit(f"The tokens differ:\n{tokenizer.decode(theirs)!r}\n{tokenizer.decode(ours)!r}")
    print(f"Both give the same {len(ours)} tokens: {tokenizer.decode(ours)!r}")


if __name__ == "__main__":
    main()
