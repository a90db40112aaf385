"""Headless Chromium or Firefox under WebDriver BiDi, which sends real input events and hides real tabs.

Neither browser can resolve a host name.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import websocket

BROWSERS = ("chromium", "firefox")
TIMEOUT_S = 120
KEY_VALUES = {"left": "\ue012", "right": "\ue014", "enter": "\ue007", "escape": "\ue00c"}
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *(
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ),
]


class Browser:
    """A connection to a browser, with one tab under control."""

    def __init__(self, url: str, download_directory: Path, process_id: int) -> None:
        self._socket = websocket.create_connection(url, TIMEOUT_S, suppress_origin=True, http_no_proxy=["*"])
        self._command_ids, self.download_directory, self._process_id = (
            count(1),
            download_directory,
            process_id,
        )
        self.tab, self.events = "", []

    def send_command(self, method: str, **parameters):
        """Send a BiDi command and return its result. Events that arrive meanwhile are added to `events`."""
        command_id = next(self._command_ids)
        self._socket.send(json.dumps({"id": command_id, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv())).get("id") != command_id:
            self.events.append(message)
        if message["type"] == "error":
            raise RuntimeError(f"{method}: {message['error']}: {message['message']}")
        return message["result"]

    def open_tab(self, width: int = 1366, height: int = 768) -> str:
        """Open a tab, which hides the previous one, and control it."""
        self.tab = self.send_command("browsingContext.create", type="tab")["context"]
        self.set_viewport(width, height)
        return self.tab

    def set_viewport(self, width: int, height: int) -> None:
        self.send_command(
            "browsingContext.setViewport", context=self.tab, viewport={"width": width, "height": height}
        )

    def activate_tab(self, tab: str) -> None:
        self.tab = tab
        self.send_command("browsingContext.activate", context=tab)

    def add_preload_script(self, source: str) -> None:
        """Run `source` in each later document, before its own scripts."""
        self.send_command("script.addPreloadScript", functionDeclaration=f"() => {{ {source} }}")

    def navigate(self, url: str) -> None:
        self.send_command("browsingContext.navigate", context=self.tab, url=url, wait="interactive")

    def reload(self) -> None:
        self.send_command("browsingContext.reload", context=self.tab, wait="interactive")

    def evaluate(self, expression: str):
        """Evaluate a JavaScript expression, await it, and return its value through JSON."""
        result = self.send_command(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression}) ?? null))()",
            target={"context": self.tab},
            awaitPromise=True,
        )
        if result["type"] == "exception":
            raise RuntimeError(result["exceptionDetails"]["text"])
        return json.loads(result["result"]["value"])

    def wait_until(self, expression: str) -> None:
        """Poll until the JavaScript `expression` is true."""
        deadline = time.monotonic() + TIMEOUT_S
        while not self.evaluate(expression):
            assert time.monotonic() < deadline, f"{expression}: {self.evaluate('document.body.innerText')}"
            time.sleep(0.05)

    def send_key(self, key: str, *phases: str) -> None:
        """Send the `phases` "Down" and "Up" of a key; by default both."""
        actions = [
            {"type": f"key{phase}", "value": KEY_VALUES.get(key, key)} for phase in phases or ("Down", "Up")
        ]
        self._perform_actions({"type": "key", "id": "keyboard", "actions": actions})

    def send_pointer(self, pointer_type: str, x: float, y: float, *phases: str) -> None:
        """Move a "mouse" or "touch" pointer to a pixel, and send the `phases`; by default Down and Up."""
        actions = [
            {"type": "pointerMove", "x": round(x), "y": round(y)},
            *(
                {"type": f"pointer{phase}", "button": 0}
                for phase in phases or ("Down", "Up")
                if phase != "Move"
            ),
        ]
        self._perform_actions(
            {
                "type": "pointer",
                "id": pointer_type,
                "parameters": {"pointerType": pointer_type},
                "actions": actions,
            }
        )

    def get_element_rectangle(self, selector: str) -> dict[str, float]:
        return self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect()")

    def click_element(self, selector: str, pointer_type: str = "mouse", *phases: str) -> None:
        box = self.get_element_rectangle(selector)
        assert box["width"], f"{selector} is not displayed"
        self.send_pointer(pointer_type, box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, *phases)

    def capture_screenshot(self) -> bytes:
        return base64.b64decode(
            self.send_command("browsingContext.captureScreenshot", context=self.tab)["data"]
        )

    def wait_for_downloads(self, file_count: int) -> list[Path]:
        """Wait for `file_count` complete JSON downloads, and return them, oldest first."""
        deadline = time.monotonic() + TIMEOUT_S
        while (
            len(files := [f for f in self.download_directory.glob("*.json") if f.stat().st_size]) < file_count
        ):
            assert time.monotonic() < deadline, list(self.download_directory.iterdir())
            time.sleep(0.05)
        return sorted(files, key=lambda file: file.stat().st_mtime_ns)

    def kill(self) -> None:
        """Kill every process of the browser, as a crash would."""
        _kill_process_tree(self._process_id)

    def _perform_actions(self, source: dict) -> None:
        self.send_command("input.performActions", context=self.tab, actions=[source])


@contextmanager
def open_browser(name: str, directory: Path) -> Iterator[Browser]:
    """Start the browser `name`, with its profile and downloads in `directory`, and open a tab."""
    profile, downloads = directory / "profile", directory / "downloads"
    for path in (profile, downloads):
        path.mkdir(parents=True, exist_ok=True)
    if name == "firefox":
        preferences = {
            "browser.download.folderList": 2,
            "browser.download.dir": str(downloads),
            "browser.download.alwaysOpenPanel": False,
            "network.dns.disabled": True,
            "network.proxy.type": 0,
            "dom.w3c_touch_events.enabled": 1,
        }
        lines = (
            f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in preferences.items()
        )
        (profile / "user.js").write_text("".join(lines))
        executable = shutil.which("firefox-esr") or "firefox"
        command = [
            executable,
            "--headless",
            "--no-remote",
            "--profile",
            profile,
            "--remote-debugging-port",
            "0",
        ]
    else:
        command = ["chromedriver", "--port=0"]
    with (log_path := directory / "browser.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + TIMEOUT_S
        while not (
            match := re.search(
                r"(?:successfully on port |BiDi listening on .*:)(\d+)\D", log_path.read_text()
            )
        ):
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.05)
        if name == "firefox":
            browser = Browser(f"ws://127.0.0.1:{match[1]}/session", downloads, process.pid)
            browser.send_command("session.new", capabilities={})
        else:
            browser = Browser(_start_chromium_session(match[1], profile, downloads), downloads, process.pid)
        browser.open_tab()
        yield browser
    finally:
        _kill_process_tree(process.pid)
        process.wait()


def _start_chromium_session(driver_port: str, profile: Path, downloads: Path) -> str:
    """Ask ChromeDriver to start Chromium, and return the URL of its BiDi socket."""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    options = {
        "args": [
            *CHROMIUM_FLAGS,
            "--no-proxy-server",
            f"--user-data-dir={profile}",
            *["--no-sandbox"] * is_root,
        ],
        "prefs": {"download.default_directory": str(downloads)},
    }
    body = {"capabilities": {"alwaysMatch": {"webSocketUrl": True, "goog:chromeOptions": options}}}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(
        f"http://127.0.0.1:{driver_port}/session", json.dumps(body).encode(), TIMEOUT_S
    ) as response:
        return json.load(response)["value"]["capabilities"]["webSocketUrl"]


def _kill_process_tree(process_id: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process_id)
        for process in (*parent.children(recursive=True), parent):
            with suppress(psutil.NoSuchProcess):
                process.kill()
