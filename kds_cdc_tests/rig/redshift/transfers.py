"""COPY and UNLOAD, between S3 and the client's own PostgreSQL session."""

import io
import json
import re
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from botocore.exceptions import ClientError

from kds_cdc_tests.rig.redshift.dialect import LITERAL, translate, unquote
from kds_cdc_tests.rig.redshift.wire import NUMERIC, Refusal

_ROLE = r"IAM_ROLE (?:default|'arn:[^']+')"
COPY = re.compile(rf"COPY (\S+) FROM ({LITERAL}) {_ROLE} FORMAT AS PARQUET( MANIFEST)?")
UNLOAD = re.compile(
    rf"UNLOAD \(({LITERAL})\) TO ({LITERAL}) {_ROLE} FORMAT AS PARQUET"
    r"(?: PARTITION BY \(([^)]+)\)( INCLUDE)?)?( PARALLEL OFF)?( MANIFEST VERBOSE)?( ALLOWOVERWRITE)?",
    re.DOTALL,
)
_TYPES = {
    16: pa.bool_(),
    20: pa.int64(),
    21: pa.int16(),
    23: pa.int32(),
    25: pa.string(),
    701: pa.float64(),
    1043: pa.string(),
    1082: pa.date32(),
    1114: pa.timestamp("us"),
}
_SLICES = 128
"""As on Serverless. A partition's rows are spread over all of them, and each writes a file of its own."""


def copy(backend, s3, table, source, is_manifest):
    url = unquote(source)
    if is_manifest:
        entries = json.loads(_get(s3, url, mandatory=True))["entries"]
    else:
        entries = [{"url": found, "meta": {"content_length": size}} for found, size in _list(s3, url).items()]
    columns = backend.columns(f"SELECT * FROM {table}")
    with ThreadPoolExecutor(4) as pool:
        files = list(pool.map(lambda entry: _get(s3, entry["url"], entry.get("mandatory")), entries))
    parts = [_read(entry, data, columns) for entry, data in zip(entries, files, strict=True) if data is not None]
    if parts:
        text = io.BytesIO()
        pyarrow.csv.write_csv(pa.concat_tables(parts), text, pyarrow.csv.WriteOptions(include_header=False))
        try:
            backend.load_csv(table, text.getvalue())
        except Refusal as refusal:
            raise (_scan_error(str(refusal)) if refusal.state.startswith(("22", "23")) else refusal) from None


def unload(backend, s3, query, target, partition_by, include, is_serial, has_manifest, overwrite):
    select, url = translate(unquote(query)), unquote(target)
    if re.search(r"\blimit \d+ ?$", select):
        raise Refusal("Limit clause is not supported", "0A000")
    names = [name.strip(' "') for name in partition_by.split(",")] if partition_by else []
    if any(re.search(rf"{LITERAL}( as \w+(\(\d+\))?\))? as {name}\b", select) for name in names):
        raise Refusal("constant expressions are not supported in partition by clauses", "0A000")
    if names and not url.endswith("/"):
        url += "/"
    if not overwrite and _list(s3, url):
        raise Refusal("Specified unload destination on S3 is not empty")
    schema = pa.schema([(name, _arrow_type(*type_)) for name, *type_ in backend.columns(select)])
    if not (text := backend.dump_csv(select)):
        return
    rows = pyarrow.csv.read_csv(
        io.BytesIO(text),
        pyarrow.csv.ReadOptions(column_names=schema.names, block_size=16 << 20),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    files = {}
    for values, places in _partitions(rows, names):
        folder = "".join(
            f"{name}={'__HIVE_DEFAULT_PARTITION__' if value is None else value}/"
            for name, value in zip(names, values, strict=True)
        )
        slices = 1 if is_serial else min(_SLICES, len(places))
        for number in range(slices):
            part = rows.take(places[number::slices]).drop_columns([] if include else names)
            data = io.BytesIO()
            pq.write_table(part, data, store_schema=False)
            files[f"{url}{folder}{'000' if is_serial else f'{number:04}_part_00'}.parquet"] = data.getvalue()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: _call(s3.put_object, name, Body=files[name]), files))
    if has_manifest:
        entries = [{"url": name, "meta": {"content_length": len(data)}} for name, data in files.items()]
        _call(s3.put_object, f"{url}manifest", Body=json.dumps({"entries": entries}))


def _partitions(rows, names):
    if not names:
        return [((), list(range(rows.num_rows)))]
    groups = pl.from_arrow(rows.select(names)).with_row_index("_place").group_by(names).agg("_place")
    return [(group[:-1], group[-1]) for group in groups.rows()]


def _arrow_type(type_id, modifier):
    if type_id == NUMERIC and modifier >= 0:
        return pa.decimal128(*divmod(modifier - 4, 1 << 16))
    if type_id not in _TYPES:
        raise Refusal(f"the rig has no Parquet type for type {type_id}: cast the column", "0A000")
    return _TYPES[type_id]


def _read(entry, data, columns):
    if entry.get("meta", {}).get("content_length") != len(data):
        raise _scan_error("The manifest must give each file's content_length")
    try:
        file = pq.ParquetFile(io.BytesIO(data), coerce_int96_timestamp_unit="us")
        rows = file.read()
    except pa.ArrowException, OSError:
        raise _scan_error(f"File '{entry['url']}' has an invalid version number") from None
    if rows.num_columns != len(columns):
        raise _scan_error("Unmatched number of columns between table and file")
    schema = pa.schema([(name, _arrow_type(*type_)) for name, *type_ in columns])
    for place, (found, wanted) in enumerate(zip(rows.schema.types, schema.types, strict=True)):
        if (pa.string() if found in (pa.large_string(), pa.string_view()) else found) != wanted:
            raise _scan_error(f"File '{entry['url']}' has an incompatible Parquet schema for column")
        if rows.num_rows and file.metadata.row_group(0).column(place).compression not in ("SNAPPY", "UNCOMPRESSED"):
            raise _scan_error("The rig reads only the compression that Redshift is known to read: snappy")
    return rows.rename_columns(schema.names).cast(schema)


def _scan_error(context):
    return Refusal("Spectrum Scan Error", detail=f"code: 15007\ncontext: {context[:256]}")


def _call(operation, url, **arguments):
    bucket, _, key = url.removeprefix("s3://").partition("/")
    try:
        return operation(Bucket=bucket, Key=key, **arguments)
    except ClientError as error:
        if error.response["Error"]["Code"] == "NoSuchKey":
            return None
        raise Refusal(f"S3ServiceException:{error.response['Error']['Code']}") from None


def _get(s3, url, mandatory):
    answer = _call(s3.get_object, url)
    if answer is None and mandatory:
        raise _scan_error(f"Mandatory url is not present: {url}")
    return answer and answer["Body"].read()


def _list(s3, url):
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return {f"s3://{bucket}/{found['Key']}": found["Size"] for page in pages for found in page.get("Contents", ())}
