"""The viewer's web server, which runs in a thread of its own and answers this computer alone."""

import asyncio
import os
import secrets
import socket
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self

from bokeh.application import Application
from bokeh.application.handlers import FunctionHandler
from bokeh.resources import Resources
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop

from cestlearn.core.errors import InputError, listed
from cestlearn.report.viewer.page import fill_document
from cestlearn.report.viewer.workspace import Workspace

ADDRESS = "127.0.0.1"
_HEIGHT_PX = 1000
_running: dict[int, "Viewer"] = {}


class _LocalApplication(BokehTornado):
    def resources(self, absolute_url: Any = None) -> Resources:
        """Serve the two scripts that the page needs, whatever Bokeh's own settings say."""
        needed: Any = ["bokeh", "bokeh-widgets"]
        return Resources(mode="server", root_url=f"{self.prefix}/", components=needed)

    def log_request(self, handler: Any) -> None:
        """Keep requests out of the terminal and the notebook."""


class Viewer:
    """A running viewer. A notebook shows it in the cell, and `url` opens it in any browser."""

    def __init__(self, workspace: Workspace, port: int = 0):
        self.workspace = workspace
        if earlier := _running.get(port):  # A notebook's cell is run again.
            if unsaved := earlier.workspace.unsaved:
                raise InputError(
                    f"the viewer at {earlier.url} has this `port`, and its regions of "
                    f"{listed(unsaved)} are not saved. Save them there, or give another `port`."
                )
            earlier.close()
        try:
            listener = socket.create_server((ADDRESS, port))
        except OSError as error:
            raise InputError(
                f"the port {port} cannot be used ({os.strerror(error.errno or 0)}). Give another "
                "`port`, or leave it out for a free one."
            ) from error
        listener.setblocking(False)
        self.port: int = listener.getsockname()[1]
        # Other users of this computer can reach the port, but do not know this part of the address.
        self._prefix = f"/{secrets.token_hex(16)}"
        self.url: str = f"http://{ADDRESS}:{self.port}{self._prefix}/"
        started: Future[Any] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(listener, started)), daemon=True
        )
        self._thread.start()
        self._stop = started.result()
        _running[self.port] = self

    async def _serve(self, listener: socket.socket, started: Future[Any]) -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        with ThreadPoolExecutor(1) as background:
            try:
                application = _LocalApplication(
                    Application(
                        FunctionHandler(partial(fill_document, self.workspace, background))
                    ),
                    prefix=self._prefix,
                    # A tunnel may have a port of its own.
                    extra_websocket_origins=[f"{ADDRESS}:*", "localhost:*"],
                    use_index=False,
                    # Bokeh would copy them into the page, a notebook's login cookie too.
                    include_cookies=[],
                    include_headers=[],
                )
                http = HTTPServer(application)
                http.add_socket(listener)
                server = BaseServer(IOLoop.current(), application, http)
                server.start()
            except Exception as error:
                started.set_exception(error)
                return
            started.set_result(partial(loop.call_soon_threadsafe, stop.set))
            await stop.wait()
            server.stop()
            for client in list(application._clients):
                client._socket.close()
            await http.close_all_connections()

    def wait(self) -> None:
        """Block until the viewer is closed, or until Ctrl+C."""
        while self._thread.is_alive():
            threading.Event().wait(0.25)  # On Windows, Ctrl+C does not end a wait without a limit.

    def close(self) -> None:
        """Stop the viewer, and free its port. Regions that are not saved are lost."""
        if self._thread.is_alive():
            del _running[self.port]
            self._stop()
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>" if self._thread.is_alive() else "<Viewer, closed>"

    def _repr_html_(self) -> str:
        return (
            f'<a href="{self.url}" target="_blank" rel="noreferrer">Open the viewer in a tab</a>'
            f'<iframe src="{self.url}" title="cestlearn viewer" '
            f'style="width: 100%; height: {_HEIGHT_PX}px; border: 0"></iframe>'
        )
