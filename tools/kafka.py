#!/usr/bin/python3
"""Runs a real Apache Kafka cluster on loopback, for tests and for trying tasktrail.

examples:
  tools/kafka.py start                      prints the address for --kafka
  tools/kafka.py tool topics --list
  tools/kafka.py stop
  tools/kafka.py --dir /tmp/k start --brokers 3 --authorizer --tls --user alice=secret
"""

import argparse
import contextlib
import dataclasses
import filecmp
import json
import os
import random
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parent.parent
POM = ROOT / "tools/kafka-pom.xml"
JARS = ROOT / ".deps/kafka"
HOST = "127.0.0.1"
CLUSTER_ID = "dGFza3RyYWlsLWxvY2FsLQ"
START_SECONDS = 180  # three JVMs, on cores that emulated guests keep busy
STOP_SECONDS = 60

# A small heap, and only the quick compiler: these JVMs live for seconds.
JVM = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
TOOLS = {
    "acls": "org.apache.kafka.tools.AclCommand",
    "configs": "org.apache.kafka.tools.ConfigCommand",
    "consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "delete-records": "org.apache.kafka.tools.DeleteRecordsCommand",
    "get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "topics": "org.apache.kafka.tools.TopicCommand",
}


class KafkaError(Exception):
    """The cluster could not do what was asked; the message says why."""


def fetch() -> None:
    """Gets the jars unless they are there. Nothing else in this file uses the network."""
    if (JARS / POM.name).exists() and filecmp.cmp(POM, JARS / POM.name, shallow=False):
        return
    if not shutil.which("mvn"):
        raise KafkaError("Maven is missing: run tools/setup.sh test")
    print("kafka: fetching Apache Kafka with Maven", file=sys.stderr)
    JARS.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=JARS.parent) as scratch:
        jars = Path(scratch, "jars")
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        _run(
            ["mvn", "-B", "-q", "-f", shutil.copy(POM, scratch), goal, f"-DoutputDirectory={jars}"]
        )
        shutil.copy(POM, jars)
        shutil.rmtree(JARS, ignore_errors=True)
        jars.rename(JARS)


