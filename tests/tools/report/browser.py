"""Drives a headless Chromium through its DevTools protocol, over a pair of pipes."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

CHROMIUM = shutil.which("chromium")
# The sandbox does not start as root. No host name resolves, so nothing leaves the machine.
FLAGS = ["--headless", "--no-sandbox", "--no-zygote", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run",
         "--disable-background-networking", "--disable-component-update", "--disable-extensions", "--hide-scrollbars",
         "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--remote-debugging-pipe"]


class Browser:
    def __init__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # It reads commands from descriptor 3, and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", str(CHROMIUM), *FLAGS,
             f"--user-data-dir={self.profile.name}", "about:blank"], env={**os.environ, "HOME": self.profile.name},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True)
        self.received = b""
        self.events = []
        self.last_id = 0
        self.session = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.profile.cleanup()

    def receive(self):
        assert self.process.stdout is not None
        while b"\0" not in self.received:
            assert select.select([self.process.stdout], [], [], 120)[0], "the browser does not answer"
            more = self.process.stdout.read(1 << 20)
            assert more, "the browser has ended"
            self.received += more
        message, self.received = self.received.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def send(self, method, **params):
        assert self.process.stdin is not None
        self.last_id += 1
        self.process.stdin.write(json.dumps({"id": self.last_id, "method": method, "params": params, **self.session}).encode() + b"\0")
        while (answer := self.receive()).get("id") != self.last_id:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, page: Path, width=1200, height=900):
        target = self.send("Target.createTarget", url="about:blank")
        self.session = {"sessionId": self.send("Target.attachToTarget", flatten=True, **target)["sessionId"]}
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.send("Page.navigate", url=page.as_uri())
        while not self.seen("Page.loadEventFired"):
            assert not self.seen("Page.javascriptDialogOpening"), "the page opened a dialog"
            self.receive()

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def complaints(self):
        """Errors of the page's script, breaches of its policy, and requests for anything but the page."""
        # The browser's advice on reading pixels is for the test.
        logged = [one for one in self.seen("Log.entryAdded") if "getImageData" not in one["entry"]["text"]]
        return self.seen("Runtime.exceptionThrown") + logged + self.seen("Network.requestWillBeSent")[1:]

    def value(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({json.dumps(selector)}).innerText")

    def mouse(self, kind, x, y):
        self.send("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, button="left", clickCount=1)

    def screenshot(self, file: Path):
        file.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))
