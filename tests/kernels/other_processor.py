"""Has a new process take its processor for another, and check the matmuls of bf16 and bytes there.

python other_processor.py run|compile PROCESSOR
"""

import re
import subprocess
import sys

import test_narrow_matmul as products

import cubejit as cj
from cubejit.cpu import host
from cubejit.cpu.dialect import CpuEmitter

AVX2 = {"sse2", "avx2", "f16c", "fma"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512vl", "avx512dq"}
# For each: its instruction sets, and the options with which g++ compiles for it on any x86 machine.
PROCESSORS = {
    "zen4": (AVX512 | {"avx512_vnni", "avx512_bf16"}, "-march=cooperlake -mavx512vbmi -mtune=znver3"),
    "cascade-lake": (AVX512 | {"avx512_vnni"}, "-march=cascadelake"),
    "skylake": (AVX512, "-march=skylake-avx512"),
    "alder-lake": (AVX2 | {"avx_vnni"}, "-march=alderlake"),
}
MODELLED = "dot_lanes", "interleave"


def pretend_to_run_on(name):
    """The kernels get its registers and its dot products, but in plain C++: the instructions' models."""
    features, _ = PROCESSORS[name]
    target = cj.Target(name, features=frozenset(features))
    dots = {feature for feature in features if feature.endswith(("vnni", "bf16"))}
    host.instruction_sets = lambda: frozenset(dots)
    cj.Target.line_bytes, cj.Target.line_registers = target.line_bytes, target.line_registers
    CpuEmitter.lowering = lambda emitter, op: op.model if op.name in MODELLED else op.cpu
    CpuEmitter.support = lambda emitter, op: op.model_support if op.name in MODELLED else (op.cpu_support,)
    CpuEmitter.options += ("-O0",)  # lines wider than the registers take long to optimise


def assembly_for(name, call):
    """Of the first kernel that the call launches. Nothing runs."""
    features, options = PROCESSORS[name]
    host.instruction_sets = lambda: frozenset(features)
    programs = []
    cj.Launch.run = lambda launch, tensors: programs.append(launch.program("cpu", *tensors))
    with cj.observing(cj.Observer()):
        call()
    command = ["g++", *options.split(), *programs[0].options, "-fPIC", "-S", "-xc++", "-", "-o", "-"]
    assembly = subprocess.run(command, input=programs[0].text, text=True, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["as", "-o", "/dev/null"], input=assembly, text=True, check=True)
    return assembly


def check_main_loop(assembly, instruction, sums):
    """Some loop without a branch has one such instruction for each sum, and keeps no line on the stack."""
    loops = [body for _, body in re.findall(r"(\.L\d+):\n((?:(?!\tj|\.L).*\n)*)\tj\w+\t\1\n", assembly)]
    main = [body for body in loops if body.count(instruction) == sums]
    assert main, [body.count(instruction) for body in loops]
    assert not re.search(r"mm.*\(%rsp\)|\(%rsp\).*mm", main[0]), main[0]


def check_compiled(name):
    registers = 32 if PROCESSORS[name][0] >= AVX512 else 16
    kinds = [("i1", "vpdpbusd" if name != "skylake" else "vpmaddwd")] + [("bf16", "vdpbf16ps")] * (name == "zen4")
    for dtype, instruction in kinds:
        for case, sums in ((300, 512, 512, "nn"), registers * 3 // 4), ((1, 512, 512, "nt"), 4):
            a, b = products.operands(dtype, dtype, *case)
            check_main_loop(assembly_for(name, products.call("cpu_default", {}, a, b)), instruction, sums)


if __name__ == "__main__":
    action, processor = sys.argv[1:]
    if action == "compile":
        check_compiled(processor)
    else:
        pretend_to_run_on(processor)
        for each in products.CASES:
            if processor == "zen4" or each[0] != "bf16":
                products.check(*each)
