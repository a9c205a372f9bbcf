"""Sets up, starts and stops Kafka, MySQL, MariaDB and PostgreSQL. `tests/services` is its command."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from installing import from_conda, from_debian, from_maven, run

KAFKA_VERSION = "4.4.0"
SCRATCH = Path(os.environ.get("PENSTOCK_SERVICES") or Path(tempfile.gettempdir(), f"penstock-services-{os.getuid()}"))
USER = PASSWORD = "penstock"
PATIENCE = 180

Command = list[str | Path]


def free_ports(count: int) -> list[int]:
    """They lie below those that the system gives to outgoing connections, so they are still free after a restart."""
    ports: list[int] = []
    with ExitStack() as held:
        while len(ports) < count:
            with suppress(OSError):
                port = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
                held.enter_context(socket.create_server(("127.0.0.1", port)))
                ports.append(port)
    return ports


class Server:
    name: str
    variable: str
    ready_line: str
    stop_signal = signal.SIGTERM
    owner: pwd.struct_passwd | None = None

    @property
    def folder(self) -> Path:
        return SCRATCH / self.name

    @property
    def ports(self) -> list[int]:
        return list(json.loads((self.folder / "ports").read_text()))

    @property
    def address(self) -> str:
        raise NotImplementedError

    def set_up(self) -> None:
        raise NotImplementedError

    def command(self) -> Command:
        raise NotImplementedError

    def spawn(self, command: Command) -> subprocess.Popen[bytes]:
        libraries = ":".join(map(str, self.folder.glob("root/usr/lib/*-linux-gnu")))
        user, group = (self.owner.pw_uid, self.owner.pw_gid) if self.owner else (None, None)
        env = os.environ | ({"LD_LIBRARY_PATH": libraries} if libraries else {})
        with (self.folder / "log").open("w") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=user,
                group=group,
                start_new_session=True,
            )

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def complete(self, command: Command) -> None:
        if self.spawn(command).wait() != 0:
            raise SystemExit(f"cannot set {self.name} up:\n{self.log()}")

    def pid(self) -> int | None:
        """Only while that process is this server."""
        with suppress(OSError):
            pid = int((self.folder / "pid").read_text())
            if str(self.folder) in Path(f"/proc/{pid}/cmdline").read_text():
                return pid
        return None

    def start(self) -> None:
        if self.pid():
            return
        if not (self.folder / "pid").exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            (self.folder / "ports").write_text(json.dumps(free_ports(3)))
            self.set_up()
        # MySQL takes a process that has not been reaped for a live one.
        (self.folder / "socket.lock").unlink(missing_ok=True)
        process, deadline = self.spawn(self.command()), time.monotonic() + PATIENCE
        (self.folder / "pid").write_text(str(process.pid))
        while self.ready_line not in self.log():
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{self.name} did not start:\n{self.log()[-4000:]}")
            time.sleep(0.05)

    def stop(self, how: signal.Signals | None = None) -> None:
        deadline = time.monotonic() + 30
        if pid := self.pid():
            os.kill(pid, how or self.stop_signal)
        while pid := self.pid():
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)


class Kafka(Server):
    """Its second port speaks TLS, with SASL PLAIN and SCRAM."""

    name, variable, ready_line = "kafka", "KAFKA", "Kafka Server started"

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.ports[0]}"

    def java(self, *arguments: str | Path) -> Command:
        own = (f"org.apache.kafka:{name}:{KAFKA_VERSION}" for name in ("kafka_2.13", "kafka-tools"))
        jars = from_maven(f"kafka-{KAFKA_VERSION}", *own, "org.apache.logging.log4j:log4j-slf4j-impl:2.25.3")
        return ["java", "-Xmx1g", "-XX:+UseParallelGC", "-cp", f"{jars}/*", *arguments]

    def tool(self, name: str, *arguments: str) -> Command:
        quick = "-XX:TieredStopAtLevel=1"
        return self.java(quick, f"org.apache.kafka.tools.{name}", f"--bootstrap-server={self.address}", *arguments)

    def set_up(self) -> None:
        names = [
            "-subj",
            "/CN=kafka",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            "key.pem",
            "-out",
            "cert.pem",
        ]
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, cwd=self.folder)
        (self.folder / "both.pem").write_text(
            "".join((self.folder / name).read_text() for name in ("key.pem", "cert.pem"))
        )
        plain, secure, controller = (f"127.0.0.1:{port}" for port in self.ports)
        login = "org.apache.kafka.common.security"
        (self.folder / "server.properties").write_text(f"""
            process.roles=broker,controller
            node.id=1
            log.dirs={self.folder}/data
            listeners=PLAINTEXT://{plain},SASL_SSL://{secure},CONTROLLER://{controller}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
            controller.listener.names=CONTROLLER
            controller.quorum.voters=1@{controller}
            ssl.keystore.type=PEM
            ssl.keystore.location={self.folder}/both.pem
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
            listener.name.sasl_ssl.plain.sasl.jaas.config={login}.plain.PlainLoginModule required \
                user_{USER}="{PASSWORD}";
            listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={login}.scram.ScramLoginModule required;
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            share.coordinator.state.topic.replication.factor=1
            share.coordinator.state.topic.min.isr=1
            group.initial.rebalance.delay.ms=0
            broker.session.timeout.ms=3000
            broker.heartbeat.interval.ms=500
            log.retention.ms=-1
            """)
        scram = f"--add-scram=SCRAM-SHA-256=[name={USER},password={PASSWORD}]"
        format = ["format", "--config=server.properties", "--cluster-id=cGVuc3RvY2stdGVzdHMtMQ", scram]
        self.complete(self.java("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", *format))

    def command(self) -> Command:
        return self.java("-Dlog4j2.level=INFO", "kafka.Kafka", self.folder / "server.properties")


class MySql(Server):
    name, variable, ready_line = "mysql", "MYSQL_URL", "ready for connections"

    @property
    def address(self) -> str:
        return f"mysql://{USER}:{PASSWORD}@127.0.0.1:{self.ports[0]}/penstock"

    def program(self) -> Command:
        return [from_conda("mysql", "mysqld", "mysql-server"), "--no-defaults", "--loose-mysqlx=OFF"]

    def own(self) -> Command:
        return [
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
            *(["--user=root"] if os.getuid() == 0 else []),
        ]

    def set_up(self) -> None:
        self.complete([*self.program(), *self.own(), "--initialize-insecure"])

    def command(self) -> Command:
        (self.folder / "init.sql").write_text(
            "CREATE DATABASE IF NOT EXISTS penstock CHARACTER SET utf8mb4;\n"
            f"CREATE USER IF NOT EXISTS {USER}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {USER}@'127.0.0.1' WITH GRANT OPTION;\n"
        )
        network = ["--bind-address=127.0.0.1", f"--port={self.ports[0]}", f"--socket={self.folder}/socket"]
        capture = ["--server-id=1", "--log-bin=binlog", "--binlog-format=ROW", "--binlog-row-metadata=FULL"]
        rest = ["--skip-name-resolve", "--max-connections=500", f"--init-file={self.folder}/init.sql"]
        return [*self.program(), *self.own(), *network, *capture, *rest]


class MariaDb(MySql):
    name, variable = "mariadb", "MARIADB_URL"

    def program(self) -> Command:
        usr = self.folder / "root/usr"
        return [usr / "sbin/mariadbd", "--no-defaults", f"--basedir={usr}", "--character-set-server=utf8mb4"]

    def set_up(self) -> None:
        for package in ("mariadb-server-core", "mariadb-client-core"):
            from_debian(package, self.folder / "root")
        usr = self.folder / "root/usr"
        self.complete(
            [
                usr / "bin/mariadb-install-db",
                "--no-defaults",
                f"--basedir={usr}",
                "--skip-test-db",
                "--force",
                *self.own(),
            ]
        )


class Postgres(Server):
    name, variable, ready_line = "postgres", "POSTGRES_URL", "ready to accept connections"
    # SIGTERM would wait for its clients.
    stop_signal = signal.SIGINT
    # It refuses to run as root.
    owner = pwd.getpwnam("nobody") if os.getuid() == 0 else None

    @property
    def address(self) -> str:
        return f"postgres://{USER}:{PASSWORD}@127.0.0.1:{self.ports[0]}/postgres"

    def program(self, name: str) -> Path | None:
        found = (
            path for root in (Path("/"), self.folder / "root") for path in root.glob(f"usr/lib/postgresql/*/bin/{name}")
        )
        return max(found, default=None)

    def set_up(self) -> None:
        if not self.program("initdb"):
            from_debian("postgresql", self.folder / "root")
        (self.folder / "password").write_text(PASSWORD)
        if self.owner:
            os.chown(self.folder, self.owner.pw_uid, self.owner.pw_gid)
        login = [f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256"]
        self.complete(
            [str(self.program("initdb")), "--pgdata=data", "--encoding=UTF8", "--locale=C", "--no-sync", *login]
        )

    def command(self) -> Command:
        network = ["-h", "127.0.0.1", "-p", str(self.ports[0]), "-k", ""]
        return [str(self.program("postgres")), "-D", self.folder / "data", *network]


KAFKA = Kafka()
SERVERS: dict[str, Server] = {server.name: server for server in (KAFKA, MySql(), MariaDb(), Postgres())}


def start(servers: Sequence[Server]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda server: server.start(), servers))


def stop(servers: Sequence[Server]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda server: server.stop(), servers))


@contextmanager
def running(*needed: Server) -> Iterator[list[Server]]:
    """Gives those that it had to start, and stops them afterwards. The others are left running."""
    missing = [server for server in needed if not server.pid()]
    try:
        start(missing)
        yield missing
    finally:
        stop(missing)
