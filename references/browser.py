"""A user at the viewer, in real Chromium. The browser tests and the benchmark share it."""

import os
import shutil

# The machine's own services stay out of it, so that the page's requests are the only ones.
_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
_IS_DRAWN = "window.Bokeh?.documents[0]?.is_idle"
_MODEL = "name => Bokeh.documents[0].get_model_by_name(name)"
# Where a point of the picture's own coordinates lies in the window.
_ON_SCREEN = f"""([x, y]) => {{
    const view = Bokeh.index.get_one(({_MODEL})("picture")), box = view.el.getBoundingClientRect()
    return [box.left + view.frame.x_scale.compute(x), box.top + view.frame.y_scale.compute(y)]
}}"""
_GLYPH_DATA = f"""([name, index, column]) => {{
    const data = ({_MODEL})(name).renderers[index].data_source.data[column]
    return Array.from(data, item => typeof item == "object" ? Array.from(item) : item)
}}"""


def find_chromium():
    """The path of the browser, from CESTLEARN_CHROMIUM or from PATH, or None."""
    names = (os.environ.get("CESTLEARN_CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, filter(None, names))), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS)


class User:
    """Works the viewer with mouse and keyboard, and notes every request and fault of the page."""

    def __init__(self, browser, size=(1500, 900)):
        self.page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        self.page.set_default_timeout(120_000)
        self.requests, self.faults = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("websocket", lambda socket: self.requests.append(socket.url))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", lambda said: said.type == "error" and self.faults.append(said.text))

    def open(self, url):
        assert self.page.goto(url).ok
        self.page.wait_for_function(_IS_DRAWN, polling=50)

    def on_screen(self, x, y):
        return self.page.evaluate(_ON_SCREEN, [x, y])

    def click(self, *points):
        for point in points:
            self.page.mouse.click(*self.on_screen(*point))

    def drag(self, start, end):
        start, end, mouse = self.on_screen(*start), self.on_screen(*end), self.page.mouse
        mouse.move(*start)
        mouse.down()
        mouse.move(*end, steps=2)
        mouse.up()

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).dispatch_event("click")

    def take(self, tool, hint):
        self.press(tool)
        self.sees("hint", hint)

    def choose(self, menu, label):
        self.page.locator(f"#{menu} select").select_option(label=label)

    def type(self, field, text):
        self.page.locator(f"#{field} input").fill(text)
        self.page.keyboard.press("Enter")

    def step(self, slider, key="ArrowRight"):
        self.page.locator(f"#{slider}").get_by_role("slider").press(key)

    def sees(self, area, text):
        """Wait until a part of the page holds a text."""
        self.page.locator(f"#{area}").get_by_text(text).first.wait_for()

    def table(self, area):
        """The cells of a table's rows, under the first cell of each."""
        rows = [row.split("\t") for row in self.page.locator(f"#{area} tr").all_inner_texts()[1:]]
        return {first.strip("■\xa0 "): cells for first, *cells in rows}

    def drawn(self, figure, glyph, column):
        """The numbers that one of a figure's glyphs is drawn from."""
        return self.page.evaluate(_GLYPH_DATA, [figure, glyph, column])
