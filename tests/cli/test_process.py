"""The program as a process of its own: what it spares itself changes no result."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from references.scans import contents, raw_images, save, save_offsets

PROGRAM = """
import sys
from cestlearn.cli.process import run
try:
    run()
finally:
    print(*sys.modules)
"""
SLOW_IMPORTS = {"pandas", "matplotlib", "scipy.optimize", "scipy.interpolate", "sympy"}


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("command", ["fit", "predict"])
def test_the_program_writes_what_a_call_writes_without_slow_imports(command, cohort, request, run):
    first = (cohort / "subjects.csv").read_text().splitlines()[:3]
    rows = (line.replace(",healthy_1/", f",{cohort}/healthy_1/") for line in first)
    Path("one.csv").write_text("\n".join(rows))
    model = [request.getfixturevalue("trained")] if command == "predict" else []
    done = python(PROGRAM, command, *model, "--table=one.csv", "--out=program")
    assert done.returncode == 0, done.stderr
    *printed, modules = done.stdout.splitlines()
    assert "Medians over the mask" in printed
    assert SLOW_IMPORTS.isdisjoint(modules.split())
    run(command, *model, "--table=one.csv", "--out=call")
    assert contents(Path("program")) == contents(Path("call"))


def test_a_refusal_keeps_its_message_and_its_exit_code():
    done = python(PROGRAM, "fit", "--table=missing.csv", "--out=maps")
    assert done.returncode == 1 and done.stderr.startswith("error: missing.csv")


def test_a_file_that_a_users_model_leaves_open_is_written_out():
    Path("own_log.py").write_text("FILE = open('log.txt', 'w')")
    Path("own.py").write_text("""
import cestlearn, own_log
class Dip(cestlearn.SignalModel):
    parameters = {"depth": cestlearn.Parameter(0.8, 0, 1)}
    def formula(self, offsets_ppm, p):
        return 1 - p["depth"] / (1 + offsets_ppm**2)
own_log.FILE.write("loaded")
""")
    scan = (save("scan.nii", raw_images()), "--offsets", save_offsets("offsets.txt"))
    done = python(PROGRAM, "fit", *scan, "--pools=own.py:Dip", "--out=maps")
    assert done.returncode == 0, done.stderr
    assert Path("log.txt").read_text() == "loaded"


def test_the_second_process_has_no_torch_and_its_death_is_no_loss():
    script = """
import os, sys
from multiprocessing.connection import Connection
from cestlearn.core.second_process import in_second_process, second_process
from cestlearn.preprocessing.nonnegative import get_ready_to_solve
from cestlearn.report.pictures import get_ready_to_draw

def modules():
    return set(sys.modules)

def die_while_answering(command=os.getpid()):
    if os.getpid() != command:
        Connection._send = lambda pipe, data: os._exit(os.write(pipe.fileno(), data[:6]))
    return os.getpid()

with second_process(get_ready_to_solve, get_ready_to_draw):
    assert in_second_process(modules)() & {"matplotlib.figure", "torch"} == {"matplotlib.figure"}
    assert in_second_process(os.getpid)() != os.getpid()
    if os.fork() == 0:  # As a table's worker is made.
        os._exit(in_second_process(os.getpid)() != os.getpid())
    assert os.wait()[1] == 0
    assert in_second_process(die_while_answering)() == os.getpid()
    assert in_second_process(os.getpid)() == in_second_process(os.getpid)() == os.getpid()
    in_second_process(int, "a fault")()
"""
    assert python(script).stderr.endswith("'a fault'\n")


def test_the_second_process_ends_with_a_killed_command():
    script = """
import os, signal
from cestlearn.core.second_process import in_second_process, second_process
with second_process():
    print(in_second_process(os.getpid)(), flush=True)
    signal.pause()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as command:
        other = psutil.Process(int(command.stdout.readline()))
        command.send_signal(signal.SIGKILL)
        try:
            command.communicate(timeout=60)  # The pipe closes with the last process that has it.
        except subprocess.TimeoutExpired:
            other.kill()
            raise
