#!/usr/bin/env bash
# All that needs a GPU, in under 8 minutes. Each step has a time limit, and a failure does not stop the rest.
cd "$(dirname "$0")/.." || exit
export PYTHONPATH=$PWD/compiler:$PWD/farm:$PWD/kernels${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
python=${PYTHON:-python3} out=results/gpu-check failed=()

step() {
    local seconds=$1
    shift
    echo "=== $*"
    timeout --signal=INT --kill-after=5 "$seconds" "$python" "$@" || failed+=("$*")
}

rm -rf $out
step 15 -m cubefarm devices --device cuda
step 230 -m pytest -m gpu -q
step 130 -m cubefarm sweep benchmarks/gpt2.toml --out $out --device cuda --budget 60
step 45 -m cubefarm check $out/tune.msgpack
step 30 examples/gpt2_shapes.py $out/tune.msgpack --device cuda

for command in "${failed[@]}"; do echo "FAILED: $command"; done
[ ${#failed[@]} = 0 ] && echo "All GPU checks passed."
