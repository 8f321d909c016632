"""The branches of `make env`, with stand-ins for nvidia-smi, the conda client and Python."""

import shutil
import subprocess
import sys

import pytest
import torch
from helpers import ROOT

# Each stand-in records its call, and fails if the call matches the pattern in $FAIL.
RECORD = """#!/bin/sh
call="${0##*/} $*"
echo "$call" >>"$CALLS"
case $call in $FAIL) echo "planted failure" >&2; exit 1 ;; esac
"""
CLIENT = """
case $1 in
    env) mkdir -p .conda/bin .conda/conda-meta .conda/site
         cp "$STAND_INS/python" .conda/bin/
         touch .conda/conda-meta/pytorch-2.10.0-cpu.json ;;
    remove) rm .conda/conda-meta/pytorch-2.10.0-cpu.json ;;
esac
"""
PYTHON = 'if [ "$1" = -c ]; then echo .conda/site; fi\n'
PROGRAMS = ("make", "sh", "cat", "cksum", "cp", "dirname", "grep", "ls", "mkdir", "rm", "touch")
CUDA_PYTORCH = "python -m pip install --quiet torch==2.10.* torchvision==0.25.*"
CHECK = "python tools/check_env.py "


class Machine:
    """A checkout, and a PATH without the real machine's GPU or conda."""

    def __init__(self, folder):
        self.checkout, self.bin = folder / "a checkout", folder / "bin"
        self.stand_ins, self.log = folder, folder / "calls"
        (self.checkout / "tools").mkdir(parents=True)
        self.bin.mkdir()
        for name in ("Makefile", "environment.yml", "pyproject.toml", "tools/make_env.sh"):
            shutil.copy(ROOT / name, self.checkout / name)
        for name in PROGRAMS:
            (self.bin / name).symlink_to(shutil.which(name))
        self.write(self.bin / "micromamba", RECORD + CLIENT)
        self.write(self.stand_ins / "python", RECORD + PYTHON)

    def write(self, program, text):
        program.write_text(text)
        program.chmod(0o755)

    def add_gpu(self, script="echo 'GPU 0: H100'"):
        self.write(self.bin / "nvidia-smi", f"#!/bin/sh\n{script}\n")

    def make(self, *arguments, fail="nothing"):
        self.log.write_text("")
        env = {
            "PATH": str(self.bin),
            "CALLS": str(self.log),
            "STAND_INS": str(self.stand_ins),
            "FAIL": fail,
        }
        done = subprocess.run(
            ["make", *arguments], cwd=self.checkout, env=env, capture_output=True, text=True
        )
        self.calls, self.output = self.log.read_text().splitlines(), done.stdout + done.stderr
        return done.returncode

    @property
    def checks(self):
        return [call.removeprefix(CHECK) for call in self.calls if call.startswith(CHECK)]

    def position(self, start):
        return next(i for i, call in enumerate(self.calls) if call.startswith(start))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_without_a_gpu_the_cpu_build_is_installed_once(machine):
    assert machine.make("env") == 0, machine.output
    assert machine.checks == ["cpu"] and CUDA_PYTORCH not in machine.calls
    assert machine.make("env") == 0 and machine.calls == []


def test_with_a_gpu_the_cuda_build_is_installed_and_checked_once(machine):
    machine.add_gpu()
    assert machine.make("env") == 0, machine.output
    assert machine.calls[machine.position("micromamba install")].endswith(" gcc")
    assert machine.position("micromamba remove") < machine.position(CUDA_PYTORCH)
    assert "libstdc++" in (machine.checkout / ".conda/site/conda-libstdcxx.pth").read_text()
    assert machine.checks == ["cuda", "gpu"]
    assert machine.make("env") == 0 and machine.calls == []


@pytest.mark.parametrize(
    "step", ["micromamba env*", "micromamba install*", "*torch==*", "*.py cuda", "*.py gpu"]
)
def test_a_failed_step_stops_make_until_it_passes(machine, step):
    machine.add_gpu()
    for _ in range(2):
        assert machine.make("demo", fail=step) != 0
        assert "planted failure" in machine.output and "D2KIT_BUILD=cpu" in machine.output
        assert "cpu" not in machine.checks and "python -m d2kit demo" not in machine.calls
    assert machine.make("demo") == 0, machine.output
    assert machine.calls[-2:] == [CHECK + "gpu", "python -m d2kit demo"]


def test_a_cpu_build_stays_beside_a_gpu_only_on_request(machine):
    machine.add_gpu()
    assert machine.make("env", "D2KIT_BUILD=cpu") == 0 and machine.checks == ["cpu"]
    assert machine.make("env", "D2KIT_BUILD=cpu") == 0 and machine.calls == []
    assert machine.make("env") == 0 and machine.checks == ["cuda", "gpu"]


def test_going_back_to_the_cpu_removes_pypis_pytorch_first(machine):
    machine.add_gpu()
    assert machine.make("env") == 0
    assert machine.make("env", "D2KIT_BUILD=cpu") == 0 and machine.checks == ["cpu"]
    assert machine.position("python -m pip uninstall") < machine.position("micromamba env update")


def test_a_cuda_build_made_without_a_gpu_is_kept_and_checked_later(machine):
    assert machine.make("env", "D2KIT_BUILD=cuda") == 0 and machine.checks == ["cuda"]
    assert machine.make("env") == 0 and machine.calls == []
    machine.add_gpu()
    assert machine.make("env") == 0 and machine.calls == [CHECK + "gpu"]


def test_a_failed_update_does_not_turn_a_cuda_build_into_a_cpu_build(machine):
    assert machine.make("env", "D2KIT_BUILD=cuda") == 0
    with open(machine.checkout / "environment.yml", "a") as file:
        file.write("  - scipy\n")
    assert machine.make("env", fail="micromamba env update*") != 0
    assert machine.make("env") == 0 and machine.checks == ["cuda"]


def test_a_broken_driver_is_not_taken_for_no_gpu(machine):
    machine.add_gpu("echo 'Driver/library version mismatch'; exit 18")
    assert machine.make("env") != 0 and machine.calls == []
    assert "version mismatch" in machine.output and "D2KIT_BUILD" in machine.output


def test_an_unknown_build_is_refused(machine):
    assert machine.make("env", "D2KIT_BUILD=gpu") != 0 and machine.calls == []
    assert "must be cpu, cuda or auto" in machine.output


def test_both_builds_are_of_one_release():
    conda, script = ((ROOT / name).read_text() for name in ("environment.yml", "tools/make_env.sh"))
    for conda_name, pypi_name in [("pytorch", "torch"), ("torchvision", "torchvision")]:
        version = conda.split(f"- {conda_name}=")[1].split("=")[0]
        assert f"'{pypi_name}=={version}.*'" in script


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_the_real_check_fails_where_cuda_does_not_work():
    command = [sys.executable, ROOT / "tools/check_env.py", "gpu"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "is a CPU build" in done.stderr or "cannot use the GPU" in done.stderr
