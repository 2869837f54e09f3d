"""Leasehold and Redis processes, each on a loopback port and in a directory of its own."""

import os
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from .waiting import PATIENCE, wait_until
from .wire import Connection


class Server:
    """One server. Its port and directory outlive the process, so `start` brings it back."""

    def __init__(self, program, flags, ready_line, port, home, host="127.0.0.1"):
        self.program = program
        self.flags = list(flags)
        self.ready_line = ready_line
        self.host = host
        self.port = port
        self.url = f"redis://{host}:{port}"
        self.dir = home / "data"
        self.dir.mkdir()
        self.log_path = home / "log"
        self.log_path.touch()
        self.process = None
        self.connections = []

    def start(self):
        """Starts the process with `self.flags` and waits until it listens."""
        earlier = len(self.log())
        command = [self.program, "--port", self.port, "--dir", self.dir, *self.flags]
        # Every flag has a variable, and the developer's own must not reach the server.
        env = {name: v for name, v in os.environ.items() if not name.startswith("LEASEHOLD_")}
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(map(str, command), stdout=log, stderr=log, env=env)

        def listening():
            assert self.process.poll() is None, f"the server exited:\n{self.log()}"
            return self.ready_line in self.log()[earlier:]

        wait_until(listening, "the server to listen")

    def log(self):
        return self.log_path.read_text(errors="replace")

    def connect(self, protocol=2):
        self.connections.append(Connection(self.port, protocol, self.host))
        return self.connections[-1]

    def kill(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    def terminate(self):
        """Asks for a clean stop and returns the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def restart(self):
        self.kill()
        self.start()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        for connection in self.connections:
            connection.close()
        if self.process:
            self.kill()
        # pytest shows this only beside a failure.
        print(f"--- {self.program} on port {self.port}\n{self.log()[-4000:]}")
        assert "panicked at" not in self.log()


class Servers(ExitStack):
    """Starts servers. Leaving its `with` block kills them and removes their files."""

    def __init__(self, root=None):
        super().__init__()
        self.root = root

    def free_port(self):
        """A port for a server to bind. Nobody else is given it, even while that one is down."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def leasehold(self, *flags, port=None, program=None):
        return self._start(program or os.environ["LEASEHOLD_BIN"], flags, "listening on", port)

    def redis(self, *flags, port=None, program="redis-server", ready_line="Ready to accept"):
        flags = ["--bind", "127.0.0.1", "--save", "", *flags]
        return self._start(program, flags, ready_line, port)

    def _start(self, program, flags, ready_line, port):
        folder = tempfile.TemporaryDirectory(prefix="leasehold-compat-", dir=self.root)
        home = Path(self.enter_context(folder))
        server = Server(program, flags, ready_line, port or self.free_port(), home)
        self.callback(server.close)
        server.start()
        return server
