SET statement_timeout TO 900000;

SELECT 1 FROM pg_tables WHERE schemaname = 'kds_meta' AND tablename = 'writer_lock';

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'curated',
        'kds_meta') ORDER BY ordinal_position;

SELECT 1 FROM kds_meta.format WHERE version > 1;

BEGIN;

LOCK kds_meta.writer_lock;

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'curated',
        'kds_meta') ORDER BY ordinal_position;

ALTER TABLE staging.kds_orders ADD COLUMN "channel" VARCHAR(65535);

ALTER TABLE staging.kds_orders ADD COLUMN "is_rush" BOOLEAN;

ALTER TABLE staging.kds_orders ADD COLUMN "waiter_name" VARCHAR(65535);

ALTER TABLE staging.kds_items ADD COLUMN _kds_retyped BIGINT;

UPDATE staging.kds_items SET _kds_retyped = CAST("device_id" AS BIGINT);

ALTER TABLE staging.kds_items DROP COLUMN "device_id";

ALTER TABLE staging.kds_items RENAME COLUMN _kds_retyped TO "device_id";

ALTER TABLE staging.kds_items ADD COLUMN _kds_retyped DECIMAL(14,4);

UPDATE staging.kds_items SET _kds_retyped = CAST("unit_price" AS DECIMAL(14,4));

ALTER TABLE staging.kds_items DROP COLUMN "unit_price";

ALTER TABLE staging.kds_items RENAME COLUMN _kds_retyped TO "unit_price";

COMMIT;

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'curated',
        'kds_meta') ORDER BY ordinal_position;

BEGIN;

LOCK kds_meta.writer_lock;

SELECT tenant_id, token FROM kds_meta.fences WHERE tenant_id IN ('<tenants>');

DELETE FROM kds_meta.fences WHERE tenant_id IN ('<tenants>');

INSERT INTO kds_meta.fences VALUES ('<tenants>', <token>);

CREATE TEMP TABLE load_customers_0 ("tenant_id" VARCHAR(256), "company_id" VARCHAR(256), "_key" VARCHAR(256),
        "_parent_key" VARCHAR(256), "_bump_key" VARCHAR(256), "_claimant_key" VARCHAR(256), "_deleted" BOOLEAN, "_op"
        VARCHAR(256), "_position" VARCHAR(1100), "_source_at" TIMESTAMP, "_cut_columns" VARCHAR(65535), "_revision"
        BIGINT, "_landing_id" VARCHAR(256), "_landing_offset" BIGINT, "_load_batch_id" VARCHAR(256), "_retracted"
        BOOLEAN, "guid" VARCHAR(65535), "store_guid" VARCHAR(65535), "external_id" VARCHAR(65535), "name"
        VARCHAR(65535), "phone" VARCHAR(65535), "phone2" VARCHAR(65535), "address" VARCHAR(65535), "address2"
        VARCHAR(65535), "city" VARCHAR(65535), "state" VARCHAR(65535), "zip" VARCHAR(65535), "country" VARCHAR(65535),
        "email" VARCHAR(65535), "webmail" VARCHAR(65535), "is_deleted" INTEGER, "create_time" INTEGER,
        "create_local_time" INTEGER, "update_time" INTEGER, "upload_time" INTEGER, "update_device" VARCHAR(65535),
        "birth_date" DATE, "last_visit_at" TIMESTAMP, "synced_at" TIMESTAMP) DISTKEY ("_key");

COPY load_customers_0 FROM 's3://<lake>/manifests/<id>.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;

CREATE TEMP TABLE beaten AS
SELECT DISTINCT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_customers_0
) AS loaded
JOIN (
    SELECT tenant_id, _key, _revision, CAST('' AS VARCHAR) AS _load_batch_id
    FROM staging.kds_customers WHERE tenant_id IN ('<tenants>')
    UNION ALL
    SELECT tenant_id, row_key, revision, '' FROM kds_meta.retractions WHERE entity = 'customers'
    UNION ALL
    SELECT tenant_id, _key, _revision, _load_batch_id FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_customers_0
) AS loaded WHERE tenant_id IN (NULL)
) AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id);

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_customers_0
) AS loaded
JOIN staging.kds_customers AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND staged.tenant_id IN ('<tenants>');

INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, 'customers', loaded._key FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_customers_0
) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>');

DELETE FROM staging.kds_customers
USING replaced
WHERE staging.kds_customers.tenant_id IN ('<tenants>')
    AND staging.kds_customers.tenant_id = replaced.tenant_id AND staging.kds_customers._key = replaced._key;

INSERT INTO staging.kds_customers ("tenant_id", "company_id", "_key", "_parent_key", "_bump_key", "_claimant_key",
        "_deleted", "_op", "_position", "_source_at", "_cut_columns", "_revision", "_landing_id", "_landing_offset",
        "_load_batch_id", "guid", "store_guid", "external_id", "name", "phone", "phone2", "address", "address2", "city",
        "state", "zip", "country", "email", "webmail", "is_deleted", "create_time", "create_local_time", "update_time",
        "upload_time", "update_device", "birth_date", "last_visit_at", "synced_at", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_parent_key", loaded."_bump_key",
        loaded."_claimant_key", loaded."_deleted", loaded."_op", loaded."_position", loaded."_source_at",
        loaded."_cut_columns", loaded."_revision", loaded."_landing_id", loaded."_landing_offset",
        loaded."_load_batch_id", loaded."guid", loaded."store_guid", loaded."external_id", loaded."name",
        loaded."phone", loaded."phone2", loaded."address", loaded."address2", loaded."city", loaded."state",
        loaded."zip", loaded."country", loaded."email", loaded."webmail", loaded."is_deleted", loaded."create_time",
        loaded."create_local_time", loaded."update_time", loaded."upload_time", loaded."update_device",
        loaded."birth_date", loaded."last_visit_at", loaded."synced_at", '<id>'
FROM load_customers_0 AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

INSERT INTO kds_meta.retractions
SELECT loaded.tenant_id, 'customers', loaded._key, loaded._revision FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_customers_0
) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND loaded._retracted;

DROP TABLE beaten;

DROP TABLE replaced;

CREATE TEMP TABLE load_orders_0 ("tenant_id" VARCHAR(256), "company_id" VARCHAR(256), "_key" VARCHAR(256), "_parent_key"
        VARCHAR(256), "_bump_key" VARCHAR(256), "_claimant_key" VARCHAR(256), "_deleted" BOOLEAN, "_op" VARCHAR(256),
        "_position" VARCHAR(1100), "_source_at" TIMESTAMP, "_cut_columns" VARCHAR(65535), "_revision" BIGINT,
        "_landing_id" VARCHAR(256), "_landing_offset" BIGINT, "_load_batch_id" VARCHAR(256), "_retracted" BOOLEAN,
        "guid" VARCHAR(65535), "store_guid" VARCHAR(65535), "customer_guid" VARCHAR(65535), "external_id"
        VARCHAR(65535), "destination" VARCHAR(65535), "guest_table" VARCHAR(65535), "order_type" VARCHAR(65535),
        "pos_terminal" VARCHAR(65535), "server_name" VARCHAR(65535), "user_info" VARCHAR(65535), "phone" VARCHAR(65535),
        "items_count" INTEGER, "done" INTEGER, "is_priority" INTEGER, "is_hidden" INTEGER, "is_deleted" INTEGER,
        "preparation_time" INTEGER, "smart_order_start_time" INTEGER, "create_time" INTEGER, "create_local_time"
        INTEGER, "update_time" INTEGER, "upload_time" INTEGER, "update_device" VARCHAR(65535), "business_date" DATE,
        "total" DECIMAL(10,2), "channel" VARCHAR(65535), "is_rush" BOOLEAN, "waiter_name" VARCHAR(65535)) DISTKEY
        ("_key");

COPY load_orders_0 FROM 's3://<lake>/manifests/<id>.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;

