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

build='cpu*'
if nvidia-smi -L >/dev/null 2>&1; then build='cuda*'; fi
sed "s/detectron2=0.6/detectron2=0.6=$build/" environment.yml >.bootstrap/environment.yml

if [ -x "$prefix/bin/python" ] && "$prefix/bin/python" -c 'import detectron2' 2>/dev/null; then
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
        "$client" env update --quiet --prefix "$prefix" --file .bootstrap/environment.yml
else
    "$client" env create --quiet --yes --prefix "$prefix" --file .bootstrap/environment.yml
fi
"$prefix/bin/python" -m pip install --quiet --editable '.[test]'
