"""Has one commit's code write the installations in fixtures/releases/COMMIT.

It needs git and PostgreSQL's programs.

Usage: python -m kds_cdc_tests.upgrade.write_release COMMIT
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from functools import partial
from pathlib import Path

import boto3

from kds_cdc_tests.rig import postgres
from kds_cdc_tests.rig.aws import ministack
from kds_cdc_tests.rig.isolation import isolate
from kds_cdc_tests.rig.redshift import redshift_server
from kds_cdc_tests.upgrade import story
from kds_cdc_tests.upgrade.installation import BUCKETS, RELEASES, WRITTEN_IN, object_keys

REPOSITORY = RELEASES.parent.parent
CODE = WRITTEN_IN / "code"

_COMMAND = "from kds_cdc.cli import main; main()"
_MATERIALIZE = """
import sys
import dagster as dg
from kds_cdc.definitions import defs

tenant, *layers = sys.argv[1:]
with dg.DagsterInstance.get() as instance:
    for keys in ([dg.AssetKey(layer)] for layer in layers):
        job = defs.resolve_implicit_job_def_def_for_assets(keys)
        job.execute_in_process(instance=instance, partition_key=tenant, asset_selection=keys)
"""
_LAYERS = ["tenant_raw", "normalized_load", "staging", "curated"]


def play_story(folder, **urls):
    """Leave an installation in `folder`/home, with work unfinished at every layer."""
    home, inputs = folder / "home", WRITTEN_IN / "inputs"
    (home / "inbox").mkdir(parents=True)
    (home / "kds-cdc.toml").write_text(story.SETTINGS)
    # The audit records name the user.
    environment = os.environ | urls | {"PYTHONPATH": str(CODE), "KDS_CDC_HOME": str(home), "LOGNAME": "operator"}

    def python(program, *arguments, **variables):
        command = [sys.executable, "-c", program, *map(str, arguments)]
        subprocess.run(command, env=environment | variables, cwd=WRITTEN_IN, check=True)

    kds = partial(python, _COMMAND)

    def file(path, lines):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def land(name, bodies):
        file(home / "inbox" / f"{name}.ndjson", bodies)
        kds("intake", "--until-empty")

    python(f"import kds_cdc; assert kds_cdc.__file__.startswith({str(CODE)!r}), kds_cdc.__file__")
    kds("tenants", "import", file(inputs / "tenants.csv", story.TENANTS.splitlines()))
    # In two runs, so that the rows which move or are deleted have reached the export by then.
    kds("ingest", file(inputs / "first.ndjson", story.LOADED[:-4]))
    held = story.WAITING + story.DISCARDED + story.QUARANTINED + story.IGNORED
    kds("ingest", file(inputs / "second.ndjson", story.LOADED[-4:] + held))
    kds("quarantine", "discard", "--waiting", "--store", "pier", "--reason", "A test order")
    extracts = file(inputs / "extracts" / "orders.ndjson", map(json.dumps, story.BASELINE)).parent
    kds("baseline", extracts, "--taken-at", story.BASELINE_TAKEN_AT)
    kds("erase", "customer-erased", "--reason", "Request 1")
    # The second run deletes what the first has compacted.
    for _ in range(2):
        kds("housekeeping", KDS_CDC_HOUSEKEEPING_GRACE_SECONDS="0", KDS_CDC_BATCH_HISTORY_DAYS="0")
    kds("verify")
    land("queued", story.QUEUED)
    for tenant, last in story.LAST_LAYER.items():
        python(_MATERIALIZE, tenant, *_LAYERS[: _LAYERS.index(last) + 1], DAGSTER_HOME=str(home / "dagster"))
    land("pending", story.PENDING)


def write_production(folder):
    """Play the story on S3, PostgreSQL and the Redshift stand-in, and copy what they then hold into `folder`."""
    with (
        ministack(WRITTEN_IN) as endpoint,
        closing(boto3.client("s3", endpoint_url=endpoint)) as s3,
        postgres.postgres_server() as state,
        redshift_server(s3) as redshift,
    ):
        for bucket in BUCKETS.values():
            s3.create_bucket(Bucket=bucket)
        play_story(
            folder,
            AWS_ENDPOINT_URL=endpoint,
            KDS_CDC_LANDING_URL=f"s3://{BUCKETS['landing']}",
            KDS_CDC_LAKE_URL=f"s3://{BUCKETS['lake']}",
            KDS_CDC_STATE_URL=state.url(),
            KDS_CDC_WAREHOUSE_URL=redshift.url(),
        )
        for name, bucket in BUCKETS.items():
            for key in object_keys(s3, bucket):
                (folder / name / key).parent.mkdir(parents=True, exist_ok=True)
                (folder / name / key).write_bytes(s3.get_object(Bucket=bucket, Key=key)["Body"].read())
        (folder / "state.sql").write_text(dump(state.url()))
        (folder / "warehouse").mkdir()
        for database in redshift.databases() - {"dev"}:
            (folder / "warehouse" / f"{database}.sql").write_text(dump(redshift.postgres.url(database)))
        # PostgreSQL has no sort or distribution keys, so the dumps lack them.
        keys = [[database, table, sorted(columns)] for (database, table), columns in sorted(redshift.keys.items())]
        (folder / "warehouse" / "keys.json").write_text(json.dumps(keys))


def dump(url):
    """Plain SQL, without the backslash commands that only psql reads."""
    command = [postgres.find_programs() / "pg_dump", "--inserts", "--no-owner", "--encoding=UTF8", url]
    return re.sub(r"^\\(un)?restrict .*\n", "", subprocess.check_output(command, text=True), flags=re.MULTILINE)


def pack(folder, archive):
    local_paths = [str(path).encode() for path in (REPOSITORY, sys.prefix, f"{Path.home()}/")]
    files = {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
    if leaks := [str(path) for path, data in files.items() if any(local in data for local in local_paths)]:
        sys.exit(f"These files name a folder of this computer: {', '.join(leaks)}")
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w:xz") as packed:
        for path, data in files.items():
            entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
            entry.size, entry.mtime = len(data), story.NOON
            packed.addfile(entry, io.BytesIO(data))


def main(commit):
    isolate()
    code = subprocess.check_output(["git", "archive", commit, "kds_cdc"], cwd=REPOSITORY)
    WRITTEN_IN.mkdir()
    try:
        with tarfile.open(fileobj=io.BytesIO(code)) as packed:
            packed.extractall(CODE, filter="data")
        play_story(WRITTEN_IN / "embedded")
        pack(WRITTEN_IN / "embedded", RELEASES / commit / "embedded.tar.xz")
        write_production(WRITTEN_IN / "production")
        pack(WRITTEN_IN / "production", RELEASES / commit / "production.tar.xz")
    finally:
        shutil.rmtree(WRITTEN_IN)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
