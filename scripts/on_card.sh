#!/usr/bin/env bash
# Check opdock on a machine that has an NVIDIA card and no network. Run it in the root of a clone:
#
#     LOGS=FOLDER scripts/on_card.sh STAGE...      stages: smoke tests slow bench sanitize
#
# It installs this clone into a temporary folder, for the machine's own python3. That must have
# opdock's dependencies, CuPy, cuDNN, pytest and pytest-xdist, unless their wheels are in .whl/.
# Each stage writes $LOGS/STAGE.log. All the stages of a call share $LIMIT seconds.
set -uo pipefail

: "${LOGS:?name a folder for the logs}" "${LIMIT:=520}" "${WORKERS:=8}"
FOLDERS=(core libs/* plugins/* .)

limited() {
    timeout --signal=INT --kill-after=10 $((LIMIT > SECONDS ? LIMIT - SECONDS : 1)) "$@"
}

install() {
    # Not a venv: cuda.pathfinder looks for NVIDIA's libraries in the interpreter's own packages.
    local pip=(python3 -m pip install --quiet --disable-pip-version-check --no-index --no-deps
        --no-cache-dir --no-build-isolation --root-user-action=ignore --target "$work/site")
    if compgen -G '.whl/*.whl' > /dev/null; then "${pip[@]}" .whl/*.whl || return; fi
    mkdir "$work/source"
    tar -c --exclude=build --exclude='*.egg-info' --exclude=__pycache__ \
        core libs plugins src pyproject.toml setup.py README.md LICENSE | tar -x -C "$work/source"
    # setuptools before 77 refuses these two keys.
    (cd "$work/source" && sed -i '/^license\(-files\)\? = /d' "${FOLDERS[@]/%//pyproject.toml}" &&
        "${pip[@]}" "${FOLDERS[@]/#/./}")
}

run_tests() {
    limited python3 -m pytest tests/gpu -p no:cacheprovider -k "not hip" -n "$WORKERS" -v \
        --tb=short -rfE --durations=10 "$@"
}

stage_smoke() {
    nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv
    git rev-parse HEAD
    python3 -m pip list 2> /dev/null | grep -iE '^(opdock|cupy|nvidia-cu|onnx|numpy|torch)'
    limited python3 -m opdock doctor
    PYTHONPATH="$PYTHONPATH:tests" limited python3 -c \
        'from gpu.example import example; example("cuda:0")' &&
        limited python3 benchmarks/gpu.py --quick
}

stage_tests() { run_tests -m "gpu and not (slow or downloads)"; }

# CuPy takes seconds to compile each CUB reduction, and keeps it, so a second call gets further.
stage_slow() { run_tests -m "gpu and slow" --dist=load --maxschedchunk=1; }

stage_bench() { limited python3 benchmarks/gpu.py && limited python3 benchmarks/gpu.py --tf32; }

stage_sanitize() {
    limited compute-sanitizer --error-exitcode 9 python3 -m pytest -p no:cacheprovider -q \
        -m "gpu and not slow" -k "not hip" tests/gpu/test_{models,replay}.py \
        tests/gpu/kernels/test_{library_calls,rows,elementwise}.py
}

[ -f plugins/cuda/pyproject.toml ] || { echo "Run this in the root of a clone." >&2; exit 2; }
for stage in "${@:-none}"; do
    declare -F "stage_$stage" > /dev/null ||
        { echo "The stages are smoke, tests, slow, bench and sanitize." >&2; exit 2; }
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=2 PYTHONPATH="$work/site${PYTHONPATH:+:$PYTHONPATH}"
export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1
mkdir -p "$LOGS"
install > "$LOGS/install.log" 2>&1 || { cat "$LOGS/install.log"; exit 1; }

failed=0
for stage in "$@"; do
    "stage_$stage" > "$LOGS/$stage.log" 2>&1
    status=$?
    echo "== $stage: status $status after $SECONDS s"
    tail -n 30 "$LOGS/$stage.log" | cut -c 1-180
    ((status == 0)) || failed=1
done
exit $failed