def _run(command: list[str]) -> str:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise KafkaError(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def _free_ports(count: int) -> list[int]:
    """Picks below the ephemeral range, so no client takes the port of a broker that is down."""
    ports = []
    for port in random.SystemRandom().sample(range(20000, 32000), 1000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            ports.append(port)
        if len(ports) == count:
            return ports
    raise KafkaError(f"found no {count} free ports on {HOST}")


def _brokers_known_at(port: int) -> int:
    """Asks one broker how many brokers serve; 0 if it does not answer."""
    metadata_v4_without_topics = struct.pack(">hhihi?", 3, 4, 1, -1, 0, False)
    with contextlib.suppress(OSError, struct.error):
        with socket.create_connection((HOST, port), timeout=2) as connection:
            size = struct.pack(">i", len(metadata_v4_without_topics))
            connection.sendall(size + metadata_v4_without_topics)
            with connection.makefile("rb") as reply:
                _size, _correlation, _throttle, brokers = struct.unpack(">4i", reply.read(16))
        return int(brokers)
    return 0


@dataclasses.dataclass
class Kafka:
    """A cluster of KRaft nodes, each both broker and controller, kept in `directory`.

    Nodes are numbered from 1. Data and ports outlive `stop` and `kill`, so `start` brings the
    same cluster back. As a context manager it starts, and is killed at the end.

    The plain listener, `bootstrap`, is the administrator's: no ACL binds it. `users` (name to
    password) adds SASL PLAIN, and `tls` adds TLS; `client_properties` says how to reach those.
    `guest` adds the plain listener GUEST, advertised at that address: a guest's way to loopback.
    """

    directory: Path
    brokers: int = 1
    authorizer: bool = False
    users: dict[str, str] = dataclasses.field(default_factory=dict)
    tls: bool = False
    guest: str = ""
    properties: dict[str, str] = dataclasses.field(default_factory=dict)
    ports: dict[str, list[int]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.brokers < 1:
            raise KafkaError("a cluster needs at least one broker")
        self.directory = Path(self.directory).resolve()
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        if not self.ports:
            listeners = ["PLAINTEXT", "CONTROLLER"]
            listeners += ["SASL_PLAINTEXT"] if self.users else []
            listeners += ["SSL"] if self.tls else []
            listeners += ["SASL_SSL"] if self.users and self.tls else []
            listeners += ["GUEST"] if self.guest else []
            ports = _free_ports(len(listeners) * self.brokers)
            self.ports = {name: ports[i :: len(listeners)] for i, name in enumerate(listeners)}

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Returns the cluster that was once started in `directory`."""
        try:
            return cls(directory, **json.loads((directory / "cluster.json").read_text()))
        except FileNotFoundError:
            raise KafkaError(f"no cluster was started in {directory}") from None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def bootstrap(self) -> str:
        """The brokers' plain addresses, as `--kafka` and `kcat -b` take them."""
        return self.addresses("PLAINTEXT")

    def addresses(self, protocol: str) -> str:
        """The brokers' addresses for PLAINTEXT, SASL_PLAINTEXT, SSL or SASL_SSL."""
        if protocol not in self.ports:
            raise KafkaError(f"this cluster has no {protocol} listener")
        return ",".join(f"{HOST}:{port}" for port in self.ports[protocol])

    def client_properties(self, user: str | None = None, tls: bool = False) -> dict[str, str]:
        """librdkafka's properties, with `bootstrap.servers`, to connect as `user` or over TLS."""
        protocol = ("SASL_" if user else "") + ("SSL" if tls else "PLAINTEXT")
        result = {"bootstrap.servers": self.addresses(protocol), "security.protocol": protocol}
        if user:
            result["sasl.mechanism"] = "PLAIN"
            result["sasl.username"] = user
            result["sasl.password"] = self.users[user]
        if tls:
            result["ssl.ca.location"] = str(self.directory / "certificate.pem")
        if tls and not user and self.authorizer:
            result["ssl.certificate.location"] = str(self.directory / "certificate.pem")
            result["ssl.key.location"] = str(self.directory / "key.pem")
        return result

    def start(self, node: int | None = None, detach: bool = False) -> None:
        """Starts one node, or all that are down, and returns when the cluster serves."""
        if not (JARS / POM.name).exists():
            raise KafkaError("Kafka's jars are missing: run tools/kafka.py fetch")
        self._prepare()
        starting = [n for n in self._nodes(node) if self.pid(n) is None]
        try:
            for n in starting:
                self._spawn(n, detach)
            self._await_serving(starting)
        except BaseException:
            self._end(starting, signal.SIGKILL)
            raise

    def stop(self, node: int | None = None) -> None:
        """Shuts one node down in good order, or all."""
        if self._end(self._nodes(node), signal.SIGTERM):
            self.kill(node)

    def kill(self, node: int | None = None) -> None:
        """Ends one node, or all, as a crash would."""
        if alive := self._end(self._nodes(node), signal.SIGKILL):
            raise KafkaError(f"nodes {alive} outlived SIGKILL")

    def restart(self, node: int | None = None) -> None:
        self.stop(node)
        self.start(node)

    def pid(self, node: int = 1) -> int | None:
        """The node's process, unless it is down or its number has gone to another program."""
        with contextlib.suppress(OSError, ValueError):
            pid = int(self._file(node, "pid").read_text())
            if child := self._children.get(pid):
                return pid if child.poll() is None else None
            argv = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
            if bytes(self._file(node, "server.properties")) in argv:
                return pid
        return None

    def tool(self, name: str, *arguments: str) -> str:
        """Runs one of Kafka's own TOOLS as the administrator, and returns what it printed."""
        return _run(self.tool_command(name, *arguments))

    def tool_command(self, name: str, *arguments: str) -> list[str]:
        return [*self._java("error"), TOOLS[name], "--bootstrap-server", self.bootstrap, *arguments]

    def _nodes(self, node: int | None = None) -> list[int]:
        nodes = list(range(1, self.brokers + 1))
        if node is not None and node not in nodes:
            raise KafkaError(f"there is no node {node}; the cluster has {nodes}")
        return nodes if node is None else [node]

    def _file(self, node: int, name: str) -> Path:
        return self.directory / f"node{node}" / name

    def _java(self, log_level: str) -> list[str]:
        return [
            *JVM,
            f"-Djdk.net.hosts.file={self.directory / 'hosts'}",
            "-Djava.net.preferIPv4Stack=true",
            f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
            *("-cp", f"{JARS}/*"),
        ]

    def _prepare(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        saved = dataclasses.asdict(self)
        del saved["directory"]
        (self.directory / "cluster.json").write_text(json.dumps(saved, indent=2))
        # Java looks its own host up; this file answers, so it never asks a DNS server.
        (self.directory / "hosts").write_text(f"{HOST} localhost {socket.gethostname()}\n")
        if self.tls and not (self.directory / "keystore.pem").exists():
            self._make_certificate()

    def _make_certificate(self) -> None:
        """One self-signed certificate is the CA, the brokers' and a TLS client's."""
        key, certificate = self.directory / "key.pem", self.directory / "certificate.pem"
        command = "openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=localhost"
        command += f" -addext subjectAltName=IP:{HOST},DNS:localhost"
        _run([*command.split(), "-keyout", str(key), "-out", str(certificate)])
        (self.directory / "keystore.pem").write_text(key.read_text() + certificate.read_text())

    def _server_properties(self, node: int) -> dict[str, object]:
        listeners = [f"{name}://{HOST}:{ports[node - 1]}" for name, ports in self.ports.items()]
        voters = [f"{n}@{HOST}:{self.ports['CONTROLLER'][n - 1]}" for n in self._nodes()]
        replicas = min(self.brokers, 3)
        return {
            "process.roles": "broker,controller",
            "node.id": node,
            "log.dirs": self._file(node, "data"),
            "listeners": ",".join(listeners),
            "advertised.listeners": ",".join(listeners).replace(
                f"GUEST://{HOST}", f"GUEST://{self.guest}"
            ),
            "listener.security.protocol.map": ",".join(
                f"{name}:{'PLAINTEXT' if name in ('CONTROLLER', 'GUEST') else name}"
                for name in self.ports
            ),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "auto.create.topics.enable": "false",
            "default.replication.factor": replicas,
            "min.insync.replicas": replicas // 2 + 1,
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": replicas // 2 + 1,
            "group.initial.rebalance.delay.ms": 0,
            # A killed node's successor waits for its session to expire.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 6000,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            **self._security_properties(),
            **self.properties,
        }

    def _security_properties(self) -> dict[str, object]:
        result: dict[str, object] = {}
        if self.authorizer:
            result["authorizer.class.name"] = (
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
            )
            result["super.users"] = "User:ANONYMOUS"
            # Otherwise a TLS client would be ANONYMOUS too. It is User:CN=localhost.
            result["ssl.client.auth"] = "required"
        if self.users:
            accounts = " ".join(f'user_{name}="{word}"' for name, word in self.users.items())
            login = f"org.apache.kafka.common.security.plain.PlainLoginModule required {accounts};"
            result["sasl.enabled.mechanisms"] = "PLAIN"
            result["listener.name.sasl_plaintext.plain.sasl.jaas.config"] = login
            result["listener.name.sasl_ssl.plain.sasl.jaas.config"] = login
        if self.tls:
            result["ssl.keystore.type"] = result["ssl.truststore.type"] = "PEM"
            result["ssl.keystore.location"] = self.directory / "keystore.pem"
            result["ssl.truststore.location"] = self.directory / "certificate.pem"
        return result

    def _spawn(self, node: int, detach: bool) -> None:
        config = self._file(node, "server.properties")
        config.parent.mkdir(exist_ok=True)
        config.write_text("".join(f"{k}={v}\n" for k, v in self._server_properties(node).items()))
        if not self._file(node, "data/meta.properties").exists():
            storage = [*self._java("error"), "kafka.tools.StorageTool"]
            _run([*storage, "format", "--cluster-id", CLUSTER_ID, "--config", str(config)])
        with self._file(node, "server.log").open("ab") as log:
            child = subprocess.Popen(
                [*self._java("warn"), "kafka.Kafka", str(config)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=config.parent,
                start_new_session=detach,
            )
        self._children[child.pid] = child
        self._file(node, "pid").write_text(f"{child.pid}\n")

    def _await_serving(self, started: list[int]) -> None:
        running = [n for n in self._nodes() if self.pid(n)]
        if len(running) <= self.brokers // 2:
            raise KafkaError(f"nodes {running} are no quorum of {self.brokers}: start them all")
        deadline = time.monotonic() + START_SECONDS
        for node in started:
            while _brokers_known_at(self.ports["PLAINTEXT"][node - 1]) < len(running):
                dead = [n for n in started if self.pid(n) is None]
                if dead or time.monotonic() > deadline:
                    log = self._file(dead[0] if dead else node, "server.log")
                    cause = "exited" if dead else f"did not serve within {START_SECONDS} s"
                    raise KafkaError(f"a node {cause}; {log} ends:\n{log.read_text()[-3000:]}")
                time.sleep(0.1)

    def _end(self, nodes: list[int], how: signal.Signals) -> list[int]:
        """Signals the nodes together, waits, and returns those that still run."""
        with contextlib.ExitStack() as stack:
            pidfds = []
            for pid in filter(None, map(self.pid, nodes)):
                with contextlib.suppress(ProcessLookupError):
                    pidfds.append(os.pidfd_open(pid))
                    stack.callback(os.close, pidfds[-1])
                    signal.pidfd_send_signal(pidfds[-1], how)
            deadline = time.monotonic() + STOP_SECONDS
            for pidfd in pidfds:
                select.select([pidfd], [], [], max(0, deadline - time.monotonic()))
        return [n for n in nodes if self.pid(n)]


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    return name, value


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    default = ROOT / "build/kafka"
    parser.add_argument("--dir", type=Path, default=default, help="default: build/kafka")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fetch", help="get the jars")
    start = commands.add_parser(
        "start",
        help="start a new cluster, or the one in the folder",
        argument_default=argparse.SUPPRESS,
    )
    start.add_argument("--brokers", type=int, metavar="N")
    start.add_argument("--authorizer", action="store_true", help="deny what no ACL allows")
    start.add_argument("--tls", action="store_true", help="add TLS listeners")
    start.add_argument("--user", dest="users", type=_pair, action="append", metavar="NAME=PASSWORD")
    start.add_argument("--set", dest="properties", type=_pair, action="append", metavar="KEY=VALUE")
    commands.add_parser("stop", help="stop the cluster and keep its data")
    tool = commands.add_parser("tool", help="run one of Kafka's own tools on the cluster")
    tool.add_argument("name", choices=TOOLS)
    tool.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser.parse_args()


def _start_command(arguments: argparse.Namespace) -> None:
    options = {
        key: dict(value) if isinstance(value, list) else value
        for key, value in vars(arguments).items()
        if key not in ("dir", "command")
    }
    if (arguments.dir / "cluster.json").exists():
        cluster = Kafka.load(arguments.dir)
        if changed := [key for key, value in options.items() if getattr(cluster, key) != value]:
            raise KafkaError(
                f"the cluster in {arguments.dir} was made with other {', '.join(changed)}: "
                "stop it and remove the folder, or pass another --dir"
            )
    else:
        cluster = Kafka(arguments.dir, **options)  # type: ignore[arg-type]
    fetch()
    cluster.start(detach=True)
    print(cluster.bootstrap)
    for protocol in sorted(cluster.ports.keys() - {"PLAINTEXT", "CONTROLLER"}):
        print(f"kafka: {protocol} at {cluster.addresses(protocol)}", file=sys.stderr)
    if cluster.tls:
        print(f"kafka: the CA is {cluster.directory / 'certificate.pem'}", file=sys.stderr)


def main() -> int:
    arguments = _parse_arguments()
    try:
        if arguments.command == "fetch":
            fetch()
        elif arguments.command == "start":
            _start_command(arguments)
        elif arguments.command == "stop":
            Kafka.load(arguments.dir).stop()
        else:
            cluster = Kafka.load(arguments.dir)
            return subprocess.call(cluster.tool_command(arguments.name, *arguments.arguments))
    except (KafkaError, OSError) as error:
        print(f"kafka: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