CREATE TEMP TABLE beaten AS
SELECT DISTINCT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_orders_0
) AS loaded
JOIN (
    SELECT tenant_id, _key, _revision, CAST('' AS VARCHAR) AS _load_batch_id
    FROM staging.kds_orders WHERE tenant_id IN ('<tenants>')
    UNION ALL
    SELECT tenant_id, row_key, revision, '' FROM kds_meta.retractions WHERE entity = 'orders'
    UNION ALL
    SELECT tenant_id, _key, _revision, _load_batch_id FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_orders_0
) AS loaded WHERE tenant_id IN (NULL)
) AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id);

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_orders_0
) AS loaded
JOIN staging.kds_orders AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND staged.tenant_id IN ('<tenants>');

INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, 'orders', loaded._key FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_orders_0
) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>');

DELETE FROM staging.kds_orders
USING replaced
WHERE staging.kds_orders.tenant_id IN ('<tenants>')
    AND staging.kds_orders.tenant_id = replaced.tenant_id AND staging.kds_orders._key = replaced._key;

INSERT INTO staging.kds_orders ("tenant_id", "company_id", "_key", "_parent_key", "_bump_key", "_claimant_key",
        "_deleted", "_op", "_position", "_source_at", "_cut_columns", "_revision", "_landing_id", "_landing_offset",
        "_load_batch_id", "guid", "store_guid", "customer_guid", "external_id", "destination", "guest_table",
        "order_type", "pos_terminal", "server_name", "user_info", "phone", "items_count", "done", "is_priority",
        "is_hidden", "is_deleted", "preparation_time", "smart_order_start_time", "create_time", "create_local_time",
        "update_time", "upload_time", "update_device", "business_date", "total", "channel", "is_rush", "waiter_name",
        _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_parent_key", loaded."_bump_key",
        loaded."_claimant_key", loaded."_deleted", loaded."_op", loaded."_position", loaded."_source_at",
        loaded."_cut_columns", loaded."_revision", loaded."_landing_id", loaded."_landing_offset",
        loaded."_load_batch_id", loaded."guid", loaded."store_guid", loaded."customer_guid", loaded."external_id",
        loaded."destination", loaded."guest_table", loaded."order_type", loaded."pos_terminal", loaded."server_name",
        loaded."user_info", loaded."phone", loaded."items_count", loaded."done", loaded."is_priority",
        loaded."is_hidden", loaded."is_deleted", loaded."preparation_time", loaded."smart_order_start_time",
        loaded."create_time", loaded."create_local_time", loaded."update_time", loaded."upload_time",
        loaded."update_device", loaded."business_date", loaded."total", loaded."channel", loaded."is_rush",
        loaded."waiter_name", '<id>'
FROM load_orders_0 AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

INSERT INTO kds_meta.retractions
SELECT loaded.tenant_id, 'orders', loaded._key, loaded._revision FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_orders_0
) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND loaded._retracted;

DROP TABLE beaten;

DROP TABLE replaced;

CREATE TEMP TABLE load_items_0 ("tenant_id" VARCHAR(256), "company_id" VARCHAR(256), "_key" VARCHAR(256), "_parent_key"
        VARCHAR(256), "_bump_key" VARCHAR(256), "_claimant_key" VARCHAR(256), "_deleted" BOOLEAN, "_op" VARCHAR(256),
        "_position" VARCHAR(1100), "_source_at" TIMESTAMP, "_cut_columns" VARCHAR(65535), "_revision" BIGINT,
        "_landing_id" VARCHAR(256), "_landing_offset" BIGINT, "_load_batch_id" VARCHAR(256), "_retracted" BOOLEAN,
        "guid" VARCHAR(65535), "order_guid" VARCHAR(65535), "item_bump_guid" VARCHAR(65535), "external_id"
        VARCHAR(65535), "name" VARCHAR(65535), "category" VARCHAR(65535), "quantity" INTEGER, "device_id" BIGINT,
        "condiments_count" INTEGER, "pre_modifier" VARCHAR(65535), "build_card" VARCHAR(65535), "preparation_time"
        DOUBLE PRECISION, "recall_time" INTEGER, "ready_since_local_time" INTEGER, "is_priority" INTEGER, "is_hidden"
        INTEGER, "is_deleted" INTEGER, "create_time" INTEGER, "create_local_time" INTEGER, "update_time" INTEGER,
        "upload_time" INTEGER, "update_device" VARCHAR(65535), "unit_price" DECIMAL(14,4), "course" VARCHAR(65535),
        "modifiers" VARCHAR(65535)) DISTKEY ("_key");

