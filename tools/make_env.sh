#!/bin/sh
# Create .conda/ from environment.yml, and install this checkout into it.
set -eu
cd "$(dirname "$0")/.."
prefix=$PWD/.conda
mkdir -p .bootstrap

client=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ -z "$client" ]; then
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
fi

install() {
    sed "s/detectron2=0.6/detectron2=0.6=$1*/" environment.yml >.bootstrap/environment.yml
    if [ -d "$prefix/conda-meta" ]; then action=update; else action=create; fi
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
        "$client" env "$action" --quiet --prefix "$prefix" --file .bootstrap/environment.yml
}

if ! nvidia-smi -L >/dev/null 2>&1; then
    install cpu
elif ! install cuda; then
    echo "No CUDA build could be installed, for the reason above: taking the CPU build." >&2
    install cpu
fi
"$prefix/bin/python" -m pip install --quiet --editable '.[test]'
