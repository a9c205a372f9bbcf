"""`async-lookup` on a MariaDB table, with a query for each record and with merged keys."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import runs
import servers
import services
from compare import HEADING, beside_flink
from inputs import CACHE, Inputs
from installing import from_maven
from runs import ROOT
from servers import PASSWORD, USER
from services import MARIADB

DRIVER_VERSION = "3.5.11"


def merging_job() -> Path:
    example, copy = ROOT / "examples/async-lookup", CACHE / "merged-keys.toml"
    job = (example / "job.toml").read_text().replace('component = "."', f"component = {json.dumps(str(example))}")
    copy.write_text(re.sub(r"(?m)^query = .*", 'table = "ceshi"\nkey = ["age"]\ncolumns = ["name"]', job))
    return copy


def report(people: int, rows: int, rounds: int) -> Iterator[str]:
    inputs = Inputs("async-lookup", people, rows)
    inputs.prepare()
    jars = from_maven(f"mariadb-java-client-{DRIVER_VERSION}", f"org.mariadb.jdbc:mariadb-java-client:{DRIVER_VERSION}")
    with servers.running(MARIADB), services.database(inputs.folder / "ceshi.sql") as database:
        penstock = partial(runs.penstock, inputs, f"--set=db.url={services.database_url(database)}")
        jdbc = [
            f"--jdbc-url=jdbc:mariadb://127.0.0.1:{MARIADB.ports[0]}/{database}?user={USER}&password={PASSWORD}",
            f"--jdbc-jar={jars}/mariadb-java-client-{DRIVER_VERSION}.jar",
        ]
        name = f"async-lookup, {people:,} records on {rows:,} rows"
        ways = {f"{name}, a query for each": penstock, f"{name}, merged keys": partial(penstock, file=merging_job())}
        yield HEADING
        yield from beside_flink(ways, lambda parallelism: runs.flink(inputs, parallelism, *jdbc), rounds)
