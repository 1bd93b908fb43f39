"""Throwaway installations, and the time and memory of whole processes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path
from statistics import median
from unittest.mock import patch

import psutil

from kds_cdc.backends import Backends
from kds_cdc.backends.aws import s3_client
from kds_cdc.settings import Settings
from kds_cdc_tests.rig.aws import ministack
from kds_cdc_tests.rig.postgres import fresh_database, postgres_server
from kds_cdc_tests.rig.redshift import redshift_server

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
_SAMPLE_SECONDS = 0.1


@contextmanager
def scratch():
    """A folder beside the code, since the system's temporary folder may be in memory."""
    (work := ROOT / "benchmarks" / "work").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        yield Path(folder)


@contextmanager
def installation(stream, **settings):
    """An empty home with the stream's tenants, which this process and its children use. Gives its back ends."""
    variables = {f"KDS_CDC_{name.upper()}": str(value) for name, value in settings.items()}
    with scratch() as folder, patch.dict(os.environ, variables, KDS_CDC_HOME=str(folder / "home")):
        kds("tenants", "import", stream.write_tenants(folder / "tenants.csv"))
        backends = Backends(Settings.load())
        yield backends
        backends.state.database.engine.dispose()


@contextmanager
def postgres():
    """PostgreSQL, durable as in production, for the state and for Dagster with the deployment's settings."""
    durable = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}
    with scratch() as folder, postgres_server(**durable) as server, fresh_database(server.url()) as dagster_url:
        for file in ("deploy/dagster.yaml", "workspace.yaml"):
            shutil.copy(ROOT / file, folder)
        dagster = {"DAGSTER_HOME": str(folder), "DAGSTER_POSTGRES_URL": dagster_url.replace("://", "+psycopg2://")}
        with patch.dict(os.environ, dagster, KDS_CDC_STATE_URL=server.url()):
            yield


@contextmanager
def aws():
    """No benchmark sends a message twice, and with SQS's own window the stand-in cannot take 200 a second."""
    with (
        scratch() as folder,
        ministack(folder, deduplication_seconds=1) as endpoint,
        patch.dict(os.environ, AWS_ENDPOINT_URL=endpoint),
    ):
        yield


@contextmanager
def production():
    """S3, PostgreSQL and the stand-in for Redshift, which it gives."""
    with ExitStack() as stack:
        stack.enter_context(aws())
        stack.enter_context(postgres())
        rig = stack.enter_context(redshift_server(s3_client()))
        for bucket in ("landing", "lake"):
            s3_client().create_bucket(Bucket=bucket)
        urls = {"LANDING": "s3://landing", "LAKE": "s3://lake", "WAREHOUSE": rig.url()}
        stack.enter_context(patch.dict(os.environ, {f"KDS_CDC_{name}_URL": url for name, url in urls.items()}))
        yield rig


def kds(*arguments):
    return timed(BIN / "kds-cdc", *arguments)


def timed(*command):
    """Seconds, and the peak resident memory of the process and its children together."""
    for argument in command:
        if isinstance(argument, Path) and argument.suffix == ".ndjson":
            _warm(argument)
    os.sync()
    with tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([str(argument) for argument in command], stdout=output, stderr=output)
        for sample in takewhile(lambda _: process.poll() is None, count()):
            if not sample % 5:  # finding them takes processor time from a contestant that uses every core
                members = family(process)
            peak = max(peak, memory(members))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        seconds = time.perf_counter() - started
        output.seek(0)
        assert process.returncode == 0, output.read()[-3000:].decode(errors="replace")
    return {"seconds": round(seconds, 2), "megabytes": peak}


def family(process):
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def memory(processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total // 10**6


def middle(runs):
    return {name: round(median(run[name] for run in runs), 2) for name in runs[0]}


def ratio(numerator, denominator, figure="seconds"):
    return round(numerator[figure] / denominator[figure], 2)


def _warm(path):
    """Every contestant reads its input from the page cache."""
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(1 << 20)
        while file.readinto(buffer):
            pass
