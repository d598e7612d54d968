"""The kernels are vector code, and are compiled once wherever the package lies."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba import njit

import cestlearn
from cestlearn.fitting.backends.numba_kernel import fit_voxels
from references.scans import OFFSETS, random_spectra

FIT = """
import cestlearn, numpy
from cestlearn.fitting.backends.numba_kernel import fit_voxels
from cestlearn.fitting.backends.numba_kmeans import _split
ppm = numpy.linspace(-10, 10, 61)
z = 1 - numpy.linspace(0.6, 0.8, 50)[:, None] / (1 + ppm**2)
cestlearn.fit_spectra(z, ppm, method="kale")
print(*(sum(kernel.stats.cache_misses.values()) for kernel in (fit_voxels, _split)))
"""
SMALL_KERNEL = """
from cestlearn.fitting.backends.compiling import entry_point
from cestlearn.fitting.backends.numba_kernel import fit_voxels
print(entry_point(lambda x: 2 * x)(3), fit_voxels.stats.cache_path)
"""


@pytest.fixture
def in_read_only_install():
    """Root ignores permissions, so a file takes the place of the folder that Numba would write."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(cestlearn.__file__).parent, "cestlearn", ignore=ignored)
    Path("cestlearn/fitting/backends/__pycache__").touch()

    def run(script):
        environment = {"HOME": Path("home").resolve(), "PATH": os.environ["PATH"]}
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    return run


def test_a_second_run_from_a_read_only_install_compiles_nothing(in_read_only_install):
    assert in_read_only_install(FIT).split() == ["1", "1"]
    assert len(list(Path("home").rglob("*.nbc"))) == 2
    assert in_read_only_install(FIT).split() == ["0", "0"]


def test_the_kernels_compile_without_any_place_to_keep_them(in_read_only_install):
    Path("home").touch()
    Path("cestlearn/fitting/backends/small.py").write_text(SMALL_KERNEL)
    assert in_read_only_install("import cestlearn.fitting.backends.small").split() == ["6", "None"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86 instructions")
def test_the_arithmetic_of_the_fit_is_vectorised():
    cestlearn.fit_spectra(random_spectra((2,)), OFFSETS, backend="numba")
    signature = fit_voxels.signatures[0]
    uncached = njit(signature, error_model="numpy")(fit_voxels.py_func)  # It keeps its assembly.
    pattern = r"\tv?(?:add|sub|mul|div|sqrt|fn?m(?:add|sub)\d+)([ps])s\t"
    kinds = re.findall(pattern, uncached.inspect_asm(signature))
    # How far the loops are unrolled depends on the processor. The ratio does not.
    assert kinds.count("p") > 50 and kinds.count("p") > 20 * kinds.count("s")
