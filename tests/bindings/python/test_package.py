"""What the wheel carries beside the Python API."""

import os
import sys

import pytest
import tutti
from ranks import ROOT, build_module, run

LIB = tutti.PREFIX / "lib"


def test_the_example_runs_under_the_command():
    output = run("tutti", "run", "-n", "3", sys.executable, ROOT / "examples/python/all_reduce.py")
    assert output.count("of 3: [3. 6. 9.]") == 3, output


def test_the_version_is_the_wheels():
    from importlib.metadata import version

    assert tutti.__version__ == version("tutti")


def test_a_c_program_builds_against_the_package(tmp_path):
    flags = run("pkg-config", "--cflags", "--libs", "tutti", PKG_CONFIG_PATH=str(LIB / "pkgconfig")).split()
    run("cc", ROOT / "examples/all_reduce/all_reduce.c", *flags, f"-Wl,-rpath,{LIB}", "-o", tmp_path / "sum")
    assert run("tutti", "run", "-n", "2", tmp_path / "sum").count("0 wrong sums") == 2


def test_the_drop_in_finds_the_library_by_itself():
    program = "import ctypes; f = ctypes.CDLL(None).ncclGetErrorString; f.restype = ctypes.c_char_p; print(f(3))"
    assert "Tutti" in run(sys.executable, "-c", program, LD_PRELOAD=str(LIB / "tutti/nccl/libnccl.so.2"))


@pytest.fixture
def vendor(tmp_path):
    """A path with a vendor's package on it, as pip would install it, and a broken one."""
    for name, entry in {"acme": "acme:MODULE", "broken": "missing_package:MODULE"}.items():
        metadata = tmp_path / f"{name}-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[tutti.modules]\n{name} = {entry}\n")
    (tmp_path / "acme.py").write_text(
        "from pathlib import Path\nMODULE = Path(__file__).with_name('halving_doubling.so')\n"
    )
    build_module("halving_doubling", tmp_path)
    return os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))


def test_a_vendors_package_adds_its_module(vendor):
    program = (
        "import tutti\n"
        "with tutti.Communicator.from_env(device='cpu') as comm:\n"
        "    comm.all_reduce(bytearray(64), algorithm='halving_doubling')\n"
        "    print(comm.last_call().algorithm)"
    )
    for launcher in (["tutti", "run", "-n", "2"], [tutti.PREFIX / "bin/tutti", "run", "-n", "2"]):
        output = run(*launcher, sys.executable, "-c", program, PYTHONPATH=vendor)
        assert output.count("halving_doubling/") == 2 and "missing_package:MODULE is left out" in output, output
        assert "halving_doubling.so is left out" not in output
    assert "halving_doubling" in run("tutti", "info", PYTHONPATH=vendor)