COPY load_items_0 FROM 's3://<lake>/manifests/<id>.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;

CREATE TEMP TABLE beaten AS
SELECT DISTINCT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_items_0
) AS loaded
JOIN (
    SELECT tenant_id, _key, _revision, CAST('' AS VARCHAR) AS _load_batch_id
    FROM staging.kds_items WHERE tenant_id IN ('<tenants>')
    UNION ALL
    SELECT tenant_id, row_key, revision, '' FROM kds_meta.retractions WHERE entity = 'items'
    UNION ALL
    SELECT tenant_id, _key, _revision, _load_batch_id FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_items_0
) AS loaded WHERE tenant_id IN (NULL)
) AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id);

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_items_0
) AS loaded
JOIN staging.kds_items AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND staged.tenant_id IN ('<tenants>');

INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, 'items', loaded._key FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_items_0
) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>')
UNION ALL
SELECT DISTINCT tenant_id, 'orders', _parent_key FROM replaced WHERE _parent_key IS NOT NULL
UNION ALL
SELECT DISTINCT tenant_id, 'item_bumps', _bump_key FROM replaced WHERE _bump_key IS NOT NULL;

DELETE FROM staging.kds_items
USING replaced
WHERE staging.kds_items.tenant_id IN ('<tenants>')
    AND staging.kds_items.tenant_id = replaced.tenant_id AND staging.kds_items._key = replaced._key;

INSERT INTO staging.kds_items ("tenant_id", "company_id", "_key", "_parent_key", "_bump_key", "_claimant_key",
        "_deleted", "_op", "_position", "_source_at", "_cut_columns", "_revision", "_landing_id", "_landing_offset",
        "_load_batch_id", "guid", "order_guid", "item_bump_guid", "external_id", "name", "category", "quantity",
        "device_id", "condiments_count", "pre_modifier", "build_card", "preparation_time", "recall_time",
        "ready_since_local_time", "is_priority", "is_hidden", "is_deleted", "create_time", "create_local_time",
        "update_time", "upload_time", "update_device", "unit_price", "course", "modifiers", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_parent_key", loaded."_bump_key",
        loaded."_claimant_key", loaded."_deleted", loaded."_op", loaded."_position", loaded."_source_at",
        loaded."_cut_columns", loaded."_revision", loaded."_landing_id", loaded."_landing_offset",
        loaded."_load_batch_id", loaded."guid", loaded."order_guid", loaded."item_bump_guid", loaded."external_id",
        loaded."name", loaded."category", loaded."quantity", loaded."device_id", loaded."condiments_count",
        loaded."pre_modifier", loaded."build_card", loaded."preparation_time", loaded."recall_time",
        loaded."ready_since_local_time", loaded."is_priority", loaded."is_hidden", loaded."is_deleted",
        loaded."create_time", loaded."create_local_time", loaded."update_time", loaded."upload_time",
        loaded."update_device", loaded."unit_price", loaded."course", loaded."modifiers", '<id>'
FROM load_items_0 AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

INSERT INTO kds_meta.retractions
SELECT loaded.tenant_id, 'items', loaded._key, loaded._revision FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_items_0
) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND loaded._retracted;

DROP TABLE beaten;

DROP TABLE replaced;

