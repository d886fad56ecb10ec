# What .ci/windows and .ci/arm share. Each puts another system's CPython in "$home/python", and runs the tests with it.
# Set KEEP_IN to a folder to keep what was installed for the next run.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export ORT_DISABLE_TELEMETRY=1 OPENBLAS_NUM_THREADS=1
unset PYTHONDONTWRITEBYTECODE

if ! command -v micromamba >/dev/null || [[ $(uname -sm) != "Linux x86_64" ]]; then
    printf '\n\e[1;31m== NOT TESTED: %s was skipped, since it needs micromamba and Linux on x86-64\e[0m\n' "$0"
    exit 0
fi

scratch=$(mktemp -d)
home=${KEEP_IN:-$scratch}/$(basename "$0")
trap 'rm -rf "$scratch"' EXIT

# debian_packages COMMAND PACKAGE...
debian_packages() {
    command -v "$1" >/dev/null && return
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" timeout 300 apt-get update -qq
    "${as_root[@]}" timeout 900 apt-get install -y -qq --no-install-recommends "${@:2}"
}

# conda_packages FOLDER PLATFORM PACKAGE...
conda_packages() {
    [[ -d $home/$1 ]] || timeout 600 micromamba create -qy -p "$home/$1" --platform "$2" --override-channels -c conda-forge "${@:3}"
}

# python_packages FOLDER PLATFORM REQUIREMENT...
python_packages() {
    conda_packages native linux-64 python=3.12 uv=0.12.21
    timeout 600 "$home/native/bin/uv" pip install -q --python "$home/native/bin/python" --target "$home/python/$1" \
        --python-platform "$2" --constraints .ci/foreign-versions.txt --reinstall-package webnn "${@:3}"
}

# run_tests PYTEST-ARGUMENT..., with the command in the array `python`
run_tests() {
    timeout -k 10 900 "${python[@]}" -m pytest -q -p no:cacheprovider --durations 10 "$@"
}
