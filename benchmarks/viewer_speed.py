"""The viewer in real Chromium, on a subject of the linear CEST paper's size.

Run `python -m benchmarks.viewer_speed` from the repository's root, on an otherwise idle machine.
A folder of results as its argument takes the place of the simulated subject.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from benchmarks.command_speed import SHAPE, simulate
from benchmarks.timing import describe_machine, run_command
from references.browser import User, find_chromium, launch

OPENINGS, TURNS = 3, 8
_QUIET_MS = 700
# An answer lasts from the user's input until the frame after the last change that the server sent.
_STOPWATCH = """() => {
    const watch = window.watch = {input: 0, painted: 0}
    for (const kind of ["pointerup", "keydown"])
        addEventListener(kind, event => watch.input = event.timeStamp, true)
    Bokeh.documents[0].on_change(event => {
        if (event.sync === false || event.setter_id)
            requestAnimationFrame(() => setTimeout(() => watch.painted = performance.now()))
    })
}"""
_IS_QUIET = f"watch.painted > watch.input && performance.now() - watch.painted > {_QUIET_MS}"


@contextmanager
def viewer_of(folder):
    command = [sys.executable, "-m", "cestlearn", "view", str(folder), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stdout if (found := re.search("http.*", line)))
        finally:
            process.terminate()


def cpu_seconds():
    """The CPU time of the viewer and the browser, which other work on the machine spoils less."""
    times = [child.cpu_times() for child in psutil.Process().children(recursive=True)]
    return sum(one.user + one.system for one in times)


def answer(user, action):
    before = cpu_seconds()
    action()
    user.page.wait_for_function(_IS_QUIET, polling=250)
    return user.page.evaluate("watch.painted - watch.input") / 1000, cpu_seconds() - before


def report(name, costs):
    seconds, cpu = zip(*costs, strict=True)
    print(
        f"{name}: {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), "
        f"with {statistics.median(cpu):.2f} s of CPU in all processes"
    )


def use(user):
    """Time clicks and new slices, which each bring a new spectrum, and then drawing."""
    user.page.evaluate(_STOPWATCH)
    x, y = SHAPE[0] / 2 + 0.5, SHAPE[1] / 2  # A click on an edge may not change the voxel.
    time.sleep(1)  # Nobody clicks sooner.
    report("a click", [answer(user, lambda n=n: user.click((x + n, y))) for n in range(TURNS)])
    keys = ["ArrowRight", "ArrowLeft"] * (TURNS // 2)
    report("a new slice", [answer(user, lambda k=k: user.step("slice", k)) for k in keys])
    user.take("Circle", "centre")
    circles = (lambda n=n: user.drag((x - 9 * n, y), (x - 9 * n, y + 9)) for n in range(3))
    report("a drawn circle", [answer(user, circle) for circle in circles])


def main(folder):
    with sync_playwright() as playwright:
        browser, openings = launch(playwright), []
        print(f"{describe_machine('bokeh')}, Chromium {browser.version}")
        for turn in range(OPENINGS):
            user = User(browser)
            start, before = time.perf_counter(), cpu_seconds()
            with viewer_of(folder) as url:
                user.open(url)
                openings.append((time.perf_counter() - start, cpu_seconds() - before))
                if turn == OPENINGS - 1:
                    report("from the command to the drawn page", openings)
                    use(user)
                user.page.close()


if __name__ == "__main__":
    if not find_chromium():
        sys.exit("This needs Chromium. Install it, or set CESTLEARN_CHROMIUM to its path.")
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(sys.argv[1] if sys.argv[1:] else f"{scratch}/fitted")
        if not sys.argv[1:]:
            table = simulate(Path(scratch, "subject"), SHAPE)
            run_command("fit", "--table", table, "--save-spectra", "--out", results)
            print(f"A simulated subject {SHAPE}, with its spectra")
        main(results)
