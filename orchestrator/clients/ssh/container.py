"""The first node's container, by way of the sshd that dstack runs in it."""

import contextlib
import re

from orchestrator.clients.jobs.base import LOG_PIECE_BYTES
from orchestrator.clients.ssh.connection import Connection
from orchestrator.errors import Unreachable
from orchestrator.node.peers import JOB_SSH_PORT
from orchestrator.node.remote_call import ANSWER_MARKER

# These two need no code of ours there, so they also work in containers of an earlier release.
_READ = (
    f"printf '{ANSWER_MARKER}'; [ ! -e \"$1\" ] || "
    'exec dd if="$1" skip="$2" count="$3" bs=1M iflag=skip_bytes,count_bytes status=none'
)
_RAY_ARGUMENTS = f"printf '{ANSWER_MARKER}'; grep -shz -e ^--log_dir= /proc/[0-9]*/cmdline || true"
_LOG_FOLDER = re.compile(rb"--log_dir=([^\0]*/session_[^/\0]*/logs)\0")


class HeadContainer:
    """Logs in at the first request, so that whoever needs only Ray's dashboard does not."""

    def __init__(self, host: Connection, key: str) -> None:
        self._host, self._key, self._stack = host, key, contextlib.ExitStack()
        self._connection: Connection | None = None
        self._ray_log_folder: str | None = None

    def close(self) -> None:
        self._connection = None
        self._stack.close()

    def _connected(self) -> Connection:
        self._connection = self._connection or self._stack.enter_context(
            self._host.into_container(JOB_SSH_PORT, self._key)
        )
        return self._connection

    def answer(self, *argv: str, text: str = "") -> bytes:
        try:
            done = self._connected().run(*argv, feed=lambda stdin: stdin.write(text.encode()))
        except Unreachable:
            self.close()
            raise
        if done.status:
            raise Unreachable(
                f"the container did not answer: {done.stderr.strip()[-300:]}", "clusterctl doctor"
            )
        # A login may print something of its own first.
        return done.raw.partition(ANSWER_MARKER.encode())[2]

    def has(self, path: str) -> bool:
        return bool(self.read(path, 0))

    def read(self, path: str, offset: int) -> bytes:
        return self.answer("/bin/sh", "-c", _READ, "sh", path, str(offset), str(LOG_PIECE_BYTES))

    def ray_log_folder(self) -> str:
        if self._ray_log_folder is None:
            found = _LOG_FOLDER.search(self.answer("/bin/sh", "-c", _RAY_ARGUMENTS))
            if found is None:
                raise Unreachable("no Ray runs in the first node's container", "clusterctl ray up")
            self._ray_log_folder = found[1].decode()
        return self._ray_log_folder
