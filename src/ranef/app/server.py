"""Start the server, on this machine only."""

import mimetypes
import socket
import webbrowser
from pathlib import Path
from threading import Thread
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from ranef.app.desk import Desk
from ranef.app.guards import Guard, Keys
from ranef.app.routes import router
from ranef.app.store import MissingError, Store
from ranef.app.workers import CancelledError
from ranef.errors import RanefError


def build(desk: Desk, keys: Keys) -> Guard:
    app = FastAPI(openapi_url=None)
    app.state.desk, app.state.keys = desk, keys
    app.include_router(router)
    for kind in (RanefError, RequestValidationError, OSError, ClientDisconnect):
        app.add_exception_handler(kind, _explain)
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise
    app.mount("/", StaticFiles(packages=[("ranef.app", "page")], html=True))
    return Guard(app, keys)


def serve(port: int, folder: Path, browse: bool) -> None:
    store = Store(folder.expanduser().absolute())
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        raise RanefError(
            f"Cannot listen on port {port}. Choose another --port, or leave it out."
        ) from None
    desk, keys = Desk(store), Keys(listener.getsockname()[1])

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            desk.close()  # or it would wait for a running fit
            super().handle_exit(sig, frame)

    print(
        f"ranef is at {keys.address(keys.token)}\nAnalyses are kept in {store.root}\nPress Ctrl-C "
        "to stop.",
        flush=True,
    )
    if browse:
        Thread(target=webbrowser.open, args=(keys.address(keys.ticket),), daemon=True).start()
    settings = uvicorn.Config(
        build(desk, keys),
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=3,
    )
    try:
        Server(settings).run([listener])
    except KeyboardInterrupt:
        pass
    finally:
        desk.close()


def _explain(_: Request, error: Exception) -> JSONResponse:
    message, status = str(error), {MissingError: 404, CancelledError: 409}.get(type(error), 400)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        message = f"The value of {first['loc'][-1]} cannot be used. {first['msg']}."
    elif isinstance(error, OSError):
        message = f"The analysis could not be saved: {error.strerror}."
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status)
