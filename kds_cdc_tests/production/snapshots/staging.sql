SET statement_timeout TO 900000;

SELECT 1 FROM pg_tables WHERE schemaname = 'kds_meta' AND tablename = 'writer_lock';

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'history',
        'curated', 'kds_meta') ORDER BY ordinal_position;

SELECT 1 FROM kds_meta.format WHERE version > 2;

BEGIN;

LOCK kds_meta.writer_lock;

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'history',
        'curated', 'kds_meta') ORDER BY ordinal_position;

SELECT 1 FROM kds_meta.format WHERE version > 2;

SELECT name, recipe FROM kds_meta.created_tables;

CREATE SCHEMA IF NOT EXISTS staging;

CREATE SCHEMA IF NOT EXISTS history;

CREATE SCHEMA IF NOT EXISTS curated;

CREATE SCHEMA IF NOT EXISTS kds_meta;

DELETE FROM curated.day_revisions WHERE NOT COALESCE(table_name IN ('customers', 'kitchen_order_items',
        'kitchen_orders', 'kitchen_item_status_events', 'item_status_changes', 'devices'), FALSE);

ALTER TABLE staging.kds_orders ADD COLUMN "channel" VARCHAR(65535);

ALTER TABLE staging.kds_orders ADD COLUMN "is_rush" BOOLEAN;

ALTER TABLE staging.kds_orders ADD COLUMN "waiter_name" VARCHAR(65535);

ALTER TABLE kds_meta.versions_orders ADD COLUMN "channel" VARCHAR(65535);

ALTER TABLE kds_meta.versions_orders ADD COLUMN "is_rush" BOOLEAN;

ALTER TABLE kds_meta.versions_orders ADD COLUMN "waiter_name" VARCHAR(65535);

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'staging' AND c.relname = 'kds_items' AND v.oid <> c.oid;

ALTER TABLE staging.kds_items ADD COLUMN _kds_retyped BIGINT;

UPDATE staging.kds_items SET _kds_retyped = CAST("device_id" AS BIGINT);

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'staging' AND c.relname = 'kds_items' AND v.oid <> c.oid AND a.attname = 'device_id';

ALTER TABLE staging.kds_items DROP COLUMN "device_id";

ALTER TABLE staging.kds_items RENAME COLUMN _kds_retyped TO "device_id";

ALTER TABLE staging.kds_items ADD COLUMN _kds_retyped DECIMAL(14,4);

UPDATE staging.kds_items SET _kds_retyped = CAST("unit_price" AS DECIMAL(14,4));

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'staging' AND c.relname = 'kds_items' AND v.oid <> c.oid AND a.attname = 'unit_price';

ALTER TABLE staging.kds_items DROP COLUMN "unit_price";

ALTER TABLE staging.kds_items RENAME COLUMN _kds_retyped TO "unit_price";

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'kds_meta' AND c.relname = 'versions_items' AND v.oid <> c.oid;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'history' AND c.relname = 'kds_items' AND a.attnum >
        0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW "history"."kds_items" AS SELECT CAST(NULL AS character varying) AS "guid", CAST(NULL AS character
        varying) AS "order_guid", CAST(NULL AS character varying) AS "item_bump_guid", CAST(NULL AS character varying)
        AS "external_id", CAST(NULL AS character varying) AS "name", CAST(NULL AS character varying) AS "category",
        CAST(NULL AS integer) AS "quantity", CAST(NULL AS integer) AS "device_id", CAST(NULL AS integer) AS
        "condiments_count", CAST(NULL AS character varying) AS "pre_modifier", CAST(NULL AS character varying) AS
        "build_card", CAST(NULL AS double precision) AS "preparation_time", CAST(NULL AS integer) AS "recall_time",
        CAST(NULL AS integer) AS "ready_since_local_time", CAST(NULL AS integer) AS "is_priority", CAST(NULL AS integer)
        AS "is_hidden", CAST(NULL AS integer) AS "is_deleted", CAST(NULL AS integer) AS "create_time", CAST(NULL AS
        integer) AS "create_local_time", CAST(NULL AS integer) AS "update_time", CAST(NULL AS integer) AS "upload_time",
        CAST(NULL AS character varying) AS "update_device", CAST(NULL AS numeric(8,2)) AS "unit_price", CAST(NULL AS
        character varying) AS "course", CAST(NULL AS character varying) AS "modifiers", CAST(NULL AS character
        varying(256)) AS "tenant_id", CAST(NULL AS character varying(256)) AS "company_id", CAST(NULL AS character
        varying(256)) AS "_key", CAST(NULL AS character varying(256)) AS "_op", CAST(NULL AS character varying(1100)) AS
        "_position", CAST(NULL AS boolean) AS "_deleted", CAST(NULL AS bigint) AS "_version", CAST(NULL AS timestamp
        without time zone) AS "_valid_from", CAST(NULL AS timestamp without time zone) AS "_valid_to";

ALTER TABLE kds_meta.versions_items ADD COLUMN _kds_retyped BIGINT;

UPDATE kds_meta.versions_items SET _kds_retyped = CAST("device_id" AS BIGINT);

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'kds_meta' AND c.relname = 'versions_items' AND v.oid <> c.oid AND a.attname = 'device_id';

ALTER TABLE kds_meta.versions_items DROP COLUMN "device_id";

ALTER TABLE kds_meta.versions_items RENAME COLUMN _kds_retyped TO "device_id";

ALTER TABLE kds_meta.versions_items ADD COLUMN _kds_retyped DECIMAL(14,4);

UPDATE kds_meta.versions_items SET _kds_retyped = CAST("unit_price" AS DECIMAL(14,4));

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'kds_meta' AND c.relname = 'versions_items' AND v.oid <> c.oid AND a.attname = 'unit_price';

ALTER TABLE kds_meta.versions_items DROP COLUMN "unit_price";

ALTER TABLE kds_meta.versions_items RENAME COLUMN _kds_retyped TO "unit_price";

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'history',
        'curated', 'kds_meta') ORDER BY ordinal_position;

SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind = 'v';

CREATE VIEW kds_meta.draft_view AS SELECT v."guid", v."store_guid", v."customer_guid", v."external_id", v."destination",
        v."guest_table", v."order_type", v."pos_terminal", v."server_name", v."user_info", v."phone", v."items_count",
        v."done", v."is_priority", v."is_hidden", v."is_deleted", v."preparation_time", v."smart_order_start_time",
        v."create_time", v."create_local_time", v."update_time", v."upload_time", v."update_device", v."business_date",
        v."total", v."channel", v."is_rush", v."waiter_name",     v.tenant_id, v.company_id, v._key, v._op, v._position,
        v._op = 'd' AS _deleted, v._version, v._valid_from,
    CASE
        WHEN t.made_at < v._valid_from THEN v._valid_from
        WHEN t.made_at < v._kds_next OR v._kds_next IS NULL THEN t.made_at
        ELSE v._kds_next
    END AS _valid_to
