"""Servers for tasks to reach, all on the loopback interface of the tests' own network namespace."""

import contextlib
import select
import socket
import subprocess
import threading

from harness import UPSTREAM_PORT, wait_for


@contextlib.contextmanager
def addresses(*added):
    def change(verb):
        lines = [f"address {verb} {a}/{128 if ':' in a else 32} dev lo\n" for a in added]
        subprocess.run(["ip", "-batch", "-"], input="".join(lines), text=True, check=True)

    change("add")
    try:
        yield
    finally:
        change("delete")


class Web:
    """Answers an HTTP request with the address at which it arrived, and keeps every upload."""

    def __init__(self, port):
        self.uploads = []
        self.listener = socket.create_server(
            ("::", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=1024
        )
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                threading.Thread(target=self.serve, args=[connection], daemon=True).start()

    def serve(self, connection):
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as request:
            first = request.readline()
            if first == b"UPLOAD\n":
                self.uploads.append(request.read())
            elif first:
                while request.readline().strip():
                    pass
                host, port = connection.getsockname()[:2]
                body = f"{host.removeprefix('::ffff:')} {port}"
                connection.sendall(f"HTTP/1.0 200 OK\r\n\r\n{body}".encode())

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Dns:
    """dnsmasq as every Trail's upstream. It knows `hosts`, and asks no other server."""

    def __init__(self, folder, hosts, *options):
        self.log = folder / "queries.log"
        (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts))
        self.process = subprocess.Popen(
            [
                *("dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file="),
                *("--no-resolv", "--no-hosts", "--local=/#/", "--user=root", "--log-queries"),
                *("--listen-address=127.0.0.1", "--bind-interfaces", f"--port={UPSTREAM_PORT}"),
                *(f"--addn-hosts={folder}/hosts", f"--log-facility={self.log}", *options),
            ]
        )
        wait_for(lambda: self.log.exists() and "/hosts" in self.log.read_text(), "dnsmasq")

    def was_asked(self, name):
        return f"] {name} from " in self.log.read_text()

    def close(self):
        self.process.terminate()
        self.process.wait()


def has_waiting(listener):
    """Whether a datagram or a connection has arrived at this socket."""
    return bool(select.select([listener], [], [], 0)[0])