CREATE TEMP TABLE load_item_bumps_0 ("tenant_id" VARCHAR(256), "company_id" VARCHAR(256), "_key" VARCHAR(256),
        "_parent_key" VARCHAR(256), "_bump_key" VARCHAR(256), "_claimant_key" VARCHAR(256), "_deleted" BOOLEAN, "_op"
        VARCHAR(256), "_position" VARCHAR(1100), "_source_at" TIMESTAMP, "_cut_columns" VARCHAR(65535), "_revision"
        BIGINT, "_landing_id" VARCHAR(256), "_landing_offset" BIGINT, "_load_batch_id" VARCHAR(256), "_retracted"
        BOOLEAN, "guid" VARCHAR(65535), "item_guid" VARCHAR(65535), "status" INTEGER, "last_status" INTEGER,
        "prepared_device_id" INTEGER, "prepared_local_time" INTEGER, "done_device_id" INTEGER, "done_local_time"
        INTEGER, "is_deleted" INTEGER, "create_time" INTEGER, "create_local_time" INTEGER, "update_time" INTEGER,
        "upload_time" INTEGER, "update_device" VARCHAR(65535), "bumped_at" TIMESTAMP) DISTKEY ("_key");

COPY load_item_bumps_0 FROM 's3://<lake>/manifests/<id>.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;

CREATE TEMP TABLE beaten AS
SELECT DISTINCT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_item_bumps_0
) AS loaded
JOIN (
    SELECT tenant_id, _key, _revision, CAST('' AS VARCHAR) AS _load_batch_id
    FROM staging.kds_item_bumps WHERE tenant_id IN ('<tenants>')
    UNION ALL
    SELECT tenant_id, row_key, revision, '' FROM kds_meta.retractions WHERE entity = 'item_bumps'
    UNION ALL
    SELECT tenant_id, _key, _revision, _load_batch_id FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_item_bumps_0
) AS loaded WHERE tenant_id IN (NULL)
) AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id);

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_item_bumps_0
) AS loaded
JOIN staging.kds_item_bumps AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND staged.tenant_id IN ('<tenants>');

INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, 'item_bumps', loaded._key FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_item_bumps_0
) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>')
UNION ALL
SELECT DISTINCT tenant_id, 'items', _parent_key FROM replaced WHERE _parent_key IS NOT NULL;

DELETE FROM staging.kds_item_bumps
USING replaced
WHERE staging.kds_item_bumps.tenant_id IN ('<tenants>')
    AND staging.kds_item_bumps.tenant_id = replaced.tenant_id AND staging.kds_item_bumps._key = replaced._key;

INSERT INTO staging.kds_item_bumps ("tenant_id", "company_id", "_key", "_parent_key", "_bump_key", "_claimant_key",
        "_deleted", "_op", "_position", "_source_at", "_cut_columns", "_revision", "_landing_id", "_landing_offset",
        "_load_batch_id", "guid", "item_guid", "status", "last_status", "prepared_device_id", "prepared_local_time",
        "done_device_id", "done_local_time", "is_deleted", "create_time", "create_local_time", "update_time",
        "upload_time", "update_device", "bumped_at", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_parent_key", loaded."_bump_key",
        loaded."_claimant_key", loaded."_deleted", loaded."_op", loaded."_position", loaded."_source_at",
        loaded."_cut_columns", loaded."_revision", loaded."_landing_id", loaded."_landing_offset",
        loaded."_load_batch_id", loaded."guid", loaded."item_guid", loaded."status", loaded."last_status",
        loaded."prepared_device_id", loaded."prepared_local_time", loaded."done_device_id", loaded."done_local_time",
        loaded."is_deleted", loaded."create_time", loaded."create_local_time", loaded."update_time",
        loaded."upload_time", loaded."update_device", loaded."bumped_at", '<id>'
FROM load_item_bumps_0 AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

INSERT INTO kds_meta.retractions
SELECT loaded.tenant_id, 'item_bumps', loaded._key, loaded._revision FROM (
    SELECT tenant_id, _key, _revision, _load_batch_id, _retracted FROM load_item_bumps_0
) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND loaded._retracted;

DROP TABLE beaten;

DROP TABLE replaced;

COMMIT;
