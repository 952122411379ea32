"""Serves one model to the test hosts as the Hugging Face hub would, and prints each request.

usage: python -m tests.real.hub HOST:PORT NAME FOLDER
"""

import sys
from pathlib import Path

from tests.node.mock_hub import Handler, MockHub


class PrintingHandler(Handler):
    def log_request(self, *_):
        print(self.client_address[0], self.command, self.path, flush=True)


if __name__ == "__main__":
    address, name, folder = sys.argv[1:]
    host, port = address.split(":")
    hub = MockHub(host, int(port))
    hub.RequestHandlerClass = PrintingHandler
    hub.push(name, {file.name: file.read_bytes() for file in Path(folder).iterdir()})
    print("ready", flush=True)
    hub.closing.wait()
