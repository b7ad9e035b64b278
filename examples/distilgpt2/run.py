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
    """For inference. It makes its views of the layer's weights once, since each costs as much as a small product."""

    def __init__(self, layer):
        super().__init__()
        # GPT-2's Conv1D holds [inputs, outputs], and Linear the transpose. Neither is copied.
        self.matrix = layer.weight.detach() if isinstance(layer, Conv1D) else layer.weight.detach().T
        self.bias = None if layer.bias is None else layer.bias.detach()

    def forward(self, x):
        product = cubeops.matmul(x, self.matrix)
        return product if self.bias is None else product.add_(self.bias)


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


def generate(model, prompt, count, **options):
    """Greedy decoding. Returns the new tokens, and the seconds that each took: the first includes the prompt."""
    watch = Stopwatch()
    options |= {"min_new_tokens": count, "max_new_tokens": count, "no_repeat_ngram_size": 2, "pad_token_id": 0}
    tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt), streamer=watch, do_sample=False, **options)
    return tokens[0, -count:].tolist(), [end - start for start, end in pairwise(watch.times)]


def record(model, prompt, calls):
    """Any application records its untuned calls when this variable is set."""
    calls.unlink(missing_ok=True)
    os.environ["CUBEFARM_RECORD"] = str(calls)
    generate(model, prompt, count=2)
    del os.environ["CUBEFARM_RECORD"]


def sweep(calls, *options):
    """Each call is swept as it was recorded: on tensors, and on as many threads. Returns the cache."""
    subprocess.run([sys.executable, "-m", "cubefarm", "sweep", calls, "--out", calls.parent, *options], check=True)
    return calls.parent / "tune.msgpack"


def medians(runs):
    """Of the seconds for the first token, and of those for each later one."""
    first = statistics.median(seconds[0] for _, seconds in runs)
    return first, statistics.median(each for _, seconds in runs for each in seconds[1:])


def compare(models, prompt, count, rounds):
    """The models take turns, so that a busy machine slows them alike. Returns the tokens of each."""
    runs = {name: [] for name in models}
    for _ in range(1 + rounds):  # the first round warms up
        for name, model in models.items():
            runs[name].append(generate(model, prompt, count))
    print(f"{'':10}{'first token':>14}{'each later one':>18}")
    for name, (_, *timed) in runs.items():
        first, later = medians(timed)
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
    cf.load(sweep(calls, "--device", options.device), on_miss="error")
    print(f"\n3. Loaded. A prompt of {prompt.shape[1]} tokens, on {options.device} with --threads {options.threads}:")
    theirs, ours = compare({"PyTorch": plain, "cubeops": tuned}, prompt, options.tokens, rounds=5)
    if ours != theirs:
        sys.exit(f"The tokens differ:\n{tokenizer.decode(theirs)!r}\n{tokenizer.decode(ours)!r}")
    print(f"Both give the same {len(ours)} tokens: {tokenizer.decode(ours)!r}")


if __name__ == "__main__":
    main()
