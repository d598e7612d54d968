"""The kernels are vector code, and are compiled once wherever the package lies."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cestlearn

FIT = """
import cestlearn, numpy
from cestlearn.fitting.backends.numba_kernel import fit_voxels
from cestlearn.fitting.backends.numba_kmeans import _split
ppm = numpy.linspace(-10, 10, 61)
z = 1 - numpy.linspace(0.6, 0.8, 50)[:, None] / (1 + ppm**2)
cestlearn.fit_spectra(z, ppm, method="kale")
print(*(sum(kernel.stats.cache_misses.values()) for kernel in (fit_voxels, _split)))
if fit_voxels.stats.cache_misses:  # A kernel from the cache has no assembly.
    with open("kernel.s", "w") as file:
        file.write(fit_voxels.inspect_asm(fit_voxels.signatures[0]))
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


def test_a_read_only_install_compiles_vector_code_and_only_once(in_read_only_install):
    assert in_read_only_install(FIT).split() == ["1", "1"]
    assert len(list(Path("home").rglob("*.nbc"))) == 2
    assert in_read_only_install(FIT).split() == ["0", "0"]
    if platform.machine() == "x86_64":
        pattern = r"\tv?(?:add|sub|mul|div|sqrt|fn?m(?:add|sub)\d+)([ps])s\t"
        kinds = re.findall(pattern, Path("kernel.s").read_text())
        # How far the loops are unrolled depends on the processor. The ratio does not.
        assert kinds.count("p") > 50 and kinds.count("p") > 20 * kinds.count("s")


def test_the_kernels_compile_without_any_place_to_keep_them(in_read_only_install):
    Path("home").touch()
    Path("cestlearn/fitting/backends/small.py").write_text(SMALL_KERNEL)
    assert in_read_only_install("import cestlearn.fitting.backends.small").split() == ["6", "None"]
