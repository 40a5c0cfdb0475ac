#!/usr/bin/env bash
# Everything that needs a GPU. The first ten minutes give what matters most: the GPU tests,
# full-size MERIT on ACDC, and the speed table.
# Usage: benchmarks/gpu.sh OUT ACDC [flags for MERIT's training, such as --no-pretrained]
set -uo pipefail
out=${1:?Give a folder for the results.}
data=${2:?Give the folder of ACDC.}
shift 2
mkdir -p "$out"
status=0
run() {
    local name=$1 seconds=$2
    shift 2
    timeout "$seconds" python "$@" 2>&1 | tee "$out/$name.txt" || status=1
}

# These limits add up to 595 seconds.
mapfile -t tests < <(grep -rl --include='*.py' 'mark.gpu' tests)
run tests 70 -m pytest -q -m gpu "${tests[@]}"
run merit 315 -m lamina train "$data" --out "$out/merit" --network merit-cascaded --minutes 5 \
    --device cuda "$@"
run loss 25 -m benchmarks.loss --device cuda
run step 55 -m benchmarks.training_step --device cuda
run predict-merit 70 -m benchmarks.prediction merit-cascaded --device cuda
run predict-lightreseg 30 -m benchmarks.prediction lightreseg --device cuda
run predict-unet 30 -m benchmarks.prediction unet --device cuda

run agreement 300 -m benchmarks.agreement "$out/merit/model.safetensors" "$data" --device cuda
run unet 330 -m lamina train "$data" --out "$out/unet" --minutes 5 --device cuda
run step-profile 300 -m benchmarks.training_step --device cuda --profile
exit $status
