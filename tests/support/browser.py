"""A headless Chromium, driven through its DevTools protocol, and a server on loopback for it."""

import base64
import contextlib
import functools
import http.server
import json
import os
import signal
import socket
import subprocess
import threading

from support.command import require

FLAGS = [
    *"--headless --no-sandbox --no-proxy-server --remote-debugging-pipe".split(),
    *"--disable-background-networking --disable-component-update --window-size=760,720".split(),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-unsafe-webgpu",  # allows SwiftShader, for a machine with no GPU
]
PATIENCE_SECONDS = 120


class Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        if self.server.is_isolated:
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(folder, is_isolated=False):
    """Gives the folder's URL. An isolated page may share memory between threads."""
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.is_isolated = is_isolated
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Browser:
    """One tab. Chromium reads commands from descriptor 3, and answers on descriptor 4."""

    def __init__(self, profile):
        self.pipe, theirs = socket.socketpair()
        self.pipe.settimeout(PATIENCE_SECONDS)
        command = [require("chromium"), *FLAGS, f"--user-data-dir={profile}"]
        with theirs:
            self.process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null >/dev/null 2>&1', "sh", *command],
                stdin=theirs,
                start_new_session=True,
            )
        self.unread, self.serial, self.session = b"", 0, {}
        target = self.ask("Target.createTarget", url="about:blank")
        self.session = self.ask("Target.attachToTarget", **target, flatten=True)
        self.ask("Page.enable")

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.pipe.close()

    def await_message(self, key, value):
        while True:
            while b"\0" not in self.unread:
                assert (received := self.pipe.recv(1 << 20)), "Chromium has ended"
                self.unread += received
            text, _, self.unread = self.unread.partition(b"\0")
            if (message := json.loads(text)).get(key) == value:
                return message

    def ask(self, method, **parameters):
        self.serial += 1
        request = {"id": self.serial, "method": method, "params": parameters, **self.session}
        self.pipe.sendall(json.dumps(request).encode() + b"\0")
        answer = self.await_message("id", self.serial)
        assert "result" in answer, answer
        return answer["result"]

    def open(self, url):
        self.ask("Page.navigate", url=url)
        self.await_message("method", "Page.loadEventFired")

    def evaluate(self, body):
        """Runs the body of an async function in the page."""
        expression = f"(async () => {{ {body} }})()"
        answer = self.ask(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer["result"]
        return answer["result"].get("value")

    def drag(self, points):
        kinds = ["mousePressed", *["mouseMoved"] * (len(points) - 1), "mouseReleased"]
        for kind, (x, y) in zip(kinds, [*points, points[-1]], strict=True):
            self.ask("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def screenshot(self):
        return base64.b64decode(self.ask("Page.captureScreenshot")["data"])
