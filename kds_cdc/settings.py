"""Settings: `KDS_CDC_*` variables first, then `kds-cdc.toml` in the home folder."""

import os
import tomllib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from kds_cdc.catalog import declarations
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.column_rules import ColumnRules
from kds_cdc.catalog.declarations import Declaration
from kds_cdc.errors import InputError
from kds_cdc.kitchen.curated_tables import KITCHEN_TABLES
from kds_cdc.kitchen.entities import BUILT_IN
from kds_cdc.kitchen.views import LIVE, VIEWS

DEFAULT_HOME = Path(".kds-cdc")
SETTINGS_FILE = "kds-cdc.toml"
MEBIBYTE = 1 << 20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KDS_CDC_", env_ignore_empty=True, frozen=True, validate_default=True)

    home: Path = Field(DEFAULT_HOME, description="Folder of every embedded back end.")
    queue_url: str | None = Field(None, description="SQS queue URL, or a folder. Default: `inbox/`.")
    landing_url: str | None = Field(None, description="`s3://bucket/prefix`, or a folder. Default: `landing/`.")
    lake_url: str | None = Field(None, description="`s3://bucket/prefix`, or a folder. Default: `lake/`.")
    state_url: SecretStr | None = Field(None, description="`postgresql://` or `sqlite://` URL. Default: `state/`.")
    warehouse_url: SecretStr | None = Field(
        None, description="`postgresql://` or `redshift://` URL, or a folder. Default: `warehouse/`."
    )
    iceberg_catalog_url: SecretStr | None = Field(
        None, description="`sqlite://`, `postgresql://`, `glue://` or REST catalog in which to register the export."
    )
    alert_urls: list[SecretStr] = Field([], description="Apprise URLs to tell of each finding, as a JSON list.")
    metrics_namespace: str | None = Field(None, description="CloudWatch namespace in which to report health.")
    database_template: str = Field(
        "kds", description="Database of a tenant that names none. May use `{tenant_id}` and `{company_id}`."
    )

    batch_events: int = Field(500, ge=1, description="A sweep is due at this many pending events, of all tenants.")
    batch_seconds: float = Field(10, ge=0, description="A sweep is due when the oldest pending event is this old.")
    batch_bytes: int = Field(64 * MEBIBYTE, ge=1, description="Sizes batches, and so the memory, in message bytes.")
    export_seconds: float = Field(0, ge=0, description="Under the sensors, the export runs about this often.")
    export_grace_seconds: float = Field(
        300, ge=0, description="How long a replaced export folder stays, on S3 or with Iceberg."
    )
    wait_seconds: float = Field(86_400, ge=0, description="A message that waits this long is quarantined.")
    lease_seconds: float = Field(60, gt=0, description="A silent worker loses its tenants after this long.")
    sweep_shards: int = Field(1, ge=1, description="How many sweeps may run at once, each on its share of tenants.")

    housekeeping_grace_seconds: float = Field(3_600, ge=0, description="Housekeeping leaves younger objects alone.")
    load_file_days: float = Field(7, ge=0, le=36_500, description="Load files are deleted after this long.")
    raw_days: float | None = Field(None, ge=0, le=36_500, description="Superseded messages are dropped at this age.")
    index_days: float = Field(14, ge=0, le=36_500, description="Rows idle for this long move from the state to files.")
    batch_history_days: float = Field(30, ge=0, le=36_500, description="Older batches move from the state to files.")
    dagster_history_days: float = Field(14, ge=0, le=36_500, description="Dagster's runs and events stay this long.")

    tables: dict[str, Declaration] = Field({}, description="Further source tables to load, as `[tables.NAME]`.")
    carried_columns: frozenset[str] = Field(frozenset(), description="`table.column`s to take through to curated.")
    source_databases: frozenset[str] = Field(
        frozenset(), description="The MySQL databases to load. Default: the first that sends a row."
    )
    ignored_tables: frozenset[str] = Field(
        frozenset(), description="Tables to ignore and not quarantine. `name.*` is all of another database."
    )
    column_types: dict[str, str] = Field({}, description="Declared types, by `table.column`.")
    dropped_columns: frozenset[str] = Field(frozenset(), description="`table.column`s kept out of load files.")
    hashed_columns: frozenset[str] = Field(frozenset(), description="`table.column`s replaced by a keyed hash.")
    hash_key: SecretStr | None = Field(None, description="The key for `hashed_columns`.")
    ticket_target_seconds: int = Field(600, ge=1, description="The ticket time that views and the report count as met.")
    purge_after_seconds: int = Field(
        86_400, ge=1, description="A hard delete of a row this old is a purge, not a void."
    )

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    @field_validator("source_databases", "ignored_tables")
    @classmethod
    def _in_lower_case(cls, names: frozenset[str]) -> frozenset[str]:
        return frozenset(name.strip().lower() for name in names)

    @model_validator(mode="after")
    def _tables_are_valid(self) -> Self:
        _ = self.catalog
        return self

    @cached_property
    def catalog(self) -> Catalog:
        """A table that is built in but optional can be ignored, unless it is declared or is another's parent."""
        wanted = {*map(str.lower, self.tables), *(one.parent for one in self.tables.values())}
        built_in = [
            one for one in BUILT_IN if one.is_fixed or one.name in wanted or one.name not in self.ignored_tables
        ]
        entities = declarations.entities(built_in, self.tables)
        key = self.hash_key.get_secret_value() if self.hash_key else None
        rules = ColumnRules.parse(entities, self.column_types, self.dropped_columns, self.hashed_columns, key)
        # The kitchen's tables read each other's sources, the history of those, and the names of the devices.
        sources = [(one.name, entities[one.name].history and one.is_fixed) for one in built_in]
        kitchen = [replace(table, inputs=repr((self.purge_after_seconds, sources))) for table in KITCHEN_TABLES]
        return Catalog.of(entities, kitchen, {*LIVE, *VIEWS}, self.carried_columns, rules)

    @classmethod
    def load(cls) -> Self:
        """Read the environment and the settings file."""
        path = Path(os.environ.get("KDS_CDC_HOME") or DEFAULT_HOME).expanduser() / SETTINGS_FILE
        try:
            written: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
            return cls(**{name: value for name, value in written.items() if not os.getenv(f"KDS_CDC_{name.upper()}")})
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not valid TOML: {error}") from None
        except SettingsError as error:
            raise InputError(f'Invalid settings: {error}. Write lists and tables as JSON, like ["devices"].') from None
        except ValidationError as error:
            raise InputError(f"Invalid settings: {'; '.join(map(_reworded, error.errors()))}") from None


def _reworded(fault: ErrorDetails) -> str:
    name, text = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden" and fault["loc"][0] == "tables":
        return f"{name} is not one of {', '.join(Declaration.model_fields)}. Other settings go above the first section"
    if fault["type"] == "extra_forbidden":
        return f"{name} in {SETTINGS_FILE} is not a setting"
    return f"{name}: {text}" if name else text