FROM (
    SELECT tenant_id, company_id, _key, _op, _position, _made_at, _place, _sent_ns,
        COALESCE("guid", CASE WHEN _op = 'd' THEN LAG("guid") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "guid",
        COALESCE("store_guid", CASE WHEN _op = 'd' THEN LAG("store_guid") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "store_guid",
        COALESCE("customer_guid", CASE WHEN _op = 'd' THEN LAG("customer_guid") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "customer_guid",
        COALESCE("external_id", CASE WHEN _op = 'd' THEN LAG("external_id") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "external_id",
        COALESCE("destination", CASE WHEN _op = 'd' THEN LAG("destination") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "destination",
        COALESCE("guest_table", CASE WHEN _op = 'd' THEN LAG("guest_table") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "guest_table",
        COALESCE("order_type", CASE WHEN _op = 'd' THEN LAG("order_type") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "order_type",
        COALESCE("pos_terminal", CASE WHEN _op = 'd' THEN LAG("pos_terminal") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "pos_terminal",
        COALESCE("server_name", CASE WHEN _op = 'd' THEN LAG("server_name") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "server_name",
        COALESCE("user_info", CASE WHEN _op = 'd' THEN LAG("user_info") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "user_info",
        COALESCE("phone", CASE WHEN _op = 'd' THEN LAG("phone") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "phone",
        COALESCE("items_count", CASE WHEN _op = 'd' THEN LAG("items_count") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "items_count",
        COALESCE("done", CASE WHEN _op = 'd' THEN LAG("done") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "done",
        COALESCE("is_priority", CASE WHEN _op = 'd' THEN LAG("is_priority") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_priority",
        COALESCE("is_hidden", CASE WHEN _op = 'd' THEN LAG("is_hidden") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_hidden",
        COALESCE("is_deleted", CASE WHEN _op = 'd' THEN LAG("is_deleted") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_deleted",
        COALESCE("preparation_time", CASE WHEN _op = 'd' THEN LAG("preparation_time") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "preparation_time",
        COALESCE("smart_order_start_time", CASE WHEN _op = 'd' THEN LAG("smart_order_start_time") OVER (PARTITION BY
        tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "smart_order_start_time",
        COALESCE("create_time", CASE WHEN _op = 'd' THEN LAG("create_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_time",
        COALESCE("create_local_time", CASE WHEN _op = 'd' THEN LAG("create_local_time") OVER (PARTITION BY tenant_id,
        _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_local_time",
        COALESCE("update_time", CASE WHEN _op = 'd' THEN LAG("update_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_time",
        COALESCE("upload_time", CASE WHEN _op = 'd' THEN LAG("upload_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "upload_time",
        COALESCE("update_device", CASE WHEN _op = 'd' THEN LAG("update_device") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_device",
        COALESCE("business_date", CASE WHEN _op = 'd' THEN LAG("business_date") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "business_date",
        CAST(COALESCE("total", CASE WHEN _op = 'd' THEN LAG("total") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS decimal(10,2)) AS "total",
        COALESCE("channel", CASE WHEN _op = 'd' THEN LAG("channel") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "channel",
        COALESCE("is_rush", CASE WHEN _op = 'd' THEN LAG("is_rush") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_rush",
        COALESCE("waiter_name", CASE WHEN _op = 'd' THEN LAG("waiter_name") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "waiter_name",
        ROW_NUMBER() OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) AS _version,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS _valid_from,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS _kds_next
    FROM (
        SELECT numbered.*, MIN(CASE WHEN _kds_number > 0 THEN _made_at END) OVER (PARTITION BY tenant_id, _key) AS
        _kds_first_numbered
        FROM (
            SELECT staged.*,
                CASE WHEN _revision = MAX(_revision) OVER (PARTITION BY tenant_id, _key) THEN _sequence ELSE 0 END AS
        _kds_number,
                ROW_NUMBER() OVER (
                    PARTITION BY tenant_id, _key, _version_id ORDER BY _revision DESC, _sequence DESC,
        COALESCE(_batch_id, '') DESC
                ) AS _kds_copy
            FROM kds_meta.versions_orders AS staged
        ) AS numbered
        WHERE _kds_copy = 1
    ) AS kept
    WHERE _kds_number > 0 OR _kds_first_numbered IS NULL OR _made_at < _kds_first_numbered
) AS v
LEFT JOIN (SELECT * FROM kds_meta.truncations WHERE entity = 'orders') AS t
    ON CASE WHEN t.made_at > v._made_at THEN 4 WHEN t.made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.sent_ns) THEN 0 WHEN t.sent_ns > v._sent_ns THEN 2 ELSE -2 END > 0
    AND CASE WHEN t.previous_made_at > v._made_at THEN 4 WHEN t.previous_made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.previous_place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.previous_sent_ns) THEN 0 WHEN t.previous_sent_ns > v._sent_ns THEN 2 ELSE -2 END <=
        0;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'history' AND c.relname = 'kds_orders' AND a.attnum
        > 0 ORDER BY a.attnum;

SELECT array_to_string(c.relacl, '
') FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = 'history' AND c.relname =
        'kds_orders';

SELECT identity_name FROM svv_relation_privileges WHERE namespace_name = 'history' AND relation_name = 'kds_orders' AND
        identity_type = 'role' AND privilege_type = 'SELECT';

ALTER TABLE history.kds_orders RENAME TO "kds_orders$1";

CREATE VIEW history.kds_orders AS SELECT v."guid", v."store_guid", v."customer_guid", v."external_id", v."destination",
        v."guest_table", v."order_type", v."pos_terminal", v."server_name", v."user_info", v."phone", v."items_count",
        v."done", v."is_priority", v."is_hidden", v."is_deleted", v."preparation_time", v."smart_order_start_time",
        v."create_time", v."create_local_time", v."update_time", v."upload_time", v."update_device", v."business_date",
        v."total", v."channel", v."is_rush", v."waiter_name",     v.tenant_id, v.company_id, v._key, v._op, v._position,
        v._op = 'd' AS _deleted, v._version, v._valid_from,
    CASE
        WHEN t.made_at < v._valid_from THEN v._valid_from
        WHEN t.made_at < v._kds_next OR v._kds_next IS NULL THEN t.made_at
        ELSE v._kds_next
    END AS _valid_to
FROM (
    SELECT tenant_id, company_id, _key, _op, _position, _made_at, _place, _sent_ns,
        COALESCE("guid", CASE WHEN _op = 'd' THEN LAG("guid") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "guid",
        COALESCE("store_guid", CASE WHEN _op = 'd' THEN LAG("store_guid") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "store_guid",
        COALESCE("customer_guid", CASE WHEN _op = 'd' THEN LAG("customer_guid") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "customer_guid",
        COALESCE("external_id", CASE WHEN _op = 'd' THEN LAG("external_id") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "external_id",
        COALESCE("destination", CASE WHEN _op = 'd' THEN LAG("destination") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "destination",
        COALESCE("guest_table", CASE WHEN _op = 'd' THEN LAG("guest_table") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "guest_table",
        COALESCE("order_type", CASE WHEN _op = 'd' THEN LAG("order_type") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "order_type",
        COALESCE("pos_terminal", CASE WHEN _op = 'd' THEN LAG("pos_terminal") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "pos_terminal",
        COALESCE("server_name", CASE WHEN _op = 'd' THEN LAG("server_name") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "server_name",
        COALESCE("user_info", CASE WHEN _op = 'd' THEN LAG("user_info") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "user_info",
        COALESCE("phone", CASE WHEN _op = 'd' THEN LAG("phone") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "phone",
        COALESCE("items_count", CASE WHEN _op = 'd' THEN LAG("items_count") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "items_count",
        COALESCE("done", CASE WHEN _op = 'd' THEN LAG("done") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "done",
        COALESCE("is_priority", CASE WHEN _op = 'd' THEN LAG("is_priority") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_priority",
        COALESCE("is_hidden", CASE WHEN _op = 'd' THEN LAG("is_hidden") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_hidden",
        COALESCE("is_deleted", CASE WHEN _op = 'd' THEN LAG("is_deleted") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_deleted",
        COALESCE("preparation_time", CASE WHEN _op = 'd' THEN LAG("preparation_time") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "preparation_time",
        COALESCE("smart_order_start_time", CASE WHEN _op = 'd' THEN LAG("smart_order_start_time") OVER (PARTITION BY
        tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "smart_order_start_time",
        COALESCE("create_time", CASE WHEN _op = 'd' THEN LAG("create_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_time",
        COALESCE("create_local_time", CASE WHEN _op = 'd' THEN LAG("create_local_time") OVER (PARTITION BY tenant_id,
        _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_local_time",
        COALESCE("update_time", CASE WHEN _op = 'd' THEN LAG("update_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_time",
        COALESCE("upload_time", CASE WHEN _op = 'd' THEN LAG("upload_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "upload_time",
        COALESCE("update_device", CASE WHEN _op = 'd' THEN LAG("update_device") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_device",
        COALESCE("business_date", CASE WHEN _op = 'd' THEN LAG("business_date") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "business_date",
        CAST(COALESCE("total", CASE WHEN _op = 'd' THEN LAG("total") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS decimal(10,2)) AS "total",
        COALESCE("channel", CASE WHEN _op = 'd' THEN LAG("channel") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "channel",
        COALESCE("is_rush", CASE WHEN _op = 'd' THEN LAG("is_rush") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_rush",
        COALESCE("waiter_name", CASE WHEN _op = 'd' THEN LAG("waiter_name") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "waiter_name",
        ROW_NUMBER() OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) AS _version,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS _valid_from,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS _kds_next
    FROM (
        SELECT numbered.*, MIN(CASE WHEN _kds_number > 0 THEN _made_at END) OVER (PARTITION BY tenant_id, _key) AS
        _kds_first_numbered
        FROM (
            SELECT staged.*,
                CASE WHEN _revision = MAX(_revision) OVER (PARTITION BY tenant_id, _key) THEN _sequence ELSE 0 END AS
        _kds_number,
                ROW_NUMBER() OVER (
                    PARTITION BY tenant_id, _key, _version_id ORDER BY _revision DESC, _sequence DESC,
        COALESCE(_batch_id, '') DESC
                ) AS _kds_copy
            FROM kds_meta.versions_orders AS staged
        ) AS numbered
        WHERE _kds_copy = 1
    ) AS kept
    WHERE _kds_number > 0 OR _kds_first_numbered IS NULL OR _made_at < _kds_first_numbered
) AS v
LEFT JOIN (SELECT * FROM kds_meta.truncations WHERE entity = 'orders') AS t
    ON CASE WHEN t.made_at > v._made_at THEN 4 WHEN t.made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.sent_ns) THEN 0 WHEN t.sent_ns > v._sent_ns THEN 2 ELSE -2 END > 0
    AND CASE WHEN t.previous_made_at > v._made_at THEN 4 WHEN t.previous_made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.previous_place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.previous_sent_ns) THEN 0 WHEN t.previous_sent_ns > v._sent_ns THEN 2 ELSE -2 END <=
        0;

CREATE VIEW kds_meta.draft_view AS SELECT v."guid", v."order_guid", v."item_bump_guid", v."external_id", v."name",
        v."category", v."quantity", v."condiments_count", v."pre_modifier", v."build_card", v."preparation_time",
        v."recall_time", v."ready_since_local_time", v."is_priority", v."is_hidden", v."is_deleted", v."create_time",
        v."create_local_time", v."update_time", v."upload_time", v."update_device", v."course", v."modifiers",
        v."device_id", v."unit_price",     v.tenant_id, v.company_id, v._key, v._op, v._position, v._op = 'd' AS
        _deleted, v._version, v._valid_from,
    CASE
        WHEN t.made_at < v._valid_from THEN v._valid_from
        WHEN t.made_at < v._kds_next OR v._kds_next IS NULL THEN t.made_at
        ELSE v._kds_next
    END AS _valid_to
FROM (
    SELECT tenant_id, company_id, _key, _op, _position, _made_at, _place, _sent_ns,
        COALESCE("guid", CASE WHEN _op = 'd' THEN LAG("guid") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "guid",
        COALESCE("order_guid", CASE WHEN _op = 'd' THEN LAG("order_guid") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "order_guid",
        COALESCE("item_bump_guid", CASE WHEN _op = 'd' THEN LAG("item_bump_guid") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "item_bump_guid",
        COALESCE("external_id", CASE WHEN _op = 'd' THEN LAG("external_id") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "external_id",
        COALESCE("name", CASE WHEN _op = 'd' THEN LAG("name") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "name",
        COALESCE("category", CASE WHEN _op = 'd' THEN LAG("category") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "category",
        COALESCE("quantity", CASE WHEN _op = 'd' THEN LAG("quantity") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "quantity",
        COALESCE("condiments_count", CASE WHEN _op = 'd' THEN LAG("condiments_count") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "condiments_count",
        COALESCE("pre_modifier", CASE WHEN _op = 'd' THEN LAG("pre_modifier") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "pre_modifier",
        COALESCE("build_card", CASE WHEN _op = 'd' THEN LAG("build_card") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "build_card",
        COALESCE("preparation_time", CASE WHEN _op = 'd' THEN LAG("preparation_time") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "preparation_time",
        COALESCE("recall_time", CASE WHEN _op = 'd' THEN LAG("recall_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "recall_time",
        COALESCE("ready_since_local_time", CASE WHEN _op = 'd' THEN LAG("ready_since_local_time") OVER (PARTITION BY
        tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "ready_since_local_time",
        COALESCE("is_priority", CASE WHEN _op = 'd' THEN LAG("is_priority") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_priority",
        COALESCE("is_hidden", CASE WHEN _op = 'd' THEN LAG("is_hidden") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_hidden",
        COALESCE("is_deleted", CASE WHEN _op = 'd' THEN LAG("is_deleted") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_deleted",
        COALESCE("create_time", CASE WHEN _op = 'd' THEN LAG("create_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_time",
        COALESCE("create_local_time", CASE WHEN _op = 'd' THEN LAG("create_local_time") OVER (PARTITION BY tenant_id,
        _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_local_time",
        COALESCE("update_time", CASE WHEN _op = 'd' THEN LAG("update_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_time",
        COALESCE("upload_time", CASE WHEN _op = 'd' THEN LAG("upload_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "upload_time",
        COALESCE("update_device", CASE WHEN _op = 'd' THEN LAG("update_device") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_device",
        COALESCE("course", CASE WHEN _op = 'd' THEN LAG("course") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "course",
        COALESCE("modifiers", CASE WHEN _op = 'd' THEN LAG("modifiers") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "modifiers",
        COALESCE("device_id", CASE WHEN _op = 'd' THEN LAG("device_id") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "device_id",
        CAST(COALESCE("unit_price", CASE WHEN _op = 'd' THEN LAG("unit_price") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS decimal(14,4)) AS "unit_price",
        ROW_NUMBER() OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) AS _version,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS _valid_from,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS _kds_next
    FROM (
        SELECT numbered.*, MIN(CASE WHEN _kds_number > 0 THEN _made_at END) OVER (PARTITION BY tenant_id, _key) AS
        _kds_first_numbered
        FROM (
            SELECT staged.*,
                CASE WHEN _revision = MAX(_revision) OVER (PARTITION BY tenant_id, _key) THEN _sequence ELSE 0 END AS
        _kds_number,
                ROW_NUMBER() OVER (
                    PARTITION BY tenant_id, _key, _version_id ORDER BY _revision DESC, _sequence DESC,
        COALESCE(_batch_id, '') DESC
                ) AS _kds_copy
            FROM kds_meta.versions_items AS staged
        ) AS numbered
        WHERE _kds_copy = 1
    ) AS kept
    WHERE _kds_number > 0 OR _kds_first_numbered IS NULL OR _made_at < _kds_first_numbered
) AS v
LEFT JOIN (SELECT * FROM kds_meta.truncations WHERE entity = 'items') AS t
    ON CASE WHEN t.made_at > v._made_at THEN 4 WHEN t.made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.sent_ns) THEN 0 WHEN t.sent_ns > v._sent_ns THEN 2 ELSE -2 END > 0
    AND CASE WHEN t.previous_made_at > v._made_at THEN 4 WHEN t.previous_made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.previous_place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.previous_sent_ns) THEN 0 WHEN t.previous_sent_ns > v._sent_ns THEN 2 ELSE -2 END <=
        0;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'history' AND c.relname = 'kds_items' AND a.attnum >
        0 ORDER BY a.attnum;

SELECT array_to_string(c.relacl, '
') FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = 'history' AND c.relname = 'kds_items';

SELECT identity_name FROM svv_relation_privileges WHERE namespace_name = 'history' AND relation_name = 'kds_items' AND
        identity_type = 'role' AND privilege_type = 'SELECT';

ALTER TABLE history.kds_items RENAME TO "kds_items$1";

CREATE VIEW history.kds_items AS SELECT v."guid", v."order_guid", v."item_bump_guid", v."external_id", v."name",
        v."category", v."quantity", v."condiments_count", v."pre_modifier", v."build_card", v."preparation_time",
        v."recall_time", v."ready_since_local_time", v."is_priority", v."is_hidden", v."is_deleted", v."create_time",
        v."create_local_time", v."update_time", v."upload_time", v."update_device", v."course", v."modifiers",
        v."device_id", v."unit_price",     v.tenant_id, v.company_id, v._key, v._op, v._position, v._op = 'd' AS
        _deleted, v._version, v._valid_from,
    CASE
        WHEN t.made_at < v._valid_from THEN v._valid_from
        WHEN t.made_at < v._kds_next OR v._kds_next IS NULL THEN t.made_at
        ELSE v._kds_next
    END AS _valid_to
FROM (
    SELECT tenant_id, company_id, _key, _op, _position, _made_at, _place, _sent_ns,
        COALESCE("guid", CASE WHEN _op = 'd' THEN LAG("guid") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "guid",
        COALESCE("order_guid", CASE WHEN _op = 'd' THEN LAG("order_guid") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "order_guid",
        COALESCE("item_bump_guid", CASE WHEN _op = 'd' THEN LAG("item_bump_guid") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "item_bump_guid",
        COALESCE("external_id", CASE WHEN _op = 'd' THEN LAG("external_id") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "external_id",
        COALESCE("name", CASE WHEN _op = 'd' THEN LAG("name") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "name",
        COALESCE("category", CASE WHEN _op = 'd' THEN LAG("category") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "category",
        COALESCE("quantity", CASE WHEN _op = 'd' THEN LAG("quantity") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "quantity",
        COALESCE("condiments_count", CASE WHEN _op = 'd' THEN LAG("condiments_count") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "condiments_count",
        COALESCE("pre_modifier", CASE WHEN _op = 'd' THEN LAG("pre_modifier") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "pre_modifier",
        COALESCE("build_card", CASE WHEN _op = 'd' THEN LAG("build_card") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "build_card",
        COALESCE("preparation_time", CASE WHEN _op = 'd' THEN LAG("preparation_time") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "preparation_time",
        COALESCE("recall_time", CASE WHEN _op = 'd' THEN LAG("recall_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "recall_time",
        COALESCE("ready_since_local_time", CASE WHEN _op = 'd' THEN LAG("ready_since_local_time") OVER (PARTITION BY
        tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "ready_since_local_time",
        COALESCE("is_priority", CASE WHEN _op = 'd' THEN LAG("is_priority") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_priority",
        COALESCE("is_hidden", CASE WHEN _op = 'd' THEN LAG("is_hidden") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_hidden",
        COALESCE("is_deleted", CASE WHEN _op = 'd' THEN LAG("is_deleted") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_deleted",
        COALESCE("create_time", CASE WHEN _op = 'd' THEN LAG("create_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_time",
        COALESCE("create_local_time", CASE WHEN _op = 'd' THEN LAG("create_local_time") OVER (PARTITION BY tenant_id,
        _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_local_time",
        COALESCE("update_time", CASE WHEN _op = 'd' THEN LAG("update_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_time",
        COALESCE("upload_time", CASE WHEN _op = 'd' THEN LAG("upload_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "upload_time",
        COALESCE("update_device", CASE WHEN _op = 'd' THEN LAG("update_device") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_device",
        COALESCE("course", CASE WHEN _op = 'd' THEN LAG("course") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "course",
        COALESCE("modifiers", CASE WHEN _op = 'd' THEN LAG("modifiers") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "modifiers",
        COALESCE("device_id", CASE WHEN _op = 'd' THEN LAG("device_id") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "device_id",
        CAST(COALESCE("unit_price", CASE WHEN _op = 'd' THEN LAG("unit_price") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS decimal(14,4)) AS "unit_price",
        ROW_NUMBER() OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) AS _version,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS _valid_from,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS _kds_next
    FROM (
        SELECT numbered.*, MIN(CASE WHEN _kds_number > 0 THEN _made_at END) OVER (PARTITION BY tenant_id, _key) AS
        _kds_first_numbered
        FROM (
            SELECT staged.*,
                CASE WHEN _revision = MAX(_revision) OVER (PARTITION BY tenant_id, _key) THEN _sequence ELSE 0 END AS
        _kds_number,
                ROW_NUMBER() OVER (
                    PARTITION BY tenant_id, _key, _version_id ORDER BY _revision DESC, _sequence DESC,
        COALESCE(_batch_id, '') DESC
                ) AS _kds_copy
            FROM kds_meta.versions_items AS staged
        ) AS numbered
        WHERE _kds_copy = 1
    ) AS kept
    WHERE _kds_number > 0 OR _kds_first_numbered IS NULL OR _made_at < _kds_first_numbered
) AS v
LEFT JOIN (SELECT * FROM kds_meta.truncations WHERE entity = 'items') AS t
    ON CASE WHEN t.made_at > v._made_at THEN 4 WHEN t.made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.sent_ns) THEN 0 WHEN t.sent_ns > v._sent_ns THEN 2 ELSE -2 END > 0
    AND CASE WHEN t.previous_made_at > v._made_at THEN 4 WHEN t.previous_made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.previous_place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.previous_sent_ns) THEN 0 WHEN t.previous_sent_ns > v._sent_ns THEN 2 ELSE -2 END <=
        0;

CREATE VIEW kds_meta.draft_view AS SELECT v."guid", v."item_guid", v."status", v."last_status", v."prepared_device_id",
        v."prepared_local_time", v."done_device_id", v."done_local_time", v."is_deleted", v."create_time",
        v."create_local_time", v."update_time", v."upload_time", v."update_device", v."bumped_at",     v.tenant_id,
        v.company_id, v._key, v._op, v._position, v._op = 'd' AS _deleted, v._version, v._valid_from,
    CASE
        WHEN t.made_at < v._valid_from THEN v._valid_from
        WHEN t.made_at < v._kds_next OR v._kds_next IS NULL THEN t.made_at
        ELSE v._kds_next
    END AS _valid_to
FROM (
    SELECT tenant_id, company_id, _key, _op, _position, _made_at, _place, _sent_ns,
        COALESCE("guid", CASE WHEN _op = 'd' THEN LAG("guid") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "guid",
        COALESCE("item_guid", CASE WHEN _op = 'd' THEN LAG("item_guid") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "item_guid",
        COALESCE("status", CASE WHEN _op = 'd' THEN LAG("status") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "status",
        COALESCE("last_status", CASE WHEN _op = 'd' THEN LAG("last_status") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "last_status",
        COALESCE("prepared_device_id", CASE WHEN _op = 'd' THEN LAG("prepared_device_id") OVER (PARTITION BY tenant_id,
        _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "prepared_device_id",
        COALESCE("prepared_local_time", CASE WHEN _op = 'd' THEN LAG("prepared_local_time") OVER (PARTITION BY
        tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "prepared_local_time",
        COALESCE("done_device_id", CASE WHEN _op = 'd' THEN LAG("done_device_id") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "done_device_id",
        COALESCE("done_local_time", CASE WHEN _op = 'd' THEN LAG("done_local_time") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "done_local_time",
        COALESCE("is_deleted", CASE WHEN _op = 'd' THEN LAG("is_deleted") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_deleted",
        COALESCE("create_time", CASE WHEN _op = 'd' THEN LAG("create_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_time",
        COALESCE("create_local_time", CASE WHEN _op = 'd' THEN LAG("create_local_time") OVER (PARTITION BY tenant_id,
        _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_local_time",
        COALESCE("update_time", CASE WHEN _op = 'd' THEN LAG("update_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_time",
        COALESCE("upload_time", CASE WHEN _op = 'd' THEN LAG("upload_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "upload_time",
        COALESCE("update_device", CASE WHEN _op = 'd' THEN LAG("update_device") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_device",
        COALESCE("bumped_at", CASE WHEN _op = 'd' THEN LAG("bumped_at") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "bumped_at",
        ROW_NUMBER() OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) AS _version,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS _valid_from,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS _kds_next
    FROM (
        SELECT numbered.*, MIN(CASE WHEN _kds_number > 0 THEN _made_at END) OVER (PARTITION BY tenant_id, _key) AS
        _kds_first_numbered
        FROM (
            SELECT staged.*,
                CASE WHEN _revision = MAX(_revision) OVER (PARTITION BY tenant_id, _key) THEN _sequence ELSE 0 END AS
        _kds_number,
                ROW_NUMBER() OVER (
                    PARTITION BY tenant_id, _key, _version_id ORDER BY _revision DESC, _sequence DESC,
        COALESCE(_batch_id, '') DESC
                ) AS _kds_copy
            FROM kds_meta.versions_item_bumps AS staged
        ) AS numbered
        WHERE _kds_copy = 1
    ) AS kept
    WHERE _kds_number > 0 OR _kds_first_numbered IS NULL OR _made_at < _kds_first_numbered
) AS v
LEFT JOIN (SELECT * FROM kds_meta.truncations WHERE entity = 'item_bumps') AS t
    ON CASE WHEN t.made_at > v._made_at THEN 4 WHEN t.made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.sent_ns) THEN 0 WHEN t.sent_ns > v._sent_ns THEN 2 ELSE -2 END > 0
    AND CASE WHEN t.previous_made_at > v._made_at THEN 4 WHEN t.previous_made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.previous_place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.previous_sent_ns) THEN 0 WHEN t.previous_sent_ns > v._sent_ns THEN 2 ELSE -2 END <=
        0;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'history' AND c.relname = 'kds_item_bumps' AND
        a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW history.kds_item_bumps AS SELECT v."guid", v."item_guid", v."status", v."last_status",
        v."prepared_device_id", v."prepared_local_time", v."done_device_id", v."done_local_time", v."is_deleted",
        v."create_time", v."create_local_time", v."update_time", v."upload_time", v."update_device", v."bumped_at",
        v.tenant_id, v.company_id, v._key, v._op, v._position, v._op = 'd' AS _deleted, v._version, v._valid_from,
    CASE
        WHEN t.made_at < v._valid_from THEN v._valid_from
        WHEN t.made_at < v._kds_next OR v._kds_next IS NULL THEN t.made_at
        ELSE v._kds_next
    END AS _valid_to
FROM (
    SELECT tenant_id, company_id, _key, _op, _position, _made_at, _place, _sent_ns,
        COALESCE("guid", CASE WHEN _op = 'd' THEN LAG("guid") OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "guid",
        COALESCE("item_guid", CASE WHEN _op = 'd' THEN LAG("item_guid") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "item_guid",
        COALESCE("status", CASE WHEN _op = 'd' THEN LAG("status") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "status",
        COALESCE("last_status", CASE WHEN _op = 'd' THEN LAG("last_status") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "last_status",
        COALESCE("prepared_device_id", CASE WHEN _op = 'd' THEN LAG("prepared_device_id") OVER (PARTITION BY tenant_id,
        _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "prepared_device_id",
        COALESCE("prepared_local_time", CASE WHEN _op = 'd' THEN LAG("prepared_local_time") OVER (PARTITION BY
        tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "prepared_local_time",
        COALESCE("done_device_id", CASE WHEN _op = 'd' THEN LAG("done_device_id") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "done_device_id",
        COALESCE("done_local_time", CASE WHEN _op = 'd' THEN LAG("done_local_time") OVER (PARTITION BY tenant_id, _key
        ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "done_local_time",
        COALESCE("is_deleted", CASE WHEN _op = 'd' THEN LAG("is_deleted") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "is_deleted",
        COALESCE("create_time", CASE WHEN _op = 'd' THEN LAG("create_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_time",
        COALESCE("create_local_time", CASE WHEN _op = 'd' THEN LAG("create_local_time") OVER (PARTITION BY tenant_id,
        _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "create_local_time",
        COALESCE("update_time", CASE WHEN _op = 'd' THEN LAG("update_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_time",
        COALESCE("upload_time", CASE WHEN _op = 'd' THEN LAG("upload_time") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "upload_time",
        COALESCE("update_device", CASE WHEN _op = 'd' THEN LAG("update_device") OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "update_device",
        COALESCE("bumped_at", CASE WHEN _op = 'd' THEN LAG("bumped_at") OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS "bumped_at",
        ROW_NUMBER() OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) AS _version,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS _valid_from,
        MIN(_made_at) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE
        TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS _kds_next
    FROM (
        SELECT numbered.*, MIN(CASE WHEN _kds_number > 0 THEN _made_at END) OVER (PARTITION BY tenant_id, _key) AS
        _kds_first_numbered
        FROM (
            SELECT staged.*,
                CASE WHEN _revision = MAX(_revision) OVER (PARTITION BY tenant_id, _key) THEN _sequence ELSE 0 END AS
        _kds_number,
                ROW_NUMBER() OVER (
                    PARTITION BY tenant_id, _key, _version_id ORDER BY _revision DESC, _sequence DESC,
        COALESCE(_batch_id, '') DESC
                ) AS _kds_copy
            FROM kds_meta.versions_item_bumps AS staged
        ) AS numbered
        WHERE _kds_copy = 1
    ) AS kept
    WHERE _kds_number > 0 OR _kds_first_numbered IS NULL OR _made_at < _kds_first_numbered
) AS v
LEFT JOIN (SELECT * FROM kds_meta.truncations WHERE entity = 'item_bumps') AS t
    ON CASE WHEN t.made_at > v._made_at THEN 4 WHEN t.made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.sent_ns) THEN 0 WHEN t.sent_ns > v._sent_ns THEN 2 ELSE -2 END > 0
    AND CASE WHEN t.previous_made_at > v._made_at THEN 4 WHEN t.previous_made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN t.previous_place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, t.previous_sent_ns) THEN 0 WHEN t.previous_sent_ns > v._sent_ns THEN 2 ELSE -2 END <=
        0;

CREATE VIEW kds_meta.draft_view AS SELECT "tenant_id", "company_id", "customer_guid", "external_id", "name", "phone",
        "email", "address", "address2", "city", "state", "zip", "country", "business_date", "created_at",
        "created_at_local", "updated_at", "source_system", "curated_batch_id", "curated_revision" FROM curated.customers
        WHERE NOT is_deleted;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'live_customers' AND
        a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.live_customers AS SELECT "tenant_id", "company_id", "customer_guid", "external_id",
        "name", "phone", "email", "address", "address2", "city", "state", "zip", "country", "business_date",
        "created_at", "created_at_local", "updated_at", "source_system", "curated_batch_id", "curated_revision" FROM
        curated.customers WHERE NOT is_deleted;

CREATE VIEW kds_meta.draft_view AS SELECT "tenant_id", "company_id", "item_guid", "order_guid", "external_id", "name",
        "category", "quantity", "is_priority", "station", "station_name", "prepared_station", "done_station",
        "prepared_at", "prepared_at_local", "done_at", "done_at_local", "prep_seconds", "ticket_seconds", "is_voided",
        "is_purged", "business_date", "created_at", "created_at_local", "updated_at", "source_system",
        "curated_batch_id", "curated_revision" FROM curated.kitchen_order_items WHERE NOT is_deleted;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'live_order_items' AND
        a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.live_order_items AS SELECT "tenant_id", "company_id", "item_guid", "order_guid",
        "external_id", "name", "category", "quantity", "is_priority", "station", "station_name", "prepared_station",
        "done_station", "prepared_at", "prepared_at_local", "done_at", "done_at_local", "prep_seconds",
        "ticket_seconds", "is_voided", "is_purged", "business_date", "created_at", "created_at_local", "updated_at",
        "source_system", "curated_batch_id", "curated_revision" FROM curated.kitchen_order_items WHERE NOT is_deleted;

CREATE VIEW kds_meta.draft_view AS SELECT "tenant_id", "company_id", "order_guid", "customer_guid", "external_id",
        "destination", "order_type", "guest_table", "server_name", "is_priority", "item_count", "done_item_count",
        "voided_item_count", "done_at", "done_at_local", "prep_seconds", "ticket_seconds", "recall_count", "is_voided",
        "is_purged", "business_date", "created_at", "created_at_local", "updated_at", "source_system",
        "curated_batch_id", "curated_revision" FROM curated.kitchen_orders WHERE NOT is_deleted;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'live_orders' AND a.attnum
        > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.live_orders AS SELECT "tenant_id", "company_id", "order_guid", "customer_guid",
        "external_id", "destination", "order_type", "guest_table", "server_name", "is_priority", "item_count",
        "done_item_count", "voided_item_count", "done_at", "done_at_local", "prep_seconds", "ticket_seconds",
        "recall_count", "is_voided", "is_purged", "business_date", "created_at", "created_at_local", "updated_at",
        "source_system", "curated_batch_id", "curated_revision" FROM curated.kitchen_orders WHERE NOT is_deleted;

CREATE VIEW kds_meta.draft_view AS SELECT "tenant_id", "company_id", "bump_guid", "item_guid", "order_guid", "status",
        "status_name", "is_current", "station", "occurred_at", "occurred_at_local", "business_date", "created_at",
        "created_at_local", "updated_at", "source_system", "curated_batch_id", "curated_revision" FROM
        curated.kitchen_item_status_events WHERE NOT is_deleted;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'live_item_status_events'
        AND a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.live_item_status_events AS SELECT "tenant_id", "company_id", "bump_guid", "item_guid",
        "order_guid", "status", "status_name", "is_current", "station", "occurred_at", "occurred_at_local",
        "business_date", "created_at", "created_at_local", "updated_at", "source_system", "curated_batch_id",
        "curated_revision" FROM curated.kitchen_item_status_events WHERE NOT is_deleted;

CREATE VIEW kds_meta.draft_view AS SELECT tenant_id, company_id, business_date,
    COUNT(CASE WHEN NOT is_voided THEN 1 END) AS orders,
    COUNT(ticket_seconds) AS finished_orders,
    PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS median_ticket_seconds,
    PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS p90_ticket_seconds,
    CAST(600 AS INTEGER) AS target_seconds,
    COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS orders_within_target,
    CAST(COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS DOUBLE PRECISION)
        / NULLIF(COUNT(ticket_seconds), 0) AS share_within_target,
    COUNT(CASE WHEN is_voided THEN 1 END) AS voided_orders,
    CAST(SUM(CASE WHEN is_voided THEN 0 ELSE voided_item_count END) AS BIGINT) AS voided_items
FROM curated.kitchen_orders
GROUP BY 1, 2, 3;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'performance_by_day' AND
        a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.performance_by_day AS SELECT tenant_id, company_id, business_date,
    COUNT(CASE WHEN NOT is_voided THEN 1 END) AS orders,
    COUNT(ticket_seconds) AS finished_orders,
    PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS median_ticket_seconds,
    PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS p90_ticket_seconds,
    CAST(600 AS INTEGER) AS target_seconds,
    COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS orders_within_target,
    CAST(COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS DOUBLE PRECISION)
        / NULLIF(COUNT(ticket_seconds), 0) AS share_within_target,
    COUNT(CASE WHEN is_voided THEN 1 END) AS voided_orders,
    CAST(SUM(CASE WHEN is_voided THEN 0 ELSE voided_item_count END) AS BIGINT) AS voided_items
FROM curated.kitchen_orders
GROUP BY 1, 2, 3;

CREATE VIEW kds_meta.draft_view AS SELECT tenant_id, company_id, business_date, CAST(EXTRACT(HOUR FROM created_at_local)
        AS INTEGER) AS local_hour,
    COUNT(CASE WHEN NOT is_voided THEN 1 END) AS orders,
    COUNT(ticket_seconds) AS finished_orders,
    PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS median_ticket_seconds,
    PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS p90_ticket_seconds,
    CAST(600 AS INTEGER) AS target_seconds,
    COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS orders_within_target,
    CAST(COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS DOUBLE PRECISION)
        / NULLIF(COUNT(ticket_seconds), 0) AS share_within_target,
    COUNT(CASE WHEN is_voided THEN 1 END) AS voided_orders,
    CAST(SUM(CASE WHEN is_voided THEN 0 ELSE voided_item_count END) AS BIGINT) AS voided_items
FROM curated.kitchen_orders
GROUP BY 1, 2, 3, 4;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'performance_by_hour' AND
        a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.performance_by_hour AS SELECT tenant_id, company_id, business_date, CAST(EXTRACT(HOUR
        FROM created_at_local) AS INTEGER) AS local_hour,
    COUNT(CASE WHEN NOT is_voided THEN 1 END) AS orders,
    COUNT(ticket_seconds) AS finished_orders,
    PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS median_ticket_seconds,
    PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS p90_ticket_seconds,
    CAST(600 AS INTEGER) AS target_seconds,
    COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS orders_within_target,
    CAST(COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS DOUBLE PRECISION)
        / NULLIF(COUNT(ticket_seconds), 0) AS share_within_target,
    COUNT(CASE WHEN is_voided THEN 1 END) AS voided_orders,
    CAST(SUM(CASE WHEN is_voided THEN 0 ELSE voided_item_count END) AS BIGINT) AS voided_items
FROM curated.kitchen_orders
GROUP BY 1, 2, 3, 4;

CREATE VIEW kds_meta.draft_view AS SELECT tenant_id, company_id, business_date, CAST(EXTRACT(HOUR FROM created_at_local)
        AS INTEGER) AS local_hour,
    station, station_name,
    COUNT(CASE WHEN NOT is_voided THEN 1 END) AS orders,
    COUNT(ticket_seconds) AS finished_orders,
    PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS median_ticket_seconds,
    PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS p90_ticket_seconds,
    CAST(600 AS INTEGER) AS target_seconds,
    COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS orders_within_target,
    CAST(COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS DOUBLE PRECISION)
        / NULLIF(COUNT(ticket_seconds), 0) AS share_within_target,
    COUNT(CASE WHEN is_voided THEN 1 END) AS voided_orders,
    CAST(SUM(CASE WHEN is_voided THEN 0 ELSE voided_item_count END) AS BIGINT) AS voided_items
FROM (
    SELECT o.tenant_id, o.company_id, o.business_date, o.created_at_local, o.is_voided, i.station, i.station_name,
        CASE WHEN NOT o.is_voided AND i.done_count = i.live_count THEN i.ticket_seconds END AS ticket_seconds,
        i.voided_item_count
    FROM curated.kitchen_orders AS o
    JOIN (
        SELECT tenant_id, order_guid, station, station_name,
            COUNT(CASE WHEN NOT is_voided THEN 1 END) AS live_count,
            COUNT(CASE WHEN NOT is_voided THEN done_at_local END) AS done_count,
            MAX(CASE WHEN NOT is_voided THEN ticket_seconds END) AS ticket_seconds,
            COUNT(CASE WHEN is_voided THEN 1 END) AS voided_item_count
        FROM curated.kitchen_order_items
        GROUP BY 1, 2, 3, 4
    ) AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o.order_guid
) AS tickets
GROUP BY 1, 2, 3, 4, 5, 6;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'performance_by_station'
        AND a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.performance_by_station AS SELECT tenant_id, company_id, business_date, CAST(EXTRACT(HOUR
        FROM created_at_local) AS INTEGER) AS local_hour,
    station, station_name,
    COUNT(CASE WHEN NOT is_voided THEN 1 END) AS orders,
    COUNT(ticket_seconds) AS finished_orders,
    PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS median_ticket_seconds,
    PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS p90_ticket_seconds,
    CAST(600 AS INTEGER) AS target_seconds,
    COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS orders_within_target,
    CAST(COUNT(CASE WHEN ticket_seconds <= 600 THEN 1 END) AS DOUBLE PRECISION)
        / NULLIF(COUNT(ticket_seconds), 0) AS share_within_target,
    COUNT(CASE WHEN is_voided THEN 1 END) AS voided_orders,
    CAST(SUM(CASE WHEN is_voided THEN 0 ELSE voided_item_count END) AS BIGINT) AS voided_items
FROM (
    SELECT o.tenant_id, o.company_id, o.business_date, o.created_at_local, o.is_voided, i.station, i.station_name,
        CASE WHEN NOT o.is_voided AND i.done_count = i.live_count THEN i.ticket_seconds END AS ticket_seconds,
        i.voided_item_count
    FROM curated.kitchen_orders AS o
    JOIN (
        SELECT tenant_id, order_guid, station, station_name,
            COUNT(CASE WHEN NOT is_voided THEN 1 END) AS live_count,
            COUNT(CASE WHEN NOT is_voided THEN done_at_local END) AS done_count,
            MAX(CASE WHEN NOT is_voided THEN ticket_seconds END) AS ticket_seconds,
            COUNT(CASE WHEN is_voided THEN 1 END) AS voided_item_count
        FROM curated.kitchen_order_items
        GROUP BY 1, 2, 3, 4
    ) AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o.order_guid
) AS tickets
GROUP BY 1, 2, 3, 4, 5, 6;

CREATE VIEW kds_meta.draft_view AS WITH orders AS (
    SELECT tenant_id, company_id, business_date, is_voided, item_count,
        CAST(EXTRACT(EPOCH FROM created_at) AS BIGINT) AS created, CAST(EXTRACT(EPOCH FROM created_at_local) AS BIGINT)
        AS created_local,
        CAST(EXTRACT(EPOCH FROM done_at) AS BIGINT) AS done, CAST(EXTRACT(EPOCH FROM done_at_local) AS BIGINT) AS
        done_local,
        MAX(CAST(EXTRACT(EPOCH FROM GREATEST(created_at, updated_at, done_at)) AS BIGINT)) OVER (PARTITION BY tenant_id)
        AS last_heard
    FROM curated.kitchen_orders
), tickets AS (
    SELECT orders.*, created + 59 - MOD(created + 59, 60) AS first_minute,
        COALESCE(done, LEAST(created + 7200, last_heard + 60)) AS closed
    FROM orders
    WHERE NOT is_voided AND item_count > 0
), ticket_hours AS (
    SELECT tickets.*, first_minute + h.n * 3600 AS hour_start
    FROM tickets JOIN (SELECT 0 AS n UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3 UNION ALL SELECT 4 UNION
        ALL SELECT 5 UNION ALL SELECT 6 UNION ALL SELECT 7 UNION ALL SELECT 8 UNION ALL SELECT 9 UNION ALL SELECT 10
        UNION ALL SELECT 11 UNION ALL SELECT 12 UNION ALL SELECT 13 UNION ALL SELECT 14 UNION ALL SELECT 15 UNION ALL
        SELECT 16 UNION ALL SELECT 17 UNION ALL SELECT 18 UNION ALL SELECT 19 UNION ALL SELECT 20 UNION ALL SELECT 21
        UNION ALL SELECT 22 UNION ALL SELECT 23) AS h ON first_minute + h.n * 3600 < closed
), ticket_minutes AS (
    SELECT ticket_hours.*, hour_start + m.n * 60 AS moment
    FROM ticket_hours JOIN (SELECT 0 AS n UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3 UNION ALL SELECT 4
        UNION ALL SELECT 5 UNION ALL SELECT 6 UNION ALL SELECT 7 UNION ALL SELECT 8 UNION ALL SELECT 9 UNION ALL SELECT
        10 UNION ALL SELECT 11 UNION ALL SELECT 12 UNION ALL SELECT 13 UNION ALL SELECT 14 UNION ALL SELECT 15 UNION ALL
        SELECT 16 UNION ALL SELECT 17 UNION ALL SELECT 18 UNION ALL SELECT 19 UNION ALL SELECT 20 UNION ALL SELECT 21
        UNION ALL SELECT 22 UNION ALL SELECT 23 UNION ALL SELECT 24 UNION ALL SELECT 25 UNION ALL SELECT 26 UNION ALL
        SELECT 27 UNION ALL SELECT 28 UNION ALL SELECT 29 UNION ALL SELECT 30 UNION ALL SELECT 31 UNION ALL SELECT 32
        UNION ALL SELECT 33 UNION ALL SELECT 34 UNION ALL SELECT 35 UNION ALL SELECT 36 UNION ALL SELECT 37 UNION ALL
        SELECT 38 UNION ALL SELECT 39 UNION ALL SELECT 40 UNION ALL SELECT 41 UNION ALL SELECT 42 UNION ALL SELECT 43
        UNION ALL SELECT 44 UNION ALL SELECT 45 UNION ALL SELECT 46 UNION ALL SELECT 47 UNION ALL SELECT 48 UNION ALL
        SELECT 49 UNION ALL SELECT 50 UNION ALL SELECT 51 UNION ALL SELECT 52 UNION ALL SELECT 53 UNION ALL SELECT 54
        UNION ALL SELECT 55 UNION ALL SELECT 56 UNION ALL SELECT 57 UNION ALL SELECT 58 UNION ALL SELECT 59) AS m ON
        hour_start + m.n * 60 < closed
)
SELECT tenant_id, company_id, MAX(business_date) AS business_date, TIMESTAMP '1970-01-01' + CAST(moment AS FLOAT8) *
        INTERVAL '1 second' AS minute_at,
    TIMESTAMP '1970-01-01' + CAST(moment + COALESCE(MAX(CASE WHEN moment >= done - MOD(done_local, 3600) THEN done_local
        - done END), MAX(created_local - created)) AS FLOAT8) * INTERVAL '1 second' AS minute_at_local,
    COUNT(*) AS open_tickets,
    COUNT(CASE WHEN moment - created > 600 THEN 1 END) AS late_tickets,
    COUNT(CASE WHEN done IS NULL THEN 1 END) AS unfinished_tickets,
    MAX(moment - created) AS oldest_ticket_seconds
FROM ticket_minutes
GROUP BY tenant_id, company_id, moment;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'open_tickets_by_minute'
        AND a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.open_tickets_by_minute AS WITH orders AS (
    SELECT tenant_id, company_id, business_date, is_voided, item_count,
        CAST(EXTRACT(EPOCH FROM created_at) AS BIGINT) AS created, CAST(EXTRACT(EPOCH FROM created_at_local) AS BIGINT)
        AS created_local,
        CAST(EXTRACT(EPOCH FROM done_at) AS BIGINT) AS done, CAST(EXTRACT(EPOCH FROM done_at_local) AS BIGINT) AS
        done_local,
        MAX(CAST(EXTRACT(EPOCH FROM GREATEST(created_at, updated_at, done_at)) AS BIGINT)) OVER (PARTITION BY tenant_id)
        AS last_heard
    FROM curated.kitchen_orders
), tickets AS (
    SELECT orders.*, created + 59 - MOD(created + 59, 60) AS first_minute,
        COALESCE(done, LEAST(created + 7200, last_heard + 60)) AS closed
    FROM orders
    WHERE NOT is_voided AND item_count > 0
), ticket_hours AS (
    SELECT tickets.*, first_minute + h.n * 3600 AS hour_start
    FROM tickets JOIN (SELECT 0 AS n UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3 UNION ALL SELECT 4 UNION
        ALL SELECT 5 UNION ALL SELECT 6 UNION ALL SELECT 7 UNION ALL SELECT 8 UNION ALL SELECT 9 UNION ALL SELECT 10
        UNION ALL SELECT 11 UNION ALL SELECT 12 UNION ALL SELECT 13 UNION ALL SELECT 14 UNION ALL SELECT 15 UNION ALL
        SELECT 16 UNION ALL SELECT 17 UNION ALL SELECT 18 UNION ALL SELECT 19 UNION ALL SELECT 20 UNION ALL SELECT 21
        UNION ALL SELECT 22 UNION ALL SELECT 23) AS h ON first_minute + h.n * 3600 < closed
), ticket_minutes AS (
    SELECT ticket_hours.*, hour_start + m.n * 60 AS moment
    FROM ticket_hours JOIN (SELECT 0 AS n UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3 UNION ALL SELECT 4
        UNION ALL SELECT 5 UNION ALL SELECT 6 UNION ALL SELECT 7 UNION ALL SELECT 8 UNION ALL SELECT 9 UNION ALL SELECT
        10 UNION ALL SELECT 11 UNION ALL SELECT 12 UNION ALL SELECT 13 UNION ALL SELECT 14 UNION ALL SELECT 15 UNION ALL
        SELECT 16 UNION ALL SELECT 17 UNION ALL SELECT 18 UNION ALL SELECT 19 UNION ALL SELECT 20 UNION ALL SELECT 21
        UNION ALL SELECT 22 UNION ALL SELECT 23 UNION ALL SELECT 24 UNION ALL SELECT 25 UNION ALL SELECT 26 UNION ALL
        SELECT 27 UNION ALL SELECT 28 UNION ALL SELECT 29 UNION ALL SELECT 30 UNION ALL SELECT 31 UNION ALL SELECT 32
        UNION ALL SELECT 33 UNION ALL SELECT 34 UNION ALL SELECT 35 UNION ALL SELECT 36 UNION ALL SELECT 37 UNION ALL
        SELECT 38 UNION ALL SELECT 39 UNION ALL SELECT 40 UNION ALL SELECT 41 UNION ALL SELECT 42 UNION ALL SELECT 43
        UNION ALL SELECT 44 UNION ALL SELECT 45 UNION ALL SELECT 46 UNION ALL SELECT 47 UNION ALL SELECT 48 UNION ALL
        SELECT 49 UNION ALL SELECT 50 UNION ALL SELECT 51 UNION ALL SELECT 52 UNION ALL SELECT 53 UNION ALL SELECT 54
        UNION ALL SELECT 55 UNION ALL SELECT 56 UNION ALL SELECT 57 UNION ALL SELECT 58 UNION ALL SELECT 59) AS m ON
        hour_start + m.n * 60 < closed
)
SELECT tenant_id, company_id, MAX(business_date) AS business_date, TIMESTAMP '1970-01-01' + CAST(moment AS FLOAT8) *
        INTERVAL '1 second' AS minute_at,
    TIMESTAMP '1970-01-01' + CAST(moment + COALESCE(MAX(CASE WHEN moment >= done - MOD(done_local, 3600) THEN done_local
        - done END), MAX(created_local - created)) AS FLOAT8) * INTERVAL '1 second' AS minute_at_local,
    COUNT(*) AS open_tickets,
    COUNT(CASE WHEN moment - created > 600 THEN 1 END) AS late_tickets,
    COUNT(CASE WHEN done IS NULL THEN 1 END) AS unfinished_tickets,
    MAX(moment - created) AS oldest_ticket_seconds
FROM ticket_minutes
GROUP BY tenant_id, company_id, moment;

CREATE VIEW kds_meta.draft_view AS SELECT o.tenant_id, o.company_id, o.business_date, i.station, i.station_name,
    COUNT(*) AS items, COUNT(r.recalls) AS recalled_items, CAST(SUM(COALESCE(r.recalls, 0)) AS BIGINT) AS recalls,
    CAST(COUNT(r.recalls) AS DOUBLE PRECISION) / COUNT(*) AS share_recalled
FROM curated.kitchen_orders AS o
JOIN curated.kitchen_order_items AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o.order_guid
LEFT JOIN (
    SELECT tenant_id, item_guid, COUNT(*) AS recalls FROM curated.item_status_changes WHERE is_recall GROUP BY 1, 2
) AS r ON r.tenant_id = i.tenant_id AND r.item_guid = i.item_guid
WHERE o.recall_count IS NOT NULL AND (r.recalls IS NOT NULL OR NOT (o.is_voided OR i.is_voided))
GROUP BY 1, 2, 3, 4, 5;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'recalls_by_station' AND
        a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.recalls_by_station AS SELECT o.tenant_id, o.company_id, o.business_date, i.station,
        i.station_name,
    COUNT(*) AS items, COUNT(r.recalls) AS recalled_items, CAST(SUM(COALESCE(r.recalls, 0)) AS BIGINT) AS recalls,
    CAST(COUNT(r.recalls) AS DOUBLE PRECISION) / COUNT(*) AS share_recalled
FROM curated.kitchen_orders AS o
JOIN curated.kitchen_order_items AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o.order_guid
LEFT JOIN (
    SELECT tenant_id, item_guid, COUNT(*) AS recalls FROM curated.item_status_changes WHERE is_recall GROUP BY 1, 2
) AS r ON r.tenant_id = i.tenant_id AND r.item_guid = i.item_guid
WHERE o.recall_count IS NOT NULL AND (r.recalls IS NOT NULL OR NOT (o.is_voided OR i.is_voided))
GROUP BY 1, 2, 3, 4, 5;

CREATE VIEW kds_meta.draft_view AS WITH lines AS (
    SELECT i.tenant_id, i.company_id, i.order_guid,
        COUNT(*) AS items, COUNT(CASE WHEN b.item_guid IS NULL THEN 1 END) AS without_bump
    FROM curated.kitchen_order_items AS i
    LEFT JOIN (SELECT DISTINCT tenant_id, item_guid FROM curated.kitchen_item_status_events) AS b
        ON b.tenant_id = i.tenant_id AND b.item_guid = i.item_guid
    WHERE NOT i.is_voided
    GROUP BY 1, 2, 3
), gaps AS (
    SELECT COALESCE(o.tenant_id, l.tenant_id) AS tenant_id, COALESCE(o.company_id, l.company_id) AS company_id,
        o.business_date, o.updated_at,
        COALESCE(NOT o.is_voided, FALSE) AS is_counted,
        o.order_guid IS NULL AS lacks_order,
        o.item_count + o.voided_item_count = 0 AS lacks_items,
        o.customer_guid IS NOT NULL AND c.customer_guid IS NULL AS lacks_customer,
        o.created_at_local IS NULL AS lacks_local_time,
        COALESCE(l.items, 0) AS items, CASE WHEN o.is_voided THEN 0 ELSE COALESCE(l.without_bump, 0) END AS without_bump
    FROM curated.kitchen_orders AS o
    LEFT JOIN curated.customers AS c ON c.tenant_id = o.tenant_id AND c.customer_guid = o.customer_guid
    FULL JOIN lines AS l ON l.tenant_id = o.tenant_id AND l.order_guid = o.order_guid
), stores AS (
    SELECT tenant_id, company_id,
        MIN(CASE WHEN is_counted THEN business_date END) AS first_business_date,
        MAX(CASE WHEN is_counted THEN business_date END) AS last_business_date,
        COUNT(DISTINCT CASE WHEN is_counted THEN business_date END) AS days_with_orders,
        MAX(CASE WHEN is_counted THEN updated_at END) AS last_change_at,
        COUNT(CASE WHEN is_counted THEN 1 END) AS orders,
        COUNT(CASE WHEN is_counted AND lacks_items THEN 1 END) AS orders_without_items,
        COUNT(CASE WHEN is_counted AND lacks_customer THEN 1 END) AS orders_without_customer,
        COUNT(CASE WHEN is_counted AND lacks_local_time THEN 1 END) AS orders_without_local_time,
        COUNT(CASE WHEN is_counted AND NOT (lacks_items OR lacks_customer OR lacks_local_time) AND without_bump = 0 THEN
        1 END)
            AS complete_orders,
        CAST(SUM(items) AS BIGINT) AS items,
        CAST(SUM(CASE WHEN lacks_order THEN items ELSE 0 END) AS BIGINT) AS items_without_order,
        CAST(SUM(without_bump) AS BIGINT) AS items_without_bump
    FROM gaps
    GROUP BY 1, 2
)
SELECT tenant_id, company_id, first_business_date, last_business_date, days_with_orders, last_change_at,
    orders, orders_without_items, orders_without_customer, orders_without_local_time, complete_orders,
    CAST(complete_orders AS DOUBLE PRECISION) / NULLIF(orders, 0) AS share_complete,
    items, items_without_order, items_without_bump
FROM stores;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'draft_view' AND a.attnum
        > 0 ORDER BY a.attnum;

DROP VIEW kds_meta.draft_view;

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'curated' AND c.relname = 'store_completeness' AND
        a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW curated.store_completeness AS WITH lines AS (
    SELECT i.tenant_id, i.company_id, i.order_guid,
        COUNT(*) AS items, COUNT(CASE WHEN b.item_guid IS NULL THEN 1 END) AS without_bump
    FROM curated.kitchen_order_items AS i
    LEFT JOIN (SELECT DISTINCT tenant_id, item_guid FROM curated.kitchen_item_status_events) AS b
        ON b.tenant_id = i.tenant_id AND b.item_guid = i.item_guid
    WHERE NOT i.is_voided
    GROUP BY 1, 2, 3
), gaps AS (
    SELECT COALESCE(o.tenant_id, l.tenant_id) AS tenant_id, COALESCE(o.company_id, l.company_id) AS company_id,
        o.business_date, o.updated_at,
        COALESCE(NOT o.is_voided, FALSE) AS is_counted,
        o.order_guid IS NULL AS lacks_order,
        o.item_count + o.voided_item_count = 0 AS lacks_items,
        o.customer_guid IS NOT NULL AND c.customer_guid IS NULL AS lacks_customer,
        o.created_at_local IS NULL AS lacks_local_time,
        COALESCE(l.items, 0) AS items, CASE WHEN o.is_voided THEN 0 ELSE COALESCE(l.without_bump, 0) END AS without_bump
    FROM curated.kitchen_orders AS o
    LEFT JOIN curated.customers AS c ON c.tenant_id = o.tenant_id AND c.customer_guid = o.customer_guid
    FULL JOIN lines AS l ON l.tenant_id = o.tenant_id AND l.order_guid = o.order_guid
), stores AS (
    SELECT tenant_id, company_id,
        MIN(CASE WHEN is_counted THEN business_date END) AS first_business_date,
        MAX(CASE WHEN is_counted THEN business_date END) AS last_business_date,
        COUNT(DISTINCT CASE WHEN is_counted THEN business_date END) AS days_with_orders,
        MAX(CASE WHEN is_counted THEN updated_at END) AS last_change_at,
        COUNT(CASE WHEN is_counted THEN 1 END) AS orders,
        COUNT(CASE WHEN is_counted AND lacks_items THEN 1 END) AS orders_without_items,
        COUNT(CASE WHEN is_counted AND lacks_customer THEN 1 END) AS orders_without_customer,
        COUNT(CASE WHEN is_counted AND lacks_local_time THEN 1 END) AS orders_without_local_time,
        COUNT(CASE WHEN is_counted AND NOT (lacks_items OR lacks_customer OR lacks_local_time) AND without_bump = 0 THEN
        1 END)
            AS complete_orders,
        CAST(SUM(items) AS BIGINT) AS items,
        CAST(SUM(CASE WHEN lacks_order THEN items ELSE 0 END) AS BIGINT) AS items_without_order,
        CAST(SUM(without_bump) AS BIGINT) AS items_without_bump
    FROM gaps
    GROUP BY 1, 2
)
SELECT tenant_id, company_id, first_business_date, last_business_date, days_with_orders, last_change_at,
    orders, orders_without_items, orders_without_customer, orders_without_local_time, complete_orders,
    CAST(complete_orders AS DOUBLE PRECISION) / NULLIF(orders, 0) AS share_complete,
    items, items_without_order, items_without_bump
FROM stores;

CREATE OR REPLACE VIEW kds_meta.views_a33b0a9e9f45ac8e AS SELECT 1 AS present;

SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind = 'v';

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'history' AND c.relname = 'kds_orders$1' AND
        a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW "history"."kds_orders$1" AS SELECT CAST(NULL AS character varying) AS "guid", CAST(NULL AS
        character varying) AS "store_guid", CAST(NULL AS character varying) AS "customer_guid", CAST(NULL AS character
        varying) AS "external_id", CAST(NULL AS character varying) AS "destination", CAST(NULL AS character varying) AS
        "guest_table", CAST(NULL AS character varying) AS "order_type", CAST(NULL AS character varying) AS
        "pos_terminal", CAST(NULL AS character varying) AS "server_name", CAST(NULL AS character varying) AS
        "user_info", CAST(NULL AS character varying) AS "phone", CAST(NULL AS integer) AS "items_count", CAST(NULL AS
        integer) AS "done", CAST(NULL AS integer) AS "is_priority", CAST(NULL AS integer) AS "is_hidden", CAST(NULL AS
        integer) AS "is_deleted", CAST(NULL AS integer) AS "preparation_time", CAST(NULL AS integer) AS
        "smart_order_start_time", CAST(NULL AS integer) AS "create_time", CAST(NULL AS integer) AS "create_local_time",
        CAST(NULL AS integer) AS "update_time", CAST(NULL AS integer) AS "upload_time", CAST(NULL AS character varying)
        AS "update_device", CAST(NULL AS date) AS "business_date", CAST(NULL AS numeric(10,2)) AS "total", CAST(NULL AS
        character varying(256)) AS "tenant_id", CAST(NULL AS character varying(256)) AS "company_id", CAST(NULL AS
        character varying(256)) AS "_key", CAST(NULL AS character varying(256)) AS "_op", CAST(NULL AS character
        varying(1100)) AS "_position", CAST(NULL AS boolean) AS "_deleted", CAST(NULL AS bigint) AS "_version",
        CAST(NULL AS timestamp without time zone) AS "_valid_from", CAST(NULL AS timestamp without time zone) AS
        "_valid_to";

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'history' AND c.relname = 'kds_items$1' AND a.attnum
        > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW "history"."kds_items$1" AS SELECT CAST(NULL AS character varying) AS "guid", CAST(NULL AS
        character varying) AS "order_guid", CAST(NULL AS character varying) AS "item_bump_guid", CAST(NULL AS character
        varying) AS "external_id", CAST(NULL AS character varying) AS "name", CAST(NULL AS character varying) AS
        "category", CAST(NULL AS integer) AS "quantity", CAST(NULL AS integer) AS "device_id", CAST(NULL AS integer) AS
        "condiments_count", CAST(NULL AS character varying) AS "pre_modifier", CAST(NULL AS character varying) AS
        "build_card", CAST(NULL AS double precision) AS "preparation_time", CAST(NULL AS integer) AS "recall_time",
        CAST(NULL AS integer) AS "ready_since_local_time", CAST(NULL AS integer) AS "is_priority", CAST(NULL AS integer)
        AS "is_hidden", CAST(NULL AS integer) AS "is_deleted", CAST(NULL AS integer) AS "create_time", CAST(NULL AS
        integer) AS "create_local_time", CAST(NULL AS integer) AS "update_time", CAST(NULL AS integer) AS "upload_time",
        CAST(NULL AS character varying) AS "update_device", CAST(NULL AS numeric(8,2)) AS "unit_price", CAST(NULL AS
        character varying) AS "course", CAST(NULL AS character varying) AS "modifiers", CAST(NULL AS character
        varying(256)) AS "tenant_id", CAST(NULL AS character varying(256)) AS "company_id", CAST(NULL AS character
        varying(256)) AS "_key", CAST(NULL AS character varying(256)) AS "_op", CAST(NULL AS character varying(1100)) AS
        "_position", CAST(NULL AS boolean) AS "_deleted", CAST(NULL AS bigint) AS "_version", CAST(NULL AS timestamp
        without time zone) AS "_valid_from", CAST(NULL AS timestamp without time zone) AS "_valid_to";

SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid WHERE n.nspname = 'kds_meta' AND c.relname = 'views_ae44ecef098e767b'
        AND a.attnum > 0 ORDER BY a.attnum;

CREATE OR REPLACE VIEW "kds_meta"."views_ae44ecef098e767b" AS SELECT CAST(NULL AS integer) AS "present";

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'history' AND c.relname = 'kds_orders$1' AND v.oid <> c.oid;

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'history' AND c.relname = 'kds_orders$1' AND v.oid <> c.oid;

DROP VIEW "history"."kds_orders$1";

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'history' AND c.relname = 'kds_items$1' AND v.oid <> c.oid;

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'history' AND c.relname = 'kds_items$1' AND v.oid <> c.oid;

DROP VIEW "history"."kds_items$1";

SELECT vn.nspname, v.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_depend d ON
        d.refobjid = c.oid JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class JOIN pg_namespace
        vn ON vn.oid = v.relnamespace LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid WHERE
        n.nspname = 'kds_meta' AND c.relname = 'views_ae44ecef098e767b' AND v.oid <> c.oid;

DROP VIEW "kds_meta"."views_ae44ecef098e767b";

DELETE FROM kds_meta.created_tables;

INSERT INTO kds_meta.created_tables VALUES ('staging.kds_customers', 0), ('staging.kds_orders', 0),
        ('kds_meta.versions_orders', 0), ('staging.kds_items', 0), ('kds_meta.versions_items', 0),
        ('staging.kds_item_bumps', 0), ('kds_meta.versions_item_bumps', 0), ('staging.kds_devices', 0),
        ('curated.customers', 2547582007), ('curated.kitchen_order_items', 2022642264), ('curated.kitchen_orders',
        3158637113), ('curated.kitchen_item_status_events', 2625541502), ('curated.item_status_changes', 2723993016),
        ('curated.devices', 2211187832), ('history.kds_orders', -1), ('history.kds_items', -1),
        ('history.kds_item_bumps', -1), ('curated.live_customers', -1), ('curated.live_order_items', -1),
        ('curated.live_orders', -1), ('curated.live_item_status_events', -1), ('curated.performance_by_day', -1),
        ('curated.performance_by_hour', -1), ('curated.performance_by_station', -1), ('curated.open_tickets_by_minute',
        -1), ('curated.recalls_by_station', -1), ('curated.store_completeness', -1), ('kds_meta.views_a33b0a9e9f45ac8e',
        -1);

DELETE FROM kds_meta.format;

INSERT INTO kds_meta.format VALUES (2);

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'history',
        'curated', 'kds_meta') ORDER BY ordinal_position;

SELECT nspname FROM pg_namespace;

COMMIT;

CREATE TEMP TABLE load_customers_0 ("tenant_id" VARCHAR(256), "company_id" VARCHAR(256), "_key" VARCHAR(256),
        "_parent_key" VARCHAR(256), "_bump_key" VARCHAR(256), "_claimant_key" VARCHAR(256), "_deleted" BOOLEAN,
        "_unseen" BOOLEAN, "_op" VARCHAR(256), "_position" VARCHAR(1100), "_source_at" TIMESTAMP, "_cut_columns"
        VARCHAR(65535), "_revision" BIGINT, "_landing_id" VARCHAR(256), "_landing_offset" BIGINT, "_load_batch_id"
        VARCHAR(256), "_version_id" BIGINT, "_sequence" BIGINT, "_made_at" TIMESTAMP, "_place" BIGINT, "_sent_ns"
        BIGINT, "_retracted" BOOLEAN, "_current" BOOLEAN, "guid" VARCHAR(65535), "store_guid" VARCHAR(65535),
        "external_id" VARCHAR(65535), "name" VARCHAR(65535), "phone" VARCHAR(65535), "phone2" VARCHAR(65535), "address"
        VARCHAR(65535), "address2" VARCHAR(65535), "city" VARCHAR(65535), "state" VARCHAR(65535), "zip" VARCHAR(65535),
        "country" VARCHAR(65535), "email" VARCHAR(65535), "webmail" VARCHAR(65535), "is_deleted" INTEGER, "create_time"
        INTEGER, "create_local_time" INTEGER, "update_time" INTEGER, "upload_time" INTEGER, "update_device"
        VARCHAR(65535), "birth_date" DATE, "last_visit_at" TIMESTAMP, "synced_at" TIMESTAMP) DISTKEY ("_key");

COPY load_customers_0 FROM 's3://<lake>/manifests/<id>.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;

CREATE TEMP TABLE load_orders_0 ("tenant_id" VARCHAR(256), "company_id" VARCHAR(256), "_key" VARCHAR(256), "_parent_key"
        VARCHAR(256), "_bump_key" VARCHAR(256), "_claimant_key" VARCHAR(256), "_deleted" BOOLEAN, "_unseen" BOOLEAN,
        "_op" VARCHAR(256), "_position" VARCHAR(1100), "_source_at" TIMESTAMP, "_cut_columns" VARCHAR(65535),
        "_revision" BIGINT, "_landing_id" VARCHAR(256), "_landing_offset" BIGINT, "_load_batch_id" VARCHAR(256),
        "_version_id" BIGINT, "_sequence" BIGINT, "_made_at" TIMESTAMP, "_place" BIGINT, "_sent_ns" BIGINT, "_retracted"
        BOOLEAN, "_current" BOOLEAN, "guid" VARCHAR(65535), "store_guid" VARCHAR(65535), "customer_guid" VARCHAR(65535),
        "external_id" VARCHAR(65535), "destination" VARCHAR(65535), "guest_table" VARCHAR(65535), "order_type"
        VARCHAR(65535), "pos_terminal" VARCHAR(65535), "server_name" VARCHAR(65535), "user_info" VARCHAR(65535), "phone"
        VARCHAR(65535), "items_count" INTEGER, "done" INTEGER, "is_priority" INTEGER, "is_hidden" INTEGER, "is_deleted"
        INTEGER, "preparation_time" INTEGER, "smart_order_start_time" INTEGER, "create_time" INTEGER,
        "create_local_time" INTEGER, "update_time" INTEGER, "upload_time" INTEGER, "update_device" VARCHAR(65535),
        "business_date" DATE, "total" DECIMAL(10,2), "channel" VARCHAR(65535), "is_rush" BOOLEAN, "waiter_name"
        VARCHAR(65535)) DISTKEY ("_key");

COPY load_orders_0 FROM 's3://<lake>/manifests/<id>.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;

CREATE TEMP TABLE load_items_0 ("tenant_id" VARCHAR(256), "company_id" VARCHAR(256), "_key" VARCHAR(256), "_parent_key"
        VARCHAR(256), "_bump_key" VARCHAR(256), "_claimant_key" VARCHAR(256), "_deleted" BOOLEAN, "_unseen" BOOLEAN,
        "_op" VARCHAR(256), "_position" VARCHAR(1100), "_source_at" TIMESTAMP, "_cut_columns" VARCHAR(65535),
        "_revision" BIGINT, "_landing_id" VARCHAR(256), "_landing_offset" BIGINT, "_load_batch_id" VARCHAR(256),
        "_version_id" BIGINT, "_sequence" BIGINT, "_made_at" TIMESTAMP, "_place" BIGINT, "_sent_ns" BIGINT, "_retracted"
        BOOLEAN, "_current" BOOLEAN, "guid" VARCHAR(65535), "order_guid" VARCHAR(65535), "item_bump_guid"
        VARCHAR(65535), "external_id" VARCHAR(65535), "name" VARCHAR(65535), "category" VARCHAR(65535), "quantity"
        INTEGER, "device_id" BIGINT, "condiments_count" INTEGER, "pre_modifier" VARCHAR(65535), "build_card"
        VARCHAR(65535), "preparation_time" DOUBLE PRECISION, "recall_time" INTEGER, "ready_since_local_time" INTEGER,
        "is_priority" INTEGER, "is_hidden" INTEGER, "is_deleted" INTEGER, "create_time" INTEGER, "create_local_time"
        INTEGER, "update_time" INTEGER, "upload_time" INTEGER, "update_device" VARCHAR(65535), "unit_price"
        DECIMAL(14,4), "course" VARCHAR(65535), "modifiers" VARCHAR(65535)) DISTKEY ("_key");

COPY load_items_0 FROM 's3://<lake>/manifests/<id>.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;

CREATE TEMP TABLE load_item_bumps_0 ("tenant_id" VARCHAR(256), "company_id" VARCHAR(256), "_key" VARCHAR(256),
        "_parent_key" VARCHAR(256), "_bump_key" VARCHAR(256), "_claimant_key" VARCHAR(256), "_deleted" BOOLEAN,
        "_unseen" BOOLEAN, "_op" VARCHAR(256), "_position" VARCHAR(1100), "_source_at" TIMESTAMP, "_cut_columns"
        VARCHAR(65535), "_revision" BIGINT, "_landing_id" VARCHAR(256), "_landing_offset" BIGINT, "_load_batch_id"
        VARCHAR(256), "_version_id" BIGINT, "_sequence" BIGINT, "_made_at" TIMESTAMP, "_place" BIGINT, "_sent_ns"
        BIGINT, "_retracted" BOOLEAN, "_current" BOOLEAN, "guid" VARCHAR(65535), "item_guid" VARCHAR(65535), "status"
        INTEGER, "last_status" INTEGER, "prepared_device_id" INTEGER, "prepared_local_time" INTEGER, "done_device_id"
        INTEGER, "done_local_time" INTEGER, "is_deleted" INTEGER, "create_time" INTEGER, "create_local_time" INTEGER,
        "update_time" INTEGER, "upload_time" INTEGER, "update_device" VARCHAR(65535), "bumped_at" TIMESTAMP) DISTKEY
        ("_key");

COPY load_item_bumps_0 FROM 's3://<lake>/manifests/<id>.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;

CREATE TEMP TABLE load_devices_0 ("tenant_id" VARCHAR(256), "company_id" VARCHAR(256), "_key" VARCHAR(256),
        "_parent_key" VARCHAR(256), "_bump_key" VARCHAR(256), "_claimant_key" VARCHAR(256), "_deleted" BOOLEAN,
        "_unseen" BOOLEAN, "_op" VARCHAR(256), "_position" VARCHAR(1100), "_source_at" TIMESTAMP, "_cut_columns"
        VARCHAR(65535), "_revision" BIGINT, "_landing_id" VARCHAR(256), "_landing_offset" BIGINT, "_load_batch_id"
        VARCHAR(256), "_version_id" BIGINT, "_sequence" BIGINT, "_made_at" TIMESTAMP, "_place" BIGINT, "_sent_ns"
        BIGINT, "_retracted" BOOLEAN, "_current" BOOLEAN, "guid" VARCHAR(65535), "store_guid" VARCHAR(65535), "id"
        INTEGER, "name" VARCHAR(65535), "function" VARCHAR(65535), "is_deleted" INTEGER, "update_time" INTEGER) DISTKEY
        ("_key");

COPY load_devices_0 FROM 's3://<lake>/manifests/<id>.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;

BEGIN;

LOCK kds_meta.writer_lock;

SELECT tenant_id, token FROM kds_meta.fences WHERE tenant_id IN ('<tenants>');

DELETE FROM kds_meta.fences WHERE tenant_id IN ('<tenants>');

INSERT INTO kds_meta.fences VALUES ('<tenants>', <token>);

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'history',
        'curated', 'kds_meta') ORDER BY ordinal_position;

CREATE TEMP TABLE loaded_keys AS
SELECT tenant_id, _key, _parent_key, _revision, _load_batch_id, _retracted FROM (SELECT * FROM load_customers_0 WHERE
        _current) AS latest
WHERE tenant_id IN ('<tenants>');

SELECT 1 FROM loaded_keys WHERE _retracted LIMIT 1;

CREATE TEMP TABLE beaten AS
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN staging.kds_customers AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
WHERE staged.tenant_id IN ('<tenants>') AND TRUE AND staged._revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN kds_meta.retractions AS gone ON gone.tenant_id = loaded.tenant_id AND gone.row_key = loaded._key
WHERE gone.entity = 'customers' AND gone.revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN loaded_keys AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id);

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM loaded_keys AS loaded
JOIN staging.kds_customers AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND staged.tenant_id IN ('<tenants>') AND TRUE;

INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, 'customers', loaded._key FROM loaded_keys AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL;

DELETE FROM staging.kds_customers
USING replaced
WHERE staging.kds_customers.tenant_id IN ('<tenants>') AND TRUE
    AND staging.kds_customers.tenant_id = replaced.tenant_id AND staging.kds_customers._key = replaced._key;

INSERT INTO staging.kds_customers ("tenant_id", "company_id", "_key", "_parent_key", "_bump_key", "_claimant_key",
        "_deleted", "_unseen", "_op", "_position", "_source_at", "_cut_columns", "_revision", "_landing_id",
        "_landing_offset", "_load_batch_id", "guid", "store_guid", "external_id", "name", "phone", "phone2", "address",
        "address2", "city", "state", "zip", "country", "email", "webmail", "is_deleted", "create_time",
        "create_local_time", "update_time", "upload_time", "update_device", "birth_date", "last_visit_at", "synced_at",
        _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_parent_key", loaded."_bump_key",
        loaded."_claimant_key", loaded."_deleted", loaded."_unseen", loaded."_op", loaded."_position",
        loaded."_source_at", loaded."_cut_columns", loaded."_revision", loaded."_landing_id", loaded."_landing_offset",
        loaded."_load_batch_id", loaded."guid", loaded."store_guid", loaded."external_id", loaded."name",
        loaded."phone", loaded."phone2", loaded."address", loaded."address2", loaded."city", loaded."state",
        loaded."zip", loaded."country", loaded."email", loaded."webmail", loaded."is_deleted", loaded."create_time",
        loaded."create_local_time", loaded."update_time", loaded."upload_time", loaded."update_device",
        loaded."birth_date", loaded."last_visit_at", loaded."synced_at", '<id>'
FROM (SELECT * FROM load_customers_0 WHERE _current) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

DROP TABLE loaded_keys;

DROP TABLE beaten;

DROP TABLE replaced;

CREATE TEMP TABLE loaded_keys AS
SELECT tenant_id, _key, _parent_key, _revision, _load_batch_id, _retracted FROM (SELECT * FROM load_orders_0 WHERE
        _current) AS latest
WHERE tenant_id IN ('<tenants>');

SELECT 1 FROM loaded_keys WHERE _retracted LIMIT 1;

CREATE TEMP TABLE beaten AS
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN staging.kds_orders AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
WHERE staged.tenant_id IN ('<tenants>') AND TRUE AND staged._revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN kds_meta.retractions AS gone ON gone.tenant_id = loaded.tenant_id AND gone.row_key = loaded._key
WHERE gone.entity = 'orders' AND gone.revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN loaded_keys AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id);

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM loaded_keys AS loaded
JOIN staging.kds_orders AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND staged.tenant_id IN ('<tenants>') AND TRUE;

INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, 'orders', loaded._key FROM loaded_keys AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL;

DELETE FROM staging.kds_orders
USING replaced
WHERE staging.kds_orders.tenant_id IN ('<tenants>') AND TRUE
    AND staging.kds_orders.tenant_id = replaced.tenant_id AND staging.kds_orders._key = replaced._key;

INSERT INTO staging.kds_orders ("tenant_id", "company_id", "_key", "_parent_key", "_bump_key", "_claimant_key",
        "_deleted", "_unseen", "_op", "_position", "_source_at", "_cut_columns", "_revision", "_landing_id",
        "_landing_offset", "_load_batch_id", "guid", "store_guid", "customer_guid", "external_id", "destination",
        "guest_table", "order_type", "pos_terminal", "server_name", "user_info", "phone", "items_count", "done",
        "is_priority", "is_hidden", "is_deleted", "preparation_time", "smart_order_start_time", "create_time",
        "create_local_time", "update_time", "upload_time", "update_device", "business_date", "total", "channel",
        "is_rush", "waiter_name", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_parent_key", loaded."_bump_key",
        loaded."_claimant_key", loaded."_deleted", loaded."_unseen", loaded."_op", loaded."_position",
        loaded."_source_at", loaded."_cut_columns", loaded."_revision", loaded."_landing_id", loaded."_landing_offset",
        loaded."_load_batch_id", loaded."guid", loaded."store_guid", loaded."customer_guid", loaded."external_id",
        loaded."destination", loaded."guest_table", loaded."order_type", loaded."pos_terminal", loaded."server_name",
        loaded."user_info", loaded."phone", loaded."items_count", loaded."done", loaded."is_priority",
        loaded."is_hidden", loaded."is_deleted", loaded."preparation_time", loaded."smart_order_start_time",
        loaded."create_time", loaded."create_local_time", loaded."update_time", loaded."upload_time",
        loaded."update_device", loaded."business_date", loaded."total", loaded."channel", loaded."is_rush",
        loaded."waiter_name", '<id>'
FROM (SELECT * FROM load_orders_0 WHERE _current) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

INSERT INTO kds_meta.changed_rows
SELECT gone.tenant_id, 'orders', gone._key
FROM load_orders_0 AS made
JOIN staging.kds_orders AS gone ON gone.tenant_id = made.tenant_id AND gone._position = made._position
    AND gone._source_at = made._source_at
WHERE made._op = 'c' AND gone._op = 'd' AND gone.tenant_id IN ('<tenants>');

INSERT INTO kds_meta.changed_rows
SELECT DISTINCT tenant_id, 'orders', _key FROM load_orders_0
WHERE NOT _current AND tenant_id IN ('<tenants>');

INSERT INTO kds_meta.versions_orders ("tenant_id", "company_id", "_key", "_op", "_position", "_cut_columns",
        "_revision", "_version_id", "_sequence", "_made_at", "_place", "_sent_ns", "guid", "store_guid",
        "customer_guid", "external_id", "destination", "guest_table", "order_type", "pos_terminal", "server_name",
        "user_info", "phone", "items_count", "done", "is_priority", "is_hidden", "is_deleted", "preparation_time",
        "smart_order_start_time", "create_time", "create_local_time", "update_time", "upload_time", "update_device",
        "business_date", "total", "channel", "is_rush", "waiter_name", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_op", loaded."_position", loaded."_cut_columns",
        loaded."_revision", loaded."_version_id", loaded."_sequence", loaded."_made_at", loaded."_place",
        loaded."_sent_ns", loaded."guid", loaded."store_guid", loaded."customer_guid", loaded."external_id",
        loaded."destination", loaded."guest_table", loaded."order_type", loaded."pos_terminal", loaded."server_name",
        loaded."user_info", loaded."phone", loaded."items_count", loaded."done", loaded."is_priority",
        loaded."is_hidden", loaded."is_deleted", loaded."preparation_time", loaded."smart_order_start_time",
        loaded."create_time", loaded."create_local_time", loaded."update_time", loaded."upload_time",
        loaded."update_device", loaded."business_date", loaded."total", loaded."channel", loaded."is_rush",
        loaded."waiter_name", '<id>'
FROM load_orders_0 AS loaded
LEFT JOIN kds_meta.retractions AS gone ON gone.entity = 'orders' AND gone.tenant_id = loaded.tenant_id
    AND gone.row_key = loaded._key AND gone.revision >= loaded._revision
WHERE gone.row_key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

DROP TABLE loaded_keys;

DROP TABLE beaten;

DROP TABLE replaced;

INSERT INTO kds_meta.changed_rows SELECT tenant_id, 'orders', _key FROM staging.kds_orders WHERE tenant_id IN
        ('<tenants>') AND "is_rush" IS NULL AND STRPOS(',' || LOWER(COALESCE(_cut_columns, '')) || ',', ',is_rush,') = 0;

UPDATE staging.kds_orders SET "is_rush" = CAST(0 AS BOOLEAN) WHERE tenant_id IN ('<tenants>') AND "is_rush" IS NULL AND
        STRPOS(',' || LOWER(COALESCE(_cut_columns, '')) || ',', ',is_rush,') = 0;

CREATE TEMP TABLE loaded_keys AS
SELECT tenant_id, _key, _parent_key, _revision, _load_batch_id, _retracted FROM (SELECT * FROM load_items_0 WHERE
        _current) AS latest
WHERE tenant_id IN ('<tenants>');

SELECT 1 FROM loaded_keys WHERE _retracted LIMIT 1;

CREATE TEMP TABLE beaten AS
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN staging.kds_items AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
WHERE staged.tenant_id IN ('<tenants>') AND TRUE AND staged._revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN kds_meta.retractions AS gone ON gone.tenant_id = loaded.tenant_id AND gone.row_key = loaded._key
WHERE gone.entity = 'items' AND gone.revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN loaded_keys AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id);

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM loaded_keys AS loaded
JOIN staging.kds_items AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND staged.tenant_id IN ('<tenants>') AND TRUE;

INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, 'items', loaded._key FROM loaded_keys AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL
UNION ALL
SELECT DISTINCT tenant_id, 'orders', _parent_key FROM replaced WHERE _parent_key IS NOT NULL
UNION ALL
SELECT DISTINCT tenant_id, 'item_bumps', _bump_key FROM replaced WHERE _bump_key IS NOT NULL;

DELETE FROM staging.kds_items
USING replaced
WHERE staging.kds_items.tenant_id IN ('<tenants>') AND TRUE
    AND staging.kds_items.tenant_id = replaced.tenant_id AND staging.kds_items._key = replaced._key;

INSERT INTO staging.kds_items ("tenant_id", "company_id", "_key", "_parent_key", "_bump_key", "_claimant_key",
        "_deleted", "_unseen", "_op", "_position", "_source_at", "_cut_columns", "_revision", "_landing_id",
        "_landing_offset", "_load_batch_id", "guid", "order_guid", "item_bump_guid", "external_id", "name", "category",
        "quantity", "device_id", "condiments_count", "pre_modifier", "build_card", "preparation_time", "recall_time",
        "ready_since_local_time", "is_priority", "is_hidden", "is_deleted", "create_time", "create_local_time",
        "update_time", "upload_time", "update_device", "unit_price", "course", "modifiers", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_parent_key", loaded."_bump_key",
        loaded."_claimant_key", loaded."_deleted", loaded."_unseen", loaded."_op", loaded."_position",
        loaded."_source_at", loaded."_cut_columns", loaded."_revision", loaded."_landing_id", loaded."_landing_offset",
        loaded."_load_batch_id", loaded."guid", loaded."order_guid", loaded."item_bump_guid", loaded."external_id",
        loaded."name", loaded."category", loaded."quantity", loaded."device_id", loaded."condiments_count",
        loaded."pre_modifier", loaded."build_card", loaded."preparation_time", loaded."recall_time",
        loaded."ready_since_local_time", loaded."is_priority", loaded."is_hidden", loaded."is_deleted",
        loaded."create_time", loaded."create_local_time", loaded."update_time", loaded."upload_time",
        loaded."update_device", loaded."unit_price", loaded."course", loaded."modifiers", '<id>'
FROM (SELECT * FROM load_items_0 WHERE _current) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

INSERT INTO kds_meta.changed_rows
SELECT gone.tenant_id, 'items', gone._key
FROM load_items_0 AS made
JOIN staging.kds_items AS gone ON gone.tenant_id = made.tenant_id AND gone._position = made._position
    AND gone._source_at = made._source_at
WHERE made._op = 'c' AND gone._op = 'd' AND gone.tenant_id IN ('<tenants>');

INSERT INTO kds_meta.changed_rows
SELECT DISTINCT tenant_id, 'items', _key FROM load_items_0
WHERE NOT _current AND tenant_id IN ('<tenants>');

INSERT INTO kds_meta.versions_items ("tenant_id", "company_id", "_key", "_op", "_position", "_cut_columns", "_revision",
        "_version_id", "_sequence", "_made_at", "_place", "_sent_ns", "guid", "order_guid", "item_bump_guid",
        "external_id", "name", "category", "quantity", "device_id", "condiments_count", "pre_modifier", "build_card",
        "preparation_time", "recall_time", "ready_since_local_time", "is_priority", "is_hidden", "is_deleted",
        "create_time", "create_local_time", "update_time", "upload_time", "update_device", "unit_price", "course",
        "modifiers", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_op", loaded."_position", loaded."_cut_columns",
        loaded."_revision", loaded."_version_id", loaded."_sequence", loaded."_made_at", loaded."_place",
        loaded."_sent_ns", loaded."guid", loaded."order_guid", loaded."item_bump_guid", loaded."external_id",
        loaded."name", loaded."category", loaded."quantity", loaded."device_id", loaded."condiments_count",
        loaded."pre_modifier", loaded."build_card", loaded."preparation_time", loaded."recall_time",
        loaded."ready_since_local_time", loaded."is_priority", loaded."is_hidden", loaded."is_deleted",
        loaded."create_time", loaded."create_local_time", loaded."update_time", loaded."upload_time",
        loaded."update_device", loaded."unit_price", loaded."course", loaded."modifiers", '<id>'
FROM load_items_0 AS loaded
LEFT JOIN kds_meta.retractions AS gone ON gone.entity = 'items' AND gone.tenant_id = loaded.tenant_id
    AND gone.row_key = loaded._key AND gone.revision >= loaded._revision
WHERE gone.row_key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

DROP TABLE loaded_keys;

DROP TABLE beaten;

DROP TABLE replaced;

CREATE TEMP TABLE loaded_keys AS
SELECT tenant_id, _key, _parent_key, _revision, _load_batch_id, _retracted FROM (SELECT * FROM load_item_bumps_0 WHERE
        _current) AS latest
WHERE tenant_id IN ('<tenants>');

SELECT 1 FROM loaded_keys WHERE _retracted LIMIT 1;

CREATE TEMP TABLE beaten AS
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN staging.kds_item_bumps AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
WHERE staged.tenant_id IN ('<tenants>') AND TRUE AND staged._revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN kds_meta.retractions AS gone ON gone.tenant_id = loaded.tenant_id AND gone.row_key = loaded._key
WHERE gone.entity = 'item_bumps' AND gone.revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN loaded_keys AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id);

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM loaded_keys AS loaded
JOIN staging.kds_item_bumps AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND staged.tenant_id IN ('<tenants>') AND TRUE;

INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, 'item_bumps', loaded._key FROM loaded_keys AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL
UNION ALL
SELECT DISTINCT tenant_id, 'items', _parent_key FROM replaced WHERE _parent_key IS NOT NULL
UNION ALL
SELECT DISTINCT tenant_id, 'items', _parent_key FROM loaded_keys AS loaded
WHERE _parent_key IS NOT NULL;

DELETE FROM staging.kds_item_bumps
USING replaced
WHERE staging.kds_item_bumps.tenant_id IN ('<tenants>') AND TRUE
    AND staging.kds_item_bumps.tenant_id = replaced.tenant_id AND staging.kds_item_bumps._key = replaced._key;

INSERT INTO staging.kds_item_bumps ("tenant_id", "company_id", "_key", "_parent_key", "_bump_key", "_claimant_key",
        "_deleted", "_unseen", "_op", "_position", "_source_at", "_cut_columns", "_revision", "_landing_id",
        "_landing_offset", "_load_batch_id", "guid", "item_guid", "status", "last_status", "prepared_device_id",
        "prepared_local_time", "done_device_id", "done_local_time", "is_deleted", "create_time", "create_local_time",
        "update_time", "upload_time", "update_device", "bumped_at", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_parent_key", loaded."_bump_key",
        loaded."_claimant_key", loaded."_deleted", loaded."_unseen", loaded."_op", loaded."_position",
        loaded."_source_at", loaded."_cut_columns", loaded."_revision", loaded."_landing_id", loaded."_landing_offset",
        loaded."_load_batch_id", loaded."guid", loaded."item_guid", loaded."status", loaded."last_status",
        loaded."prepared_device_id", loaded."prepared_local_time", loaded."done_device_id", loaded."done_local_time",
        loaded."is_deleted", loaded."create_time", loaded."create_local_time", loaded."update_time",
        loaded."upload_time", loaded."update_device", loaded."bumped_at", '<id>'
FROM (SELECT * FROM load_item_bumps_0 WHERE _current) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

INSERT INTO kds_meta.changed_rows
SELECT gone.tenant_id, 'item_bumps', gone._key
FROM load_item_bumps_0 AS made
JOIN staging.kds_item_bumps AS gone ON gone.tenant_id = made.tenant_id AND gone._position = made._position
    AND gone._source_at = made._source_at
WHERE made._op = 'c' AND gone._op = 'd' AND gone.tenant_id IN ('<tenants>');

INSERT INTO kds_meta.changed_rows
SELECT DISTINCT tenant_id, 'item_bumps', _key FROM load_item_bumps_0
WHERE NOT _current AND tenant_id IN ('<tenants>');

INSERT INTO kds_meta.versions_item_bumps ("tenant_id", "company_id", "_key", "_op", "_position", "_cut_columns",
        "_revision", "_version_id", "_sequence", "_made_at", "_place", "_sent_ns", "guid", "item_guid", "status",
        "last_status", "prepared_device_id", "prepared_local_time", "done_device_id", "done_local_time", "is_deleted",
        "create_time", "create_local_time", "update_time", "upload_time", "update_device", "bumped_at", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_op", loaded."_position", loaded."_cut_columns",
        loaded."_revision", loaded."_version_id", loaded."_sequence", loaded."_made_at", loaded."_place",
        loaded."_sent_ns", loaded."guid", loaded."item_guid", loaded."status", loaded."last_status",
        loaded."prepared_device_id", loaded."prepared_local_time", loaded."done_device_id", loaded."done_local_time",
        loaded."is_deleted", loaded."create_time", loaded."create_local_time", loaded."update_time",
        loaded."upload_time", loaded."update_device", loaded."bumped_at", '<id>'
FROM load_item_bumps_0 AS loaded
LEFT JOIN kds_meta.retractions AS gone ON gone.entity = 'item_bumps' AND gone.tenant_id = loaded.tenant_id
    AND gone.row_key = loaded._key AND gone.revision >= loaded._revision
WHERE gone.row_key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

DROP TABLE loaded_keys;

DROP TABLE beaten;

DROP TABLE replaced;

CREATE TEMP TABLE loaded_keys AS
SELECT tenant_id, _key, _parent_key, _revision, _load_batch_id, _retracted FROM (SELECT * FROM load_devices_0 WHERE
        _current) AS latest
WHERE tenant_id IN ('<tenants>');

SELECT 1 FROM loaded_keys WHERE _retracted LIMIT 1;

CREATE TEMP TABLE beaten AS
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN staging.kds_devices AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
WHERE staged.tenant_id IN ('<tenants>') AND TRUE AND staged._revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN kds_meta.retractions AS gone ON gone.tenant_id = loaded.tenant_id AND gone.row_key = loaded._key
WHERE gone.entity = 'devices' AND gone.revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM loaded_keys AS loaded
JOIN loaded_keys AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id);

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM loaded_keys AS loaded
JOIN staging.kds_devices AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND staged.tenant_id IN ('<tenants>') AND TRUE;

INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, 'devices', loaded._key FROM loaded_keys AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL;

DELETE FROM staging.kds_devices
USING replaced
WHERE staging.kds_devices.tenant_id IN ('<tenants>') AND TRUE
    AND staging.kds_devices.tenant_id = replaced.tenant_id AND staging.kds_devices._key = replaced._key;

INSERT INTO staging.kds_devices ("tenant_id", "company_id", "_key", "_parent_key", "_bump_key", "_claimant_key",
        "_deleted", "_unseen", "_op", "_position", "_source_at", "_cut_columns", "_revision", "_landing_id",
        "_landing_offset", "_load_batch_id", "guid", "store_guid", "id", "name", "function", "is_deleted",
        "update_time", _batch_id)
SELECT loaded."tenant_id", loaded."company_id", loaded."_key", loaded."_parent_key", loaded."_bump_key",
        loaded."_claimant_key", loaded."_deleted", loaded."_unseen", loaded."_op", loaded."_position",
        loaded."_source_at", loaded."_cut_columns", loaded."_revision", loaded."_landing_id", loaded."_landing_offset",
        loaded."_load_batch_id", loaded."guid", loaded."store_guid", loaded."id", loaded."name", loaded."function",
        loaded."is_deleted", loaded."update_time", '<id>'
FROM (SELECT * FROM load_devices_0 WHERE _current) AS loaded
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL AND loaded.tenant_id IN ('<tenants>') AND NOT loaded._retracted;

DROP TABLE loaded_keys;

DROP TABLE beaten;

DROP TABLE replaced;

SELECT * FROM kds_meta.truncations;

COMMIT;
