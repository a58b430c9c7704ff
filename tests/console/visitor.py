"""The console over plain HTTP, used as a browser without scripts would use it."""

import socket
import threading
from contextlib import contextmanager

import lxml.html
import uvicorn
from fastapi.testclient import TestClient

from onerater.access.users import NewUser, create_user
from onerater.console.rendering import address
from onerater.server.app import create_app
from onerater.server.connections import HeadLimits
from tests.frames import eventually

PASSWORD = "correct horse battery"


class Shown:
    def __init__(self, response):
        self.response, self.status = response, response.status_code
        self.tree = lxml.html.fromstring(response.text)
        self.text = " ".join(self.tree.xpath("//main")[0].text_content().split())

    def form(self, button):
        """The address and the values that pressing the button would send."""
        pressed = self.tree.xpath("//button[normalize-space() = $label]", label=button)[0]
        [form] = pressed.iterancestors("form")
        values = dict(form.form_values())
        if pressed.get("name"):
            values[pressed.get("name")] = pressed.get("value")
        return form.get("action") or str(self.response.url), values

    def value(self, name):
        return self.tree.xpath("//main//*[@name = $name]", name=name)[0].value

    def link(self, label):
        return self.tree.xpath("//main//a[normalize-space() = $label]/@href", label=label)[0]

    @property
    def secret(self):
        return self.tree.find_class("secret")[0].text


class Visitor:
    def __init__(self, engine):
        self.engine = engine
        self.http = TestClient(create_app(engine), base_url=engine.settings.public_url)

    def join(self, name="finance", role="operator"):
        create_user(self.engine, NewUser(name=name, role=role, password=PASSWORD))
        assert self.sign_in(name).response.url.path == "/console"
        return self

    def sign_in(self, name="finance", password=PASSWORD):
        return self.press(self.open("/login"), "Sign in", name=name, password=password)

    def open(self, path, **query):
        return self.follow(address(path, **query))

    def worked_out(self, path):
        """The page, once nothing behind it is still running."""
        eventually(lambda: "Reload" not in self.open(path).text)
        return self.open(path)

    def follow(self, href):
        return Shown(self.http.get(href))

    def press(self, shown, button, /, **typed):
        action, values = shown.form(button)
        return Shown(self.http.post(action, data=values | typed))

    def confirm(self, shown, button, /, **typed):
        """Through the preview."""
        preview = self.press(shown, "Preview", **typed)
        assert preview.status == 200, preview.text
        return self.press(preview, button)

    def upload(self, content, **typed):
        action, values = self.open("/bank/upload").form("Upload")
        return Shown(self.http.post(action, data=values | typed, files={"file": ("file", content)}))


@contextmanager
def serving(engine):
    """The real server on a free loopback port, with the test's engine and clock."""
    config = uvicorn.Config(create_app(engine), http=HeadLimits, log_config=None, access_log=False)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
