"""A language model on a CPU with its linear layers on cubeops, beside eager PyTorch and torch.compile with freezing.

It records the model's calls, sweeps them and loads the cache. Then it times the model, and each call by itself.
The status is 1 if the cache makes a call slower, or leaves it slower than PyTorch's routine.
"""

import argparse
import os
import runpy
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice, permutations
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import torch
import torch._inductor.config
from transformers import AutoModelForCausalLM, AutoTokenizer

import cubefarm as cf
import cubejit as cj
import cubeops

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/distilgpt2/run.py")))
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
EAGER, UNTUNED, TUNED, COMPILED = "eager PyTorch", "cubeops, untuned", "cubeops, tuned", "torch.compile, frozen"
MOST_RATIO, MOST_SECONDS = 1.05, 3e-6  # a call is slower if it passes both
SECONDS_TO_WARM_UP, SECONDS_A_TURN, TURNS_A_ROUND = 0.008, 0.003, 12  # of a call by itself


@contextmanager
def hooked(modules, hook):
    handles = [module.register_forward_hook(hook) for module in modules]
    yield
    for handle in handles:
        handle.remove()


def compiled(name, dtype):
    """With a static cache of keys and values, there is one graph for the prompt and one for a token."""
    torch._inductor.config.freezing = True
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).eval()
    model.generation_config.cache_implementation = "static"
    model.forward = torch.compile(model.forward, dynamic=False)
    return model


def logits_along(model, prompt, tokens):
    """Those of each step, when the model is made to generate these tokens."""
    found = []
    with hooked([model], lambda _, inputs, output: found.append(output.logits[0, -1].float())):
        forced = {"prefix_allowed_tokens_fn": lambda _, so_far: [tokens[len(so_far) - prompt.shape[1]]]}
        example.generate(model, prompt, len(tokens), **forced)
    return torch.stack(found)


def compare_models(models, cache, prompt, options):
    """They take turns, so that a busy machine slows them alike."""
    in_f32 = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    tokens, _ = example.generate(in_f32, prompt, options.tokens)
    truth, errors, runs = logits_along(in_f32, prompt, tokens), {}, defaultdict(list)
    for name, model in models.items():  # this also compiles and warms up
        cf.load(cache if name == TUNED else None)
        errors[name] = logits_along(model, prompt, tokens) - truth
    for _ in range(options.rounds):
        for name, model in models.items():
            if name in (UNTUNED, TUNED):
                cf.load(cache if name == TUNED else None)
                example.generate(model, prompt, 2)  # a load drops the calls' plans
            runs[name].append(example.generate(model, prompt, options.tokens))
    times = {name: example.medians(timed) for name, timed in runs.items()}
    print(f"{'':22} {'prefill ms':>10} {'x eager':>7} {'decode ms':>10} {'x eager':>7}  logits from f32's: RMS, most")
    for name, error in errors.items():
        cells = (
            f"{ours * 1e3:10.1f} {eager / ours:7.2f}" for ours, eager in zip(times[name], times[EAGER], strict=True)
        )
        print(f"{name:22}", *cells, f" {error.square().mean().sqrt():.3g}, {error.abs().max():.3g}")
    for phase, eager, untuned, tuned in zip(
        ("prefill", "decode"), *map(times.get, (EAGER, UNTUNED, TUNED)), strict=True
    ):
        if tuned < eager:
            print(f"Tuning gives {(untuned - tuned) / (eager - tuned):z.0%} of the time that {phase} gains.")


def calls_of(model, prompt):
    """For each kind of call, the operands of every layer that makes it."""
    calls = defaultdict(list)
    layers = [module for module in model.modules() if isinstance(module, example.TunedLinear)]

    def note(layer, inputs, _):
        calls[tuple(inputs[0].shape), tuple(layer.matrix.shape)].append((inputs[0], layer.matrix))

    with hooked(layers, note):
        example.generate(model, prompt, 2)
    return calls


def seconds_a_call(multiply, operands):
    """The median of one turn. `operands` cycles through the layers, so weights come from memory as in the model."""
    multiply(*next(operands))  # it plans the call, while the other threads fall asleep
    warm = time.perf_counter() + SECONDS_TO_WARM_UP
    while time.perf_counter() < warm:
        multiply(*next(operands))
    samples = []
    while sum(samples) < SECONDS_A_TURN:
        a, b = next(operands)
        start = time.perf_counter()
        multiply(a, b)
        samples.append(time.perf_counter() - start)
    return median(samples)


