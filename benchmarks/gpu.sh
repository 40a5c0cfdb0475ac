#!/usr/bin/env bash
# Everything that needs a GPU, most useful first. Usage: benchmarks/gpu.sh OUT [DATA [MINUTES]]
set -uo pipefail
out=${1:?Give a folder for the results.}
mkdir -p "$out"
status=0
run() {
    local name=$1
    shift
    python "$@" 2>&1 | tee "$out/$name.txt" || status=1
}
run tests -m pytest -q -m gpu
run loss -m benchmarks.loss --device cuda
run step -m benchmarks.training_step --device cuda --profile
for network in merit-cascaded lightreseg unet; do
    run "$network" -m benchmarks.prediction "$network" --device cuda --profile
done
if [ $# -ge 2 ]; then
    run training -m lamina train "$2" --out "$out/run" --minutes "${3:-5}" --device cuda
    run agreement -m benchmarks.agreement "$out/run/model.safetensors" "$2" --device cuda
fi
exit $status
