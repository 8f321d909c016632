#!/bin/sh
# Bring .conda/ up to date with environment.yml, and install this checkout into it.
# D2KIT_BUILD is cpu, cuda or auto. docs/install.md explains.
set -eu
cd "$(dirname "$0")/.."
prefix=$PWD/.conda
python=$prefix/bin/python
installed=$prefix/.installed  # Holds the build, and a checksum of the files that define it.
gpu_checked=$prefix/.gpu-checked
export PATH="$prefix/bin:$PATH"

# Detectron2's extension is compiled against the PyTorch in environment.yml. These are PyPI's CUDA
# builds of the same release, and the Triton that they require.
torch='torch==2.10.*'
torchvision='torchvision==0.25.*'
triton='triton==3.6.*; sys_platform == "linux"'

fail() {
    echo "error: $1" >&2
    exit 1
}

has_gpu() {
    nvidia-smi -L >/dev/null 2>&1
}

choose_build() {
    if has_gpu; then
        echo cuda
    elif grep -qs '^cuda ' "$installed"; then
        echo cuda  # A machine without a GPU may share this folder with one that has one.
    elif command -v nvidia-smi >/dev/null; then
        nvidia-smi -L >&2 || true
        fail "nvidia-smi reaches no GPU. Repair the driver, or set D2KIT_BUILD to cpu or cuda."
    else
        echo cpu
    fi
}

find_client() {
    client=$(command -v micromamba || command -v mamba || command -v conda || true)
    if [ -n "$client" ]; then
        return
    fi
    client=$PWD/.bootstrap/micromamba/bin/micromamba
    export MAMBA_ROOT_PREFIX="$PWD/.bootstrap/root"
    if [ ! -x "$client" ]; then
        python3 -m venv .bootstrap/venv
        .bootstrap/venv/bin/python -m pip install --quiet py-rattler
        .bootstrap/venv/bin/python - <<'PYTHON'
import asyncio
import os

import rattler


async def main():
    virtual = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["micromamba"], virtual_packages=virtual)
    await rattler.install(records, ".bootstrap/micromamba", show_progress=False)


asyncio.run(main())
os._exit(0)  # rattler's threads can crash an orderly shutdown.
PYTHON
    fi
}

install_conda_packages() {
    export CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true
    if [ ! -d "$prefix/conda-meta" ]; then
        "$client" env create --quiet --prefix "$prefix" --file environment.yml
        return
    fi
    if [ -x "$python" ] && ! ls "$prefix"/conda-meta/pytorch-[0-9]*.json >/dev/null 2>&1; then
        # The update brings conda's PyTorch back, which must not land on the files of PyPI's.
        "$python" -m pip uninstall --quiet --yes torch torchvision
    fi
    "$client" env update --quiet --prefix "$prefix" --file environment.yml
}

switch_to_cuda() {
    echo "Installing PyTorch for CUDA, which is several GB."
    # Triton compiles a launcher in C for each kernel.
    "$client" install --quiet --prefix "$prefix" --override-channels --channel conda-forge gcc
    "$client" remove --quiet --prefix "$prefix" --force pytorch libtorch torchvision
    "$python" -m pip install --quiet "$torch" "$torchvision"
    # PyPI's PyTorch would load the system's libstdc++, which can be too old for conda's OpenCV.
    # Python runs this line at start-up, so the environment's own is loaded first.
    packages=$("$python" -c 'import site; print(site.getsitepackages()[0])')
    echo 'import ctypes; ctypes.CDLL("libstdc++.so.6")' >"$packages/conda-libstdcxx.pth"
}

explain_failure() {
    if [ $? -ne 0 ] && [ "$build" = cuda ]; then
        echo "error: The CUDA set-up failed, for the reason above." \
            "To work on the CPU instead: export D2KIT_BUILD=cpu" >&2
    fi
}

build=${D2KIT_BUILD:-auto}
case $build in
    auto) build=$(choose_build) ;;
    cpu | cuda) ;;
    *) fail "D2KIT_BUILD is '$build'. It must be cpu, cuda or auto." ;;
esac
trap explain_failure EXIT

wanted="$build $(cat environment.yml pyproject.toml tools/make_env.sh | cksum)"
if ! grep -qsxF "$wanted" "$installed"; then
    rm -f "$gpu_checked"
    if [ -e "$installed" ]; then
        echo "$build unfinished" >"$installed"
    fi
    find_client
    install_conda_packages
    if [ "$build" = cuda ]; then
        switch_to_cuda
    fi
    "$python" -m pip install --quiet --editable '.[test]' "$triton"
    "$python" tools/check_env.py "$build"
    echo "$wanted" >"$installed"
fi

if [ "$build" = cuda ] && [ ! -e "$gpu_checked" ]; then
    if has_gpu; then
        "$python" tools/check_env.py gpu
        touch "$gpu_checked"
    else
        echo "No GPU here: the CUDA build will be checked when make first runs beside one."
    fi
fi