def is_slower(ours, theirs):
    """Turns are compared with their neighbours, since the memory's speed drifts by more than the limit."""
    return (
        median(one - max(MOST_RATIO * other, other + MOST_SECONDS) for one, other in zip(ours, theirs, strict=True)) > 0
    )


def compare_calls(calls, cache, turns):
    """Returns how many are slower with the cache."""
    ways = {"cache": (cache, cubeops.matmul), "no cache": (None, cubeops.matmul), "PyTorch": (None, torch.matmul)}
    print(f"\n{'microseconds a call':34}", *(f"{name:>9}" for name in ways), " choice")
    operands, timings = {call: cycle(layers) for call, layers in calls.items()}, defaultdict(partial(defaultdict, list))
    for order in islice(cycle(permutations(ways)), turns):
        for name in order:
            loaded, multiply = ways[name]
            cf.load(loaded)
            for call in calls:
                timings[call][name].append(seconds_a_call(multiply, operands[call]))
    cf.load(cache)
    failures = 0
    for (left, right), layers in calls.items():
        samples = timings[left, right]
        faster = [name for name in ways if is_slower(samples["cache"], samples[name])]
        failures += bool(faster)
        choice = cubeops.matmul.choice(*layers[0])
        chosen = " ".join([choice.tunable, *map(str, choice.config.values())])
        cells = (f"{median(seconds) * 1e6:9.1f}" for seconds in samples.values())
        verdict = f"  SLOWER than {' and '.join(faster)}" if faster else ""
        print(f"{f'{list(left)} @ {list(right)}':34}", *cells, f" {chosen}{verdict}")
    return failures


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on Hugging Face, or a folder")
    add("--type", choices=DTYPES, default="bf16", help="of the weights")
    add("--prompt", type=int, default=64, help="its length in tokens")
    add("--tokens", type=int, default=16, help="how many to generate: 2 or more")
    add("--threads", type=int, help="for PyTorch and cubeops alike, if not all")
    add("--rounds", type=int, default=5, help="of timings")
    add("--budget", type=float, metavar="SECONDS", help="of the sweep")
    add("--skip", nargs="+", choices=["sweep", "compile", "model", "calls"], default=[], help="steps to leave out")
    add("--out", type=Path, default=Path("results/language_model"), help="of the sweeps, which resume")
    options = parser.parse_args()
    if options.tokens < 2 or min(options.prompt, options.rounds) < 1:
        parser.error("--tokens must be 2 or more, and --prompt and --rounds 1 or more")
    return options


@torch.no_grad()
def main():
    options = parse_options()
    if options.threads:
        os.environ["CUBEJIT_THREADS"] = str(options.threads)
    torch.set_num_threads(cj.threads())
    text = " ".join([example.PROMPT] * options.prompt)
    prompt = torch.tensor([AutoTokenizer.from_pretrained(options.model)(text).input_ids[: options.prompt]])
    plain = AutoModelForCausalLM.from_pretrained(options.model, dtype=DTYPES[options.type]).eval()
    ours = example.on_cubeops(plain)

    calls = options.out / f"{options.type}-{cj.threads()}" / "calls.txt"
    cache = calls.with_name("tune.msgpack")
    if "sweep" not in options.skip:
        example.record(ours, prompt, calls)
        example.sweep(calls, "--device=cpu", *([f"--budget={options.budget}"] if options.budget else []))

    print(f"\n{options.model} in {options.type}. Threads: {cj.threads()}. Prompt: {prompt.shape[1]} tokens.")
    if "model" not in options.skip:
        models = {EAGER: plain, UNTUNED: ours, TUNED: ours}
        if "compile" not in options.skip:
            models[COMPILED] = compiled(options.model, DTYPES[options.type])
        compare_models(models, cache, prompt, options)
    if "calls" not in options.skip and compare_calls(calls_of(ours, prompt), cache, TURNS_A_ROUND * options.rounds):
        sys.exit(1)


if __name__ == "__main__":
    main()
