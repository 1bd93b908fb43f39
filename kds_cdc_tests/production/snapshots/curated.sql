SET statement_timeout TO 900000;

SELECT 1 FROM pg_tables WHERE schemaname = 'kds_meta' AND tablename = 'writer_lock';

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'history',
        'curated', 'kds_meta') ORDER BY ordinal_position;

SELECT 1 FROM kds_meta.format WHERE version > 2;

BEGIN;

LOCK kds_meta.writer_lock;

SELECT tenant_id, token FROM kds_meta.fences WHERE tenant_id IN ('<tenants>');

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'history',
        'curated', 'kds_meta') ORDER BY ordinal_position;

SELECT tenant_id, company_id, name, region, time_zone, day_starts_at FROM curated.tenants WHERE tenant_id IN
        ('<tenants>');

CREATE TEMP TABLE changed AS
SELECT tenant_id, entity, row_key FROM kds_meta.changed_rows WHERE tenant_id IN ('<tenants>');

SELECT DISTINCT entity, tenant_id FROM changed;

INSERT INTO changed
SELECT i.tenant_id, 'items', i.item_guid
FROM curated.kitchen_order_items AS i
LEFT JOIN (
    SELECT tenant_id, id AS station, name AS station_name
    FROM (
        SELECT tenant_id, id, name,
            ROW_NUMBER() OVER (PARTITION BY tenant_id, id ORDER BY is_deleted, _source_at DESC NULLS LAST, _key) AS
        choice
        FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at,
        _deleted, _unseen, _revision, CAST("id" AS VARCHAR(65535)) AS id, "name" AS name, COALESCE(CAST("is_deleted" AS
        DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR
        _deleted AS is_deleted, CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM
        staging.kds_devices WHERE tenant_id IN ('<tenants>')) AS devices
        WHERE TRIM(name) <> ''
    ) AS named
    WHERE choice = 1
) AS s ON s.tenant_id = i.tenant_id AND s.station = i.station
WHERE i.tenant_id IN ('<tenants>') AND i.station_name <> COALESCE(s.station_name, i.station);

SELECT DISTINCT entity, tenant_id FROM changed;

CREATE TEMP TABLE changed_items AS
SELECT s.tenant_id, s._key, s._parent_key, s._bump_key, s._revision
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at, _deleted,
        _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE
        WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END
        AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, "external_id" AS external_id,
        "name" AS name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id,
        COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, CAST("quantity" AS DOUBLE
        PRECISION) AS quantity, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted,
        CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM staging.kds_items WHERE
        tenant_id IN ('<tenants>')) AS s JOIN (SELECT * FROM changed WHERE entity = 'items') AS k ON k.tenant_id =
        s.tenant_id AND k.row_key = s._key
WHERE TRUE
UNION
SELECT s.tenant_id, s._key, s._parent_key, s._bump_key, s._revision
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at, _deleted,
        _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE
        WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END
        AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, "external_id" AS external_id,
        "name" AS name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id,
        COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, CAST("quantity" AS DOUBLE
        PRECISION) AS quantity, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted,
        CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM staging.kds_items WHERE
        tenant_id IN ('<tenants>')) AS s JOIN (SELECT * FROM changed WHERE entity = 'item_bumps') AS k ON k.tenant_id =
        s.tenant_id AND k.row_key = s._bump_key
WHERE TRUE;

CREATE TEMP TABLE affected_orders AS
SELECT tenant_id, row_key FROM changed WHERE entity = 'orders'
UNION
SELECT tenant_id, _parent_key FROM changed_items;

CREATE TEMP TABLE staged_items AS
SELECT s.tenant_id, s._key, s._parent_key, s._bump_key, s._revision
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at, _deleted,
        _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE
        WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END
        AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, "external_id" AS external_id,
        "name" AS name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id,
        COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, CAST("quantity" AS DOUBLE
        PRECISION) AS quantity, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted,
        CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM staging.kds_items WHERE
        tenant_id IN ('<tenants>')) AS s JOIN affected_orders AS k ON k.tenant_id = s.tenant_id AND k.row_key =
        s._parent_key
WHERE TRUE
UNION ALL
SELECT * FROM changed_items WHERE _parent_key IS NULL;

CREATE TEMP TABLE affected_items AS
SELECT tenant_id, row_key FROM changed WHERE entity = 'items'
UNION
SELECT tenant_id, _key FROM staged_items;

CREATE TEMP TABLE named_bumps AS
SELECT tenant_id, row_key FROM changed WHERE entity = 'item_bumps'
UNION
SELECT tenant_id, _bump_key FROM staged_items;

CREATE TEMP TABLE staged_item_bumps AS
SELECT s.tenant_id, s._key, s._parent_key, s._claimant_key, s._revision
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at, _deleted,
        _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE
        WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END
        AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CAST("prepared_device_id" AS
        VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS done_device_id, CASE WHEN
        CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND 100000000000 THEN CAST("status" AS BIGINT) END AS
        status, CASE WHEN CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("prepared_local_time" AS BIGINT) END AS prepared_local_time, CASE WHEN CAST("done_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT) END AS done_local_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted, CAST(TIMESTAMP '1970-01-01' +
        CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST(NULL AS BIGINT) END AS
        FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM staging.kds_item_bumps WHERE tenant_id IN
        ('<tenants>')) AS s JOIN named_bumps AS k ON k.tenant_id = s.tenant_id AND k.row_key = s._key
WHERE TRUE
UNION
SELECT s.tenant_id, s._key, s._parent_key, s._claimant_key, s._revision
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at, _deleted,
        _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE
        WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END
        AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CAST("prepared_device_id" AS
        VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS done_device_id, CASE WHEN
        CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND 100000000000 THEN CAST("status" AS BIGINT) END AS
        status, CASE WHEN CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("prepared_local_time" AS BIGINT) END AS prepared_local_time, CASE WHEN CAST("done_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT) END AS done_local_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted, CAST(TIMESTAMP '1970-01-01' +
        CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST(NULL AS BIGINT) END AS
        FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM staging.kds_item_bumps WHERE tenant_id IN
        ('<tenants>')) AS s JOIN affected_items AS k ON k.tenant_id = s.tenant_id AND k.row_key =
        COALESCE(s._parent_key, s._claimant_key)
WHERE TRUE;

CREATE TEMP TABLE affected_item_bumps AS
SELECT tenant_id, row_key FROM named_bumps
UNION
SELECT tenant_id, _key FROM staged_item_bumps;

CREATE TEMP TABLE bump_links AS
SELECT b.tenant_id, b._key AS bump_key, COALESCE(b._parent_key, claims.item_key) AS item_key,
    COALESCE(b._parent_key, claims.item_key, b._claimant_key) AS item_guid
FROM staged_item_bumps AS b
LEFT JOIN (
    SELECT i.tenant_id, i._bump_key, i._key AS item_key
    FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at,
        _deleted, _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS
        is_deleted, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time"
        AS BIGINT) END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time,
        "external_id" AS external_id, "name" AS name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS
        device_id, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, CAST("quantity" AS
        DOUBLE PRECISION) AS quantity, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted,
        CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM staging.kds_items WHERE
        tenant_id IN ('<tenants>')) AS i
    JOIN staged_item_bumps AS b ON b.tenant_id = i.tenant_id AND b._key = i._bump_key
    WHERE b._parent_key IS NULL
) AS claims ON claims.tenant_id = b.tenant_id AND claims._bump_key = b._key;

CREATE TEMP TABLE further_items AS
SELECT DISTINCT l.tenant_id, l.item_guid
FROM bump_links AS l
LEFT JOIN affected_items AS a ON a.tenant_id = l.tenant_id AND a.row_key = l.item_guid
WHERE a.row_key IS NULL AND l.item_guid IS NOT NULL;

SELECT 1 FROM further_items LIMIT 1;

CREATE TEMP TABLE order_facts AS
SELECT o.*, CASE WHEN o.create_local_time - o.create_time BETWEEN -86400 AND 86400
    THEN o.create_local_time - o.create_time END AS utc_offset, COALESCE(o.deleted_time >= LEAST(o.create_time,
        o.create_time) + 86400, FALSE) AS is_purged, (o._soft_deleted OR (o.is_deleted AND NOT COALESCE(o.deleted_time
        >= LEAST(o.create_time, o.create_time) + 86400, FALSE))) AS is_voided
FROM (
    WITH own AS (SELECT * FROM (
    SELECT s.* FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position,
        _source_at, _deleted, _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR
        _deleted AS is_deleted, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN
        CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS
        update_time, "customer_guid" AS customer_guid, "external_id" AS external_id, "destination" AS destination,
        "order_type" AS order_type, "guest_table" AS guest_table, "server_name" AS server_name,
        COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, COALESCE(CAST("is_deleted" AS
        DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted, CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS
        DATE) AS _created_on FROM staging.kds_orders WHERE tenant_id IN ('<tenants>')) AS s
    JOIN affected_orders AS a ON a.tenant_id = s.tenant_id AND a.row_key = s._key
    WHERE TRUE
) AS s WHERE NOT COALESCE(s._unseen, FALSE))
    SELECT s.*,
        CASE WHEN s._op = 'd' AND rekeyed._key IS NULL THEN EXTRACT(EPOCH FROM s._source_at) END AS deleted_time
    FROM own AS s
    LEFT JOIN (
        SELECT DISTINCT own.tenant_id, own._key
        FROM own JOIN (SELECT tenant_id, _position, _made_at AS made_at
    FROM (SELECT _version_id, _sequence, _made_at, _place, _sent_ns, tenant_id, company_id, _key, _op, _position,
        _cut_columns, _revision, _batch_id, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS is_deleted,
        CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT)
        END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, "customer_guid" AS
        customer_guid, "external_id" AS external_id, "destination" AS destination, "order_type" AS order_type,
        "guest_table" AS guest_table, "server_name" AS server_name, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <>
        0, FALSE) AS is_priority FROM kds_meta.versions_orders WHERE tenant_id IN ('<tenants>')) AS known WHERE _op =
        'c') AS made ON made.tenant_id = own.tenant_id AND made._position = own._position
            AND made.made_at = own._source_at
        WHERE own._op = 'd'
    ) AS rekeyed ON rekeyed.tenant_id = s.tenant_id AND rekeyed._key = s._key
    LEFT JOIN (
        SELECT own.tenant_id, own._key, BOOL_AND(v._op = 'd') AS came_alone
        FROM own JOIN (SELECT _version_id, _sequence, _made_at, _place, _sent_ns, tenant_id, company_id, _key, _op,
        _position, _cut_columns, _revision, _batch_id, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS
        is_deleted, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time"
        AS BIGINT) END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time,
        "customer_guid" AS customer_guid, "external_id" AS external_id, "destination" AS destination, "order_type" AS
        order_type, "guest_table" AS guest_table, "server_name" AS server_name, COALESCE(CAST("is_priority" AS DOUBLE
        PRECISION) <> 0, FALSE) AS is_priority FROM kds_meta.versions_orders WHERE tenant_id IN ('<tenants>')) AS v ON
        v.tenant_id = own.tenant_id AND v._key = own._key
        WHERE own._op = 'd'
        GROUP BY 1, 2
    ) AS known ON known.tenant_id = s.tenant_id AND known._key = s._key
    WHERE NOT COALESCE(known.came_alone, FALSE)
) AS o;

CREATE TEMP TABLE item_facts AS
SELECT i.*, (i._soft_deleted OR (i.is_deleted AND NOT COALESCE(i.deleted_time >= LEAST(i.create_time, o.create_time) +
        86400, FALSE))) AS is_voided, COALESCE(i.deleted_time >= LEAST(i.create_time, o.create_time) + 86400, FALSE) OR
        COALESCE(o.is_purged, FALSE) AS is_purged
FROM (
    WITH own AS (SELECT * FROM (
    SELECT s.* FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position,
        _source_at, _deleted, _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR
        _deleted AS is_deleted, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN
        CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS
        update_time, "external_id" AS external_id, "name" AS name, "category" AS category, CAST("device_id" AS
        VARCHAR(65535)) AS device_id, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority,
        CAST("quantity" AS DOUBLE PRECISION) AS quantity, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE)
        AS _soft_deleted, CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM
        staging.kds_items WHERE tenant_id IN ('<tenants>')) AS s
    JOIN affected_items AS a ON a.tenant_id = s.tenant_id AND a.row_key = s._key
    WHERE TRUE
) AS s WHERE NOT COALESCE(s._unseen, FALSE))
    SELECT s.*,
        CASE WHEN s._op = 'd' AND rekeyed._key IS NULL THEN EXTRACT(EPOCH FROM s._source_at) END AS deleted_time
    FROM own AS s
    LEFT JOIN (
        SELECT DISTINCT own.tenant_id, own._key
        FROM own JOIN (SELECT tenant_id, _position, _made_at AS made_at
    FROM (SELECT _version_id, _sequence, _made_at, _place, _sent_ns, tenant_id, company_id, _key, _op, _position,
        _cut_columns, _revision, _batch_id, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS is_deleted,
        CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT)
        END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, "external_id" AS external_id,
        "name" AS name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id,
        COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, CAST("quantity" AS DOUBLE
        PRECISION) AS quantity FROM kds_meta.versions_items WHERE tenant_id IN ('<tenants>')) AS known WHERE _op = 'c')
        AS made ON made.tenant_id = own.tenant_id AND made._position = own._position
            AND made.made_at = own._source_at
        WHERE own._op = 'd'
    ) AS rekeyed ON rekeyed.tenant_id = s.tenant_id AND rekeyed._key = s._key
    LEFT JOIN (
        SELECT own.tenant_id, own._key, BOOL_AND(v._op = 'd') AS came_alone
        FROM own JOIN (SELECT _version_id, _sequence, _made_at, _place, _sent_ns, tenant_id, company_id, _key, _op,
        _position, _cut_columns, _revision, _batch_id, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS
        is_deleted, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time"
        AS BIGINT) END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time,
        "external_id" AS external_id, "name" AS name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS
        device_id, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, CAST("quantity" AS
        DOUBLE PRECISION) AS quantity FROM kds_meta.versions_items WHERE tenant_id IN ('<tenants>')) AS v ON v.tenant_id
        = own.tenant_id AND v._key = own._key
        WHERE own._op = 'd'
        GROUP BY 1, 2
    ) AS known ON known.tenant_id = s.tenant_id AND known._key = s._key
    WHERE NOT COALESCE(known.came_alone, FALSE)
) AS i
LEFT JOIN order_facts AS o ON o.tenant_id = i.tenant_id AND o._key = i._parent_key;

CREATE TEMP TABLE bump_versions AS
SELECT tenant_id, _key, status, prepared_local_time, done_local_time,
    CASE status WHEN 1 THEN prepared_local_time WHEN 2 THEN done_local_time END AS local_time,
    _version, CASE WHEN h.update_time > h.create_time THEN h.update_time
    WHEN h._op = 'u' OR (h._op = 'c' AND h.update_time IS NULL)
        THEN CAST(FLOOR(EXTRACT(EPOCH FROM h._valid_from)) AS BIGINT)
    ELSE h.update_time END AS written_time
FROM (
SELECT v.status, v.prepared_local_time, v.done_local_time, v.create_time, v.update_time,     v.tenant_id, v.company_id,
        v._key, v._op, v._position, v._op = 'd' AS _deleted, v._version, v._valid_from,
    CASE
        WHEN t.made_at < v._valid_from THEN v._valid_from
        WHEN t.made_at < v._kds_next OR v._kds_next IS NULL THEN t.made_at
        ELSE v._kds_next
    END AS _valid_to
FROM (
    SELECT tenant_id, company_id, _key, _op, _position, _made_at, _place, _sent_ns,
        COALESCE(status, CASE WHEN _op = 'd' THEN LAG(status) OVER (PARTITION BY tenant_id, _key ORDER BY _kds_number,
        CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS status,
        COALESCE(prepared_local_time, CASE WHEN _op = 'd' THEN LAG(prepared_local_time) OVER (PARTITION BY tenant_id,
        _key ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS prepared_local_time,
        COALESCE(done_local_time, CASE WHEN _op = 'd' THEN LAG(done_local_time) OVER (PARTITION BY tenant_id, _key ORDER
        BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS done_local_time,
        COALESCE(create_time, CASE WHEN _op = 'd' THEN LAG(create_time) OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS create_time,
        COALESCE(update_time, CASE WHEN _op = 'd' THEN LAG(update_time) OVER (PARTITION BY tenant_id, _key ORDER BY
        _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id) END) AS update_time,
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
            FROM (
    SELECT v.* FROM (SELECT _version_id, _sequence, _made_at, _place, _sent_ns, tenant_id, company_id, _key, _op,
        _position, _cut_columns, _revision, _batch_id, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS
        is_deleted, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time"
        AS BIGINT) END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time,
        CAST("prepared_device_id" AS VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS
        done_device_id, CASE WHEN CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND 100000000000 THEN
        CAST("status" AS BIGINT) END AS status, CASE WHEN CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("prepared_local_time" AS BIGINT) END AS prepared_local_time, CASE WHEN
        CAST("done_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT)
        END AS done_local_time FROM kds_meta.versions_item_bumps WHERE tenant_id IN ('<tenants>')) AS v
    JOIN affected_item_bumps AS a ON a.tenant_id = v.tenant_id AND a.row_key = v._key
) AS staged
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
        0
) AS h
WHERE NOT _deleted;

CREATE TEMP TABLE bump_facts AS
SELECT linked.*,
    (prepared_local_time - utc_offset) + COALESCE(
    CASE WHEN (prepared_local_time - utc_offset) NOT BETWEEN ordered_time - 120 AND COALESCE(prepared_written,
        written_time) + 120
        OR (prepared_written IS NOT NULL AND FLOOR((prepared_local_time + 7200) / 86400.0) > FLOOR((ordered_time +
        utc_offset - 14400) / 86400.0))
        THEN CASE     WHEN COALESCE(prepared_written, written_time) - (prepared_local_time - utc_offset) BETWEEN 3480
        AND 3720 THEN 3600
    WHEN COALESCE(prepared_written, written_time) - (prepared_local_time - utc_offset) BETWEEN -3720 AND -3480 THEN
        -3600
    WHEN COALESCE(prepared_written, written_time) - (prepared_local_time - utc_offset) BETWEEN 1680 AND 1920 THEN 1800
    WHEN COALESCE(prepared_written, written_time) - (prepared_local_time - utc_offset) BETWEEN -1920 AND -1680 THEN
        -1800
 END END,
    CASE WHEN (prepared_local_time - utc_offset) BETWEEN ordered_time - 120 AND COALESCE(prepared_written, written_time)
        + 120 THEN 0
        WHEN (prepared_local_time - utc_offset) + 3600 BETWEEN ordered_time - 120 AND COALESCE(prepared_written,
        written_time) + 120 THEN 3600
        WHEN (prepared_local_time - utc_offset) - 3600 BETWEEN ordered_time - 120 AND COALESCE(prepared_written,
        written_time) + 120 THEN -3600 END,
    0)
        AS prepared_time,
    (done_local_time - utc_offset) + COALESCE(
    CASE WHEN (done_local_time - utc_offset) NOT BETWEEN ordered_time - 120 AND COALESCE(done_written, written_time) +
        120
        OR (done_written IS NOT NULL AND FLOOR((done_local_time + 7200) / 86400.0) > FLOOR((ordered_time + utc_offset -
        14400) / 86400.0))
        THEN CASE     WHEN COALESCE(done_written, written_time) - (done_local_time - utc_offset) BETWEEN 3480 AND 3720
        THEN 3600
    WHEN COALESCE(done_written, written_time) - (done_local_time - utc_offset) BETWEEN -3720 AND -3480 THEN -3600
    WHEN COALESCE(done_written, written_time) - (done_local_time - utc_offset) BETWEEN 1680 AND 1920 THEN 1800
    WHEN COALESCE(done_written, written_time) - (done_local_time - utc_offset) BETWEEN -1920 AND -1680 THEN -1800
 END END,
    CASE WHEN (done_local_time - utc_offset) BETWEEN ordered_time - 120 AND COALESCE(done_written, written_time) + 120
        THEN 0
        WHEN (done_local_time - utc_offset) + 3600 BETWEEN ordered_time - 120 AND COALESCE(done_written, written_time) +
        120 THEN 3600
        WHEN (done_local_time - utc_offset) - 3600 BETWEEN ordered_time - 120 AND COALESCE(done_written, written_time) +
        120 THEN -3600 END,
    0)
        AS done_time
FROM (
    SELECT b.*, l.item_key, l.item_guid, i._parent_key AS order_guid,
        (b._soft_deleted OR (b.is_deleted AND NOT COALESCE(b.deleted_time >= LEAST(b.create_time, o.create_time) +
        86400, FALSE))) AS is_voided,
        COALESCE(CASE WHEN b.create_local_time - b.create_time BETWEEN -86400 AND 86400
    THEN b.create_local_time - b.create_time END, CASE WHEN i.create_local_time - i.create_time BETWEEN -86400 AND 86400
    THEN i.create_local_time - i.create_time END, CASE WHEN o.create_local_time - o.create_time BETWEEN -86400 AND 86400
    THEN o.create_local_time - o.create_time END) AS utc_offset,
        LEAST(o.create_time, i.create_time, b.create_time) AS ordered_time,
        CASE WHEN b.update_time > b.create_time THEN b.update_time
    WHEN b._op = 'u' OR (b._op = 'c' AND b.update_time IS NULL)
        THEN CAST(FLOOR(EXTRACT(EPOCH FROM b._source_at)) AS BIGINT)
    ELSE b.update_time END AS written_time,
        prepared.written_time AS prepared_written, done.written_time AS done_written
    FROM bump_links AS l
    JOIN (
    WITH own AS (SELECT * FROM (
    SELECT s.* FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position,
        _source_at, _deleted, _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR
        _deleted AS is_deleted, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN
        CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS
        update_time, CAST("prepared_device_id" AS VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS
        VARCHAR(65535)) AS done_device_id, CASE WHEN CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND
        100000000000 THEN CAST("status" AS BIGINT) END AS status, CASE WHEN CAST("prepared_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("prepared_local_time" AS BIGINT) END AS prepared_local_time,
        CASE WHEN CAST("done_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS
        BIGINT) END AS done_local_time, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted,
        CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM staging.kds_item_bumps
        WHERE tenant_id IN ('<tenants>')) AS s
    JOIN affected_item_bumps AS a ON a.tenant_id = s.tenant_id AND a.row_key = s._key
    WHERE TRUE
) AS s WHERE NOT COALESCE(s._unseen, FALSE))
    SELECT s.*,
        CASE WHEN s._op = 'd' AND rekeyed._key IS NULL THEN EXTRACT(EPOCH FROM s._source_at) END AS deleted_time
    FROM own AS s
    LEFT JOIN (
        SELECT DISTINCT own.tenant_id, own._key
        FROM own JOIN (SELECT tenant_id, _position, _made_at AS made_at
    FROM (SELECT _version_id, _sequence, _made_at, _place, _sent_ns, tenant_id, company_id, _key, _op, _position,
        _cut_columns, _revision, _batch_id, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS is_deleted,
        CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT)
        END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CAST("prepared_device_id" AS
        VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS done_device_id, CASE WHEN
        CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND 100000000000 THEN CAST("status" AS BIGINT) END AS
        status, CASE WHEN CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("prepared_local_time" AS BIGINT) END AS prepared_local_time, CASE WHEN CAST("done_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT) END AS done_local_time FROM
        kds_meta.versions_item_bumps WHERE tenant_id IN ('<tenants>')) AS known WHERE _op = 'c') AS made ON
        made.tenant_id = own.tenant_id AND made._position = own._position
            AND made.made_at = own._source_at
        WHERE own._op = 'd'
    ) AS rekeyed ON rekeyed.tenant_id = s.tenant_id AND rekeyed._key = s._key
    LEFT JOIN (
        SELECT own.tenant_id, own._key, BOOL_AND(v._op = 'd') AS came_alone
        FROM own JOIN (SELECT _version_id, _sequence, _made_at, _place, _sent_ns, tenant_id, company_id, _key, _op,
        _position, _cut_columns, _revision, _batch_id, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS
        is_deleted, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time"
        AS BIGINT) END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time,
        CAST("prepared_device_id" AS VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS
        done_device_id, CASE WHEN CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND 100000000000 THEN
        CAST("status" AS BIGINT) END AS status, CASE WHEN CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("prepared_local_time" AS BIGINT) END AS prepared_local_time, CASE WHEN
        CAST("done_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT)
        END AS done_local_time FROM kds_meta.versions_item_bumps WHERE tenant_id IN ('<tenants>')) AS v ON v.tenant_id =
        own.tenant_id AND v._key = own._key
        WHERE own._op = 'd'
        GROUP BY 1, 2
    ) AS known ON known.tenant_id = s.tenant_id AND known._key = s._key
    WHERE NOT COALESCE(known.came_alone, FALSE)
) AS b ON b.tenant_id = l.tenant_id AND b._key = l.bump_key
    LEFT JOIN item_facts AS i ON i.tenant_id = l.tenant_id AND i._key = l.item_guid
    LEFT JOIN (
    SELECT s.* FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position,
        _source_at, _deleted, _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR
        _deleted AS is_deleted, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN
        CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS
        update_time, "customer_guid" AS customer_guid, "external_id" AS external_id, "destination" AS destination,
        "order_type" AS order_type, "guest_table" AS guest_table, "server_name" AS server_name,
        COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, COALESCE(CAST("is_deleted" AS
        DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted, CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS
        DATE) AS _created_on FROM staging.kds_orders WHERE tenant_id IN ('<tenants>')) AS s
    JOIN affected_orders AS a ON a.tenant_id = s.tenant_id AND a.row_key = s._key
    WHERE TRUE
) AS o ON o.tenant_id = i.tenant_id AND o._key = i._parent_key
    LEFT JOIN (
        SELECT tenant_id, _key, local_time, MIN(written_time) AS written_time
        FROM bump_versions WHERE status = 1 GROUP BY 1, 2, 3
    ) AS prepared
        ON prepared.tenant_id = b.tenant_id AND prepared._key = b._key AND prepared.local_time = b.prepared_local_time
    LEFT JOIN (
        SELECT tenant_id, _key, local_time, MIN(written_time) AS written_time
        FROM bump_versions WHERE status = 2 GROUP BY 1, 2, 3
    ) AS done
        ON done.tenant_id = b.tenant_id AND done._key = b._key AND done.local_time = b.done_local_time
) AS linked;

CREATE TEMP TABLE bump_changes AS
SELECT tenant_id, _key, status, previous_status, written_time, COALESCE(previous_status = 2, FALSE) AS is_recall,
    ROW_NUMBER() OVER (PARTITION BY tenant_id, _key ORDER BY _version) AS change_number,
    NULLIF(local_time, CASE status WHEN 1 THEN previous_prepared ELSE previous_done END) AS local_time
FROM (
    SELECT bump_versions.*, LAG(status) OVER (PARTITION BY tenant_id, _key ORDER BY _version) AS previous_status,
        LAG(prepared_local_time) OVER (PARTITION BY tenant_id, _key ORDER BY _version) AS previous_prepared,
        LAG(done_local_time) OVER (PARTITION BY tenant_id, _key ORDER BY _version) AS previous_done
    FROM bump_versions
    WHERE status IS NOT NULL AND TRUE
) AS paired
WHERE previous_status IS NULL OR previous_status <> status;

SELECT COALESCE(MAX(revision), 0) FROM kds_meta.last_revision;

DELETE FROM kds_meta.last_revision;

INSERT INTO kds_meta.last_revision VALUES (<revision>);

CREATE TEMP TABLE affected_customers AS
SELECT DISTINCT tenant_id, row_key FROM changed WHERE entity = 'customers';

CREATE TEMP TABLE built_customers AS
SELECT own.tenant_id AS tenant_id, own.company_id AS company_id, own.customer_guid AS customer_guid, own.external_id AS
        external_id, own.name AS name, own.phone AS phone, own.email AS email, own.address AS address, own.address2 AS
        address2, own.city AS city, own.state AS state, own.zip AS zip, own.country AS country, own.business_date AS
        business_date, own.created_at AS created_at, own.created_at_local AS created_at_local, own.updated_at AS
        updated_at, own.is_deleted AS is_deleted, own.source_system AS source_system
FROM (
SELECT particular.*,
    CAST(TIMESTAMP '1970-01-01' + CAST(COALESCE(create_local_time - t.day_start, create_time) AS FLOAT8) * INTERVAL '1
        second' AS DATE) AS business_date,
    TIMESTAMP '1970-01-01' + CAST(create_time AS FLOAT8) * INTERVAL '1 second' AS created_at,
    TIMESTAMP '1970-01-01' + CAST(create_local_time AS FLOAT8) * INTERVAL '1 second' AS created_at_local,
    TIMESTAMP '1970-01-01' + CAST(update_time AS FLOAT8) * INTERVAL '1 second' AS updated_at,
    CAST('kds_cdc' AS VARCHAR) AS source_system
FROM (
SELECT c.tenant_id, c.company_id, c._key AS customer_guid,
    CASE WHEN NOT c._deleted THEN c.external_id END AS external_id,
    CASE WHEN NOT c._deleted THEN c.name END AS name,
    CASE WHEN NOT c._deleted THEN c.phone END AS phone,
    CASE WHEN NOT c._deleted THEN c.email END AS email,
    CASE WHEN NOT c._deleted THEN c.address END AS address,
    CASE WHEN NOT c._deleted THEN c.address2 END AS address2,
    CASE WHEN NOT c._deleted THEN c.city END AS city,
    CASE WHEN NOT c._deleted THEN c.state END AS state,
    CASE WHEN NOT c._deleted THEN c.zip END AS zip,
    CASE WHEN NOT c._deleted THEN c.country END AS country,
    c.is_deleted, c.create_time, c.create_local_time, c.update_time
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at, _deleted,
        _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE
        WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END
        AS create_time, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, "external_id" AS external_id,
        "name" AS name, "phone" AS phone, "email" AS email, "address" AS address, "address2" AS address2, "city" AS
        city, "state" AS state, "zip" AS zip, "country" AS country, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <>
        0, FALSE) AS _soft_deleted, CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN
        1 AND 100000000000 THEN CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM
        staging.kds_customers WHERE tenant_id IN ('<tenants>')) AS c
JOIN affected_customers AS a ON a.tenant_id = c.tenant_id AND a.row_key = c._key
) AS particular
JOIN (
    SELECT tenant_id,
        CAST(SPLIT_PART(day_starts_at, ':', 1) AS INTEGER) * 3600 + CAST(SPLIT_PART(day_starts_at, ':', 2) AS INTEGER) *
        60
            AS day_start
    FROM curated.tenants
) AS t ON t.tenant_id = particular.tenant_id
) AS own;

CREATE TEMP TABLE differing_customers AS
SELECT COALESCE(b.tenant_id, c.tenant_id) AS tenant_id, COALESCE(b.customer_guid, c.customer_guid) AS row_key,
    MAX(c._kds_day) AS old_day, MAX(b._kds_day) AS new_day, COUNT(b.tenant_id) AS new_rows
FROM (SELECT built.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day FROM built_customers AS built) AS b
FULL JOIN (
    SELECT stored.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day
    FROM curated.customers AS stored
    JOIN affected_customers AS a ON a.tenant_id = stored.tenant_id AND a.row_key = stored.customer_guid
    WHERE stored.tenant_id IN ('<tenants>') AND TRUE
) AS c ON c.tenant_id = b.tenant_id AND c.customer_guid = b.customer_guid
GROUP BY 1, 2
HAVING BOOL_OR(
    b.tenant_id IS NULL OR c.tenant_id IS NULL OR b.tenant_id NOT IN ('<tenants>')
    OR b.tenant_id <> c.tenant_id OR (b.tenant_id IS NULL) <> (c.tenant_id IS NULL)
    OR b.company_id <> c.company_id OR (b.company_id IS NULL) <> (c.company_id IS NULL)
    OR b.customer_guid <> c.customer_guid OR (b.customer_guid IS NULL) <> (c.customer_guid IS NULL)
    OR b.external_id <> c.external_id OR (b.external_id IS NULL) <> (c.external_id IS NULL)
    OR LENGTH(b.external_id) <> LENGTH(c.external_id)
    OR b.name <> c.name OR (b.name IS NULL) <> (c.name IS NULL)
    OR LENGTH(b.name) <> LENGTH(c.name)
    OR b.phone <> c.phone OR (b.phone IS NULL) <> (c.phone IS NULL)
    OR LENGTH(b.phone) <> LENGTH(c.phone)
    OR b.email <> c.email OR (b.email IS NULL) <> (c.email IS NULL)
    OR LENGTH(b.email) <> LENGTH(c.email)
    OR b.address <> c.address OR (b.address IS NULL) <> (c.address IS NULL)
    OR LENGTH(b.address) <> LENGTH(c.address)
    OR b.address2 <> c.address2 OR (b.address2 IS NULL) <> (c.address2 IS NULL)
    OR LENGTH(b.address2) <> LENGTH(c.address2)
    OR b.city <> c.city OR (b.city IS NULL) <> (c.city IS NULL)
    OR LENGTH(b.city) <> LENGTH(c.city)
    OR b.state <> c.state OR (b.state IS NULL) <> (c.state IS NULL)
    OR LENGTH(b.state) <> LENGTH(c.state)
    OR b.zip <> c.zip OR (b.zip IS NULL) <> (c.zip IS NULL)
    OR LENGTH(b.zip) <> LENGTH(c.zip)
    OR b.country <> c.country OR (b.country IS NULL) <> (c.country IS NULL)
    OR LENGTH(b.country) <> LENGTH(c.country)
    OR b.business_date <> c.business_date OR (b.business_date IS NULL) <> (c.business_date IS NULL)
    OR b.created_at <> c.created_at OR (b.created_at IS NULL) <> (c.created_at IS NULL)
    OR b.created_at_local <> c.created_at_local OR (b.created_at_local IS NULL) <> (c.created_at_local IS NULL)
    OR b.updated_at <> c.updated_at OR (b.updated_at IS NULL) <> (c.updated_at IS NULL)
    OR b.is_deleted <> c.is_deleted OR (b.is_deleted IS NULL) <> (c.is_deleted IS NULL)
    OR b.source_system <> c.source_system OR (b.source_system IS NULL) <> (c.source_system IS NULL)
);

DELETE FROM curated.customers
USING differing_customers AS d
WHERE curated.customers.tenant_id IN ('<tenants>') AND TRUE
    AND curated.customers.tenant_id = d.tenant_id AND curated.customers.customer_guid = d.row_key AND d.old_day IS NOT
        NULL;

INSERT INTO curated.customers (tenant_id, company_id, customer_guid, external_id, name, phone, email, address, address2,
        city, state, zip, country, business_date, created_at, created_at_local, updated_at, is_deleted, source_system,
        curated_batch_id, curated_revision)
SELECT b.*, '<id>', <revision>
FROM built_customers AS b
JOIN differing_customers AS d ON d.tenant_id = b.tenant_id AND d.row_key = b.customer_guid;

CREATE TEMP TABLE built_kitchen_order_items AS
SELECT own.tenant_id AS tenant_id, own.company_id AS company_id, own.item_guid AS item_guid, own.order_guid AS
        order_guid, own.external_id AS external_id, own.name AS name, own.category AS category, own.quantity AS
        quantity, own.is_priority AS is_priority, own.station AS station, own.station_name AS station_name,
        own.prepared_station AS prepared_station, own.done_station AS done_station, own.prepared_at AS prepared_at,
        own.prepared_at_local AS prepared_at_local, own.done_at AS done_at, own.done_at_local AS done_at_local,
        own.prep_seconds AS prep_seconds, own.ticket_seconds AS ticket_seconds, own.is_voided AS is_voided,
        own.is_purged AS is_purged, own.business_date AS business_date, own.created_at AS created_at,
        own.created_at_local AS created_at_local, own.updated_at AS updated_at, own.is_deleted AS is_deleted,
        own.source_system AS source_system
FROM (
SELECT particular.*,
    CAST(TIMESTAMP '1970-01-01' + CAST(COALESCE(create_local_time - t.day_start, create_time) AS FLOAT8) * INTERVAL '1
        second' AS DATE) AS business_date,
    TIMESTAMP '1970-01-01' + CAST(create_time AS FLOAT8) * INTERVAL '1 second' AS created_at,
    TIMESTAMP '1970-01-01' + CAST(create_local_time AS FLOAT8) * INTERVAL '1 second' AS created_at_local,
    TIMESTAMP '1970-01-01' + CAST(update_time AS FLOAT8) * INTERVAL '1 second' AS updated_at,
    CAST('kds_cdc' AS VARCHAR) AS source_system
FROM (
SELECT i.tenant_id, i.company_id, i._key AS item_guid, i._parent_key AS order_guid,
    i.external_id, i.name, i.category, i.quantity, i.is_priority,
    NULLIF(i.device_id, '0') AS station,
    COALESCE(s.station_name, NULLIF(i.device_id, '0')) AS station_name,
    NULLIF(b.prepared_device_id, '0') AS prepared_station,
    TIMESTAMP '1970-01-01' + CAST(b.prepared_time AS FLOAT8) * INTERVAL '1 second' AS prepared_at,
    TIMESTAMP '1970-01-01' + CAST(b.prepared_local_time AS FLOAT8) * INTERVAL '1 second' AS prepared_at_local,
    NULLIF(b.done_device_id, '0') AS done_station,
    TIMESTAMP '1970-01-01' + CAST(b.done_time AS FLOAT8) * INTERVAL '1 second' AS done_at,
    TIMESTAMP '1970-01-01' + CAST(b.done_local_time AS FLOAT8) * INTERVAL '1 second' AS done_at_local,
    COALESCE(
    b.prepared_local_time - o.create_local_time
        - COALESCE(CASE     WHEN b.prepared_local_time - b.prepared_time - o.utc_offset BETWEEN 3480 AND 3720 THEN 3600
    WHEN b.prepared_local_time - b.prepared_time - o.utc_offset BETWEEN -3720 AND -3480 THEN -3600
    WHEN b.prepared_local_time - b.prepared_time - o.utc_offset BETWEEN 1680 AND 1920 THEN 1800
    WHEN b.prepared_local_time - b.prepared_time - o.utc_offset BETWEEN -1920 AND -1680 THEN -1800
 END, 0),
    b.prepared_time - o.create_time) AS prep_seconds,
    COALESCE(
    b.done_local_time - o.create_local_time
        - COALESCE(CASE     WHEN b.done_local_time - b.done_time - o.utc_offset BETWEEN 3480 AND 3720 THEN 3600
    WHEN b.done_local_time - b.done_time - o.utc_offset BETWEEN -3720 AND -3480 THEN -3600
    WHEN b.done_local_time - b.done_time - o.utc_offset BETWEEN 1680 AND 1920 THEN 1800
    WHEN b.done_local_time - b.done_time - o.utc_offset BETWEEN -1920 AND -1680 THEN -1800
 END, 0),
    b.done_time - o.create_time) AS ticket_seconds,
    i.is_voided, i.is_purged,
    i.is_deleted OR COALESCE(o.is_deleted, TRUE) AS is_deleted,
    i.create_time, i.create_local_time, i.update_time
FROM item_facts AS i
LEFT JOIN order_facts AS o ON o.tenant_id = i.tenant_id AND o._key = i._parent_key
LEFT JOIN (
    SELECT tenant_id, id AS station, name AS station_name
    FROM (
        SELECT tenant_id, id, name,
            ROW_NUMBER() OVER (PARTITION BY tenant_id, id ORDER BY is_deleted, _source_at DESC NULLS LAST, _key) AS
        choice
        FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at,
        _deleted, _unseen, _revision, CAST("id" AS VARCHAR(65535)) AS id, "name" AS name, COALESCE(CAST("is_deleted" AS
        DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR
        _deleted AS is_deleted, CAST(TIMESTAMP '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST(NULL AS BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM
        staging.kds_devices WHERE tenant_id IN ('<tenants>')) AS devices
        WHERE TRIM(name) <> ''
    ) AS named
    WHERE choice = 1
) AS s ON s.tenant_id = i.tenant_id AND s.station = NULLIF(i.device_id, '0')
LEFT JOIN (
    SELECT tenant_id, item_key
        , MAX(CASE WHEN prepared_moment = last_prepared THEN prepared_time END) AS prepared_time
        , MAX(CASE WHEN prepared_moment = last_prepared THEN prepared_local_time END) AS prepared_local_time
        , MAX(CASE WHEN prepared_moment = last_prepared THEN prepared_device_id END) AS prepared_device_id
        , MAX(CASE WHEN done_moment = last_done THEN done_time END) AS done_time
        , MAX(CASE WHEN done_moment = last_done THEN done_local_time END) AS done_local_time
        , MAX(CASE WHEN done_moment = last_done THEN done_device_id END) AS done_device_id
    FROM (
        SELECT counted.*,
            MAX(prepared_moment) OVER (PARTITION BY tenant_id, item_key) AS last_prepared,
            MAX(done_moment) OVER (PARTITION BY tenant_id, item_key) AS last_done
        FROM (
            SELECT bump_facts.*, COALESCE(prepared_time, prepared_local_time) AS prepared_moment,
                CASE WHEN status = 2 THEN COALESCE(done_time, done_local_time) END AS done_moment
            FROM bump_facts
            WHERE NOT is_voided
        ) AS counted
    ) AS compared
    GROUP BY tenant_id, item_key
) AS b ON b.tenant_id = i.tenant_id AND b.item_key = i._key
) AS particular
JOIN (
    SELECT tenant_id,
        CAST(SPLIT_PART(day_starts_at, ':', 1) AS INTEGER) * 3600 + CAST(SPLIT_PART(day_starts_at, ':', 2) AS INTEGER) *
        60
            AS day_start
    FROM curated.tenants
) AS t ON t.tenant_id = particular.tenant_id
) AS own;

CREATE TEMP TABLE differing_kitchen_order_items AS
SELECT COALESCE(b.tenant_id, c.tenant_id) AS tenant_id, COALESCE(b.item_guid, c.item_guid) AS row_key,
    MAX(c._kds_day) AS old_day, MAX(b._kds_day) AS new_day, COUNT(b.tenant_id) AS new_rows
FROM (SELECT built.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day FROM built_kitchen_order_items AS built) AS
        b
FULL JOIN (
    SELECT stored.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day
    FROM curated.kitchen_order_items AS stored
    JOIN affected_items AS a ON a.tenant_id = stored.tenant_id AND a.row_key = stored.item_guid
    WHERE stored.tenant_id IN ('<tenants>') AND TRUE
) AS c ON c.tenant_id = b.tenant_id AND c.item_guid = b.item_guid
GROUP BY 1, 2
HAVING BOOL_OR(
    b.tenant_id IS NULL OR c.tenant_id IS NULL OR b.tenant_id NOT IN ('<tenants>')
    OR b.tenant_id <> c.tenant_id OR (b.tenant_id IS NULL) <> (c.tenant_id IS NULL)
    OR b.company_id <> c.company_id OR (b.company_id IS NULL) <> (c.company_id IS NULL)
    OR b.item_guid <> c.item_guid OR (b.item_guid IS NULL) <> (c.item_guid IS NULL)
    OR b.order_guid <> c.order_guid OR (b.order_guid IS NULL) <> (c.order_guid IS NULL)
    OR b.external_id <> c.external_id OR (b.external_id IS NULL) <> (c.external_id IS NULL)
    OR LENGTH(b.external_id) <> LENGTH(c.external_id)
    OR b.name <> c.name OR (b.name IS NULL) <> (c.name IS NULL)
    OR LENGTH(b.name) <> LENGTH(c.name)
    OR b.category <> c.category OR (b.category IS NULL) <> (c.category IS NULL)
    OR LENGTH(b.category) <> LENGTH(c.category)
    OR b.quantity <> c.quantity OR (b.quantity IS NULL) <> (c.quantity IS NULL)
    OR b.is_priority <> c.is_priority OR (b.is_priority IS NULL) <> (c.is_priority IS NULL)
    OR b.station <> c.station OR (b.station IS NULL) <> (c.station IS NULL)
    OR LENGTH(b.station) <> LENGTH(c.station)
    OR b.station_name <> c.station_name OR (b.station_name IS NULL) <> (c.station_name IS NULL)
    OR LENGTH(b.station_name) <> LENGTH(c.station_name)
    OR b.prepared_station <> c.prepared_station OR (b.prepared_station IS NULL) <> (c.prepared_station IS NULL)
    OR LENGTH(b.prepared_station) <> LENGTH(c.prepared_station)
    OR b.done_station <> c.done_station OR (b.done_station IS NULL) <> (c.done_station IS NULL)
    OR LENGTH(b.done_station) <> LENGTH(c.done_station)
    OR b.prepared_at <> c.prepared_at OR (b.prepared_at IS NULL) <> (c.prepared_at IS NULL)
    OR b.prepared_at_local <> c.prepared_at_local OR (b.prepared_at_local IS NULL) <> (c.prepared_at_local IS NULL)
    OR b.done_at <> c.done_at OR (b.done_at IS NULL) <> (c.done_at IS NULL)
    OR b.done_at_local <> c.done_at_local OR (b.done_at_local IS NULL) <> (c.done_at_local IS NULL)
    OR b.prep_seconds <> c.prep_seconds OR (b.prep_seconds IS NULL) <> (c.prep_seconds IS NULL)
    OR b.ticket_seconds <> c.ticket_seconds OR (b.ticket_seconds IS NULL) <> (c.ticket_seconds IS NULL)
    OR b.is_voided <> c.is_voided OR (b.is_voided IS NULL) <> (c.is_voided IS NULL)
    OR b.is_purged <> c.is_purged OR (b.is_purged IS NULL) <> (c.is_purged IS NULL)
    OR b.business_date <> c.business_date OR (b.business_date IS NULL) <> (c.business_date IS NULL)
    OR b.created_at <> c.created_at OR (b.created_at IS NULL) <> (c.created_at IS NULL)
    OR b.created_at_local <> c.created_at_local OR (b.created_at_local IS NULL) <> (c.created_at_local IS NULL)
    OR b.updated_at <> c.updated_at OR (b.updated_at IS NULL) <> (c.updated_at IS NULL)
    OR b.is_deleted <> c.is_deleted OR (b.is_deleted IS NULL) <> (c.is_deleted IS NULL)
    OR b.source_system <> c.source_system OR (b.source_system IS NULL) <> (c.source_system IS NULL)
);

DELETE FROM curated.kitchen_order_items
USING differing_kitchen_order_items AS d
WHERE curated.kitchen_order_items.tenant_id IN ('<tenants>') AND TRUE
    AND curated.kitchen_order_items.tenant_id = d.tenant_id AND curated.kitchen_order_items.item_guid = d.row_key AND
        d.old_day IS NOT NULL;

INSERT INTO curated.kitchen_order_items (tenant_id, company_id, item_guid, order_guid, external_id, name, category,
        quantity, is_priority, station, station_name, prepared_station, done_station, prepared_at, prepared_at_local,
        done_at, done_at_local, prep_seconds, ticket_seconds, is_voided, is_purged, business_date, created_at,
        created_at_local, updated_at, is_deleted, source_system, curated_batch_id, curated_revision)
SELECT b.*, '<id>', <revision>
FROM built_kitchen_order_items AS b
JOIN differing_kitchen_order_items AS d ON d.tenant_id = b.tenant_id AND d.row_key = b.item_guid;

CREATE TEMP TABLE built_kitchen_orders AS
SELECT own.tenant_id AS tenant_id, own.company_id AS company_id, own.order_guid AS order_guid, own.customer_guid AS
        customer_guid, own.external_id AS external_id, own.destination AS destination, own.order_type AS order_type,
        own.guest_table AS guest_table, own.server_name AS server_name, own.is_priority AS is_priority, own.item_count
        AS item_count, own.done_item_count AS done_item_count, own.voided_item_count AS voided_item_count, own.done_at
        AS done_at, own.done_at_local AS done_at_local, own.prep_seconds AS prep_seconds, own.ticket_seconds AS
        ticket_seconds, own.recall_count AS recall_count, own.is_voided AS is_voided, own.is_purged AS is_purged,
        own.business_date AS business_date, own.created_at AS created_at, own.created_at_local AS created_at_local,
        own.updated_at AS updated_at, own.is_deleted AS is_deleted, own.source_system AS source_system
FROM (
SELECT particular.*,
    CAST(TIMESTAMP '1970-01-01' + CAST(COALESCE(create_local_time - t.day_start, create_time) AS FLOAT8) * INTERVAL '1
        second' AS DATE) AS business_date,
    TIMESTAMP '1970-01-01' + CAST(create_time AS FLOAT8) * INTERVAL '1 second' AS created_at,
    TIMESTAMP '1970-01-01' + CAST(create_local_time AS FLOAT8) * INTERVAL '1 second' AS created_at_local,
    TIMESTAMP '1970-01-01' + CAST(update_time AS FLOAT8) * INTERVAL '1 second' AS updated_at,
    CAST('kds_cdc' AS VARCHAR) AS source_system
FROM (
SELECT o.tenant_id, o.company_id, o._key AS order_guid,
    CASE WHEN LENGTH(o.customer_guid) <= 64 THEN NULLIF(LOWER(o.customer_guid), '') END AS customer_guid,
    o.external_id, o.destination, o.order_type, o.guest_table, o.server_name, o.is_priority,
    COALESCE(i.item_count, 0) AS item_count,
    COALESCE(i.done_count, 0) AS done_item_count,
    COALESCE(v.voided_count, 0) AS voided_item_count,
    CASE WHEN NOT o.is_voided AND i.done_count = i.item_count THEN i.done_at END AS done_at,
    CASE WHEN NOT o.is_voided AND i.done_count = i.item_count THEN i.done_at_local END AS done_at_local,
    CASE WHEN NOT o.is_voided AND i.prepared_count = i.item_count THEN i.prep_seconds END AS prep_seconds,
    CASE WHEN NOT o.is_voided AND i.done_count = i.item_count THEN i.ticket_seconds END AS ticket_seconds,
    COALESCE(r.recall_count, 0) AS recall_count,
    o.is_voided, o.is_purged, o.is_deleted, o.create_time, o.create_local_time, o.update_time
FROM order_facts AS o
LEFT JOIN (
    SELECT tenant_id, order_guid,
        COUNT(*) AS item_count, COUNT(prepared_at_local) AS prepared_count, COUNT(done_at_local) AS done_count,
        MAX(done_at) AS done_at,
        MAX(CASE WHEN done_at = last_done_at OR done_at IS NULL THEN done_at_local END) AS done_at_local,
        MAX(prep_seconds) AS prep_seconds, MAX(ticket_seconds) AS ticket_seconds
    FROM (
        SELECT tenant_id, order_guid, prepared_at_local, done_at, done_at_local, prep_seconds, ticket_seconds,
            MAX(done_at) OVER (PARTITION BY tenant_id, order_guid) AS last_done_at
        FROM built_kitchen_order_items
        WHERE NOT is_voided
    ) AS counted
    GROUP BY tenant_id, order_guid
) AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o._key
LEFT JOIN (
    SELECT tenant_id, _parent_key, COUNT(*) AS voided_count FROM item_facts WHERE is_voided GROUP BY 1, 2
) AS v ON v.tenant_id = o.tenant_id AND v._parent_key = o._key
LEFT JOIN (
    SELECT b.tenant_id, b.order_guid, COUNT(*) AS recall_count
    FROM (SELECT DISTINCT tenant_id, order_guid, _key FROM bump_facts WHERE item_key IS NOT NULL) AS b
    JOIN bump_changes AS c ON c.tenant_id = b.tenant_id AND c._key = b._key AND c.is_recall
    GROUP BY 1, 2
) AS r ON r.tenant_id = o.tenant_id AND r.order_guid = o._key
) AS particular
JOIN (
    SELECT tenant_id,
        CAST(SPLIT_PART(day_starts_at, ':', 1) AS INTEGER) * 3600 + CAST(SPLIT_PART(day_starts_at, ':', 2) AS INTEGER) *
        60
            AS day_start
    FROM curated.tenants
) AS t ON t.tenant_id = particular.tenant_id
) AS own;

CREATE TEMP TABLE differing_kitchen_orders AS
SELECT COALESCE(b.tenant_id, c.tenant_id) AS tenant_id, COALESCE(b.order_guid, c.order_guid) AS row_key,
    MAX(c._kds_day) AS old_day, MAX(b._kds_day) AS new_day, COUNT(b.tenant_id) AS new_rows
FROM (SELECT built.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day FROM built_kitchen_orders AS built) AS b
FULL JOIN (
    SELECT stored.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day
    FROM curated.kitchen_orders AS stored
    JOIN affected_orders AS a ON a.tenant_id = stored.tenant_id AND a.row_key = stored.order_guid
    WHERE stored.tenant_id IN ('<tenants>') AND TRUE
) AS c ON c.tenant_id = b.tenant_id AND c.order_guid = b.order_guid
GROUP BY 1, 2
HAVING BOOL_OR(
    b.tenant_id IS NULL OR c.tenant_id IS NULL OR b.tenant_id NOT IN ('<tenants>')
    OR b.tenant_id <> c.tenant_id OR (b.tenant_id IS NULL) <> (c.tenant_id IS NULL)
    OR b.company_id <> c.company_id OR (b.company_id IS NULL) <> (c.company_id IS NULL)
    OR b.order_guid <> c.order_guid OR (b.order_guid IS NULL) <> (c.order_guid IS NULL)
    OR b.customer_guid <> c.customer_guid OR (b.customer_guid IS NULL) <> (c.customer_guid IS NULL)
    OR b.external_id <> c.external_id OR (b.external_id IS NULL) <> (c.external_id IS NULL)
    OR LENGTH(b.external_id) <> LENGTH(c.external_id)
    OR b.destination <> c.destination OR (b.destination IS NULL) <> (c.destination IS NULL)
    OR LENGTH(b.destination) <> LENGTH(c.destination)
    OR b.order_type <> c.order_type OR (b.order_type IS NULL) <> (c.order_type IS NULL)
    OR LENGTH(b.order_type) <> LENGTH(c.order_type)
    OR b.guest_table <> c.guest_table OR (b.guest_table IS NULL) <> (c.guest_table IS NULL)
    OR LENGTH(b.guest_table) <> LENGTH(c.guest_table)
    OR b.server_name <> c.server_name OR (b.server_name IS NULL) <> (c.server_name IS NULL)
    OR LENGTH(b.server_name) <> LENGTH(c.server_name)
    OR b.is_priority <> c.is_priority OR (b.is_priority IS NULL) <> (c.is_priority IS NULL)
    OR b.item_count <> c.item_count OR (b.item_count IS NULL) <> (c.item_count IS NULL)
    OR b.done_item_count <> c.done_item_count OR (b.done_item_count IS NULL) <> (c.done_item_count IS NULL)
    OR b.voided_item_count <> c.voided_item_count OR (b.voided_item_count IS NULL) <> (c.voided_item_count IS NULL)
    OR b.done_at <> c.done_at OR (b.done_at IS NULL) <> (c.done_at IS NULL)
    OR b.done_at_local <> c.done_at_local OR (b.done_at_local IS NULL) <> (c.done_at_local IS NULL)
    OR b.prep_seconds <> c.prep_seconds OR (b.prep_seconds IS NULL) <> (c.prep_seconds IS NULL)
    OR b.ticket_seconds <> c.ticket_seconds OR (b.ticket_seconds IS NULL) <> (c.ticket_seconds IS NULL)
    OR b.recall_count <> c.recall_count OR (b.recall_count IS NULL) <> (c.recall_count IS NULL)
    OR b.is_voided <> c.is_voided OR (b.is_voided IS NULL) <> (c.is_voided IS NULL)
    OR b.is_purged <> c.is_purged OR (b.is_purged IS NULL) <> (c.is_purged IS NULL)
    OR b.business_date <> c.business_date OR (b.business_date IS NULL) <> (c.business_date IS NULL)
    OR b.created_at <> c.created_at OR (b.created_at IS NULL) <> (c.created_at IS NULL)
    OR b.created_at_local <> c.created_at_local OR (b.created_at_local IS NULL) <> (c.created_at_local IS NULL)
    OR b.updated_at <> c.updated_at OR (b.updated_at IS NULL) <> (c.updated_at IS NULL)
    OR b.is_deleted <> c.is_deleted OR (b.is_deleted IS NULL) <> (c.is_deleted IS NULL)
    OR b.source_system <> c.source_system OR (b.source_system IS NULL) <> (c.source_system IS NULL)
);

DELETE FROM curated.kitchen_orders
USING differing_kitchen_orders AS d
WHERE curated.kitchen_orders.tenant_id IN ('<tenants>') AND TRUE
    AND curated.kitchen_orders.tenant_id = d.tenant_id AND curated.kitchen_orders.order_guid = d.row_key AND d.old_day
        IS NOT NULL;

INSERT INTO curated.kitchen_orders (tenant_id, company_id, order_guid, customer_guid, external_id, destination,
        order_type, guest_table, server_name, is_priority, item_count, done_item_count, voided_item_count, done_at,
        done_at_local, prep_seconds, ticket_seconds, recall_count, is_voided, is_purged, business_date, created_at,
        created_at_local, updated_at, is_deleted, source_system, curated_batch_id, curated_revision)
SELECT b.*, '<id>', <revision>
FROM built_kitchen_orders AS b
JOIN differing_kitchen_orders AS d ON d.tenant_id = b.tenant_id AND d.row_key = b.order_guid;

CREATE TEMP TABLE built_kitchen_item_status_events AS
SELECT own.tenant_id AS tenant_id, own.company_id AS company_id, own.bump_guid AS bump_guid, own.item_guid AS item_guid,
        own.order_guid AS order_guid, own.status AS status, own.status_name AS status_name, own.is_current AS
        is_current, own.station AS station, own.occurred_at AS occurred_at, own.occurred_at_local AS occurred_at_local,
        own.business_date AS business_date, own.created_at AS created_at, own.created_at_local AS created_at_local,
        own.updated_at AS updated_at, own.is_deleted AS is_deleted, own.source_system AS source_system
FROM (
SELECT particular.*,
    CAST(TIMESTAMP '1970-01-01' + CAST(COALESCE(create_local_time - t.day_start, create_time) AS FLOAT8) * INTERVAL '1
        second' AS DATE) AS business_date,
    TIMESTAMP '1970-01-01' + CAST(create_time AS FLOAT8) * INTERVAL '1 second' AS created_at,
    TIMESTAMP '1970-01-01' + CAST(create_local_time AS FLOAT8) * INTERVAL '1 second' AS created_at_local,
    TIMESTAMP '1970-01-01' + CAST(update_time AS FLOAT8) * INTERVAL '1 second' AS updated_at,
    CAST('kds_cdc' AS VARCHAR) AS source_system
FROM (
SELECT e.*, CASE status WHEN 0 THEN 'new' WHEN 1 THEN 'prepared' WHEN 2 THEN 'done' ELSE 'other' END AS status_name,
    NULLIF(CASE status WHEN 1 THEN prepared_device_id WHEN 2 THEN done_device_id END, '0') AS station,
    TIMESTAMP '1970-01-01' + CAST(CASE status WHEN 0 THEN create_time WHEN 1 THEN prepared_time WHEN 2 THEN done_time
        ELSE update_time END AS FLOAT8) * INTERVAL '1 second' AS occurred_at,
    TIMESTAMP '1970-01-01' + CAST(CASE status WHEN 0 THEN create_local_time WHEN 1 THEN prepared_local_time WHEN 2 THEN
        done_local_time ELSE update_time + COALESCE(done_local_time - done_time, prepared_local_time - prepared_time,
        utc_offset) END AS FLOAT8) * INTERVAL '1 second' AS occurred_at_local
FROM (
    SELECT b.tenant_id, b.company_id, b._key AS bump_guid, b.item_guid, b.order_guid,
        COALESCE(other.status, b.status) AS status,
        other.status IS NULL AS is_current,
        b.is_deleted OR COALESCE(i.is_deleted, TRUE) AS is_deleted,
        b.prepared_device_id, b.prepared_time, b.prepared_local_time, b.done_device_id, b.done_time, b.done_local_time,
        b.utc_offset, b.create_time, b.create_local_time, b.update_time
    FROM bump_facts AS b
    LEFT JOIN built_kitchen_order_items AS i ON i.tenant_id = b.tenant_id AND i.item_guid = b.item_guid
    CROSS JOIN (SELECT CAST(NULL AS BIGINT) AS status UNION ALL SELECT 1 UNION ALL SELECT 2) AS other
    WHERE other.status IS NULL
        OR (other.status <> COALESCE(b.status, 0)
            AND CASE other.status WHEN 1 THEN b.prepared_local_time ELSE b.done_local_time END IS NOT NULL)
) AS e
) AS particular
JOIN (
    SELECT tenant_id,
        CAST(SPLIT_PART(day_starts_at, ':', 1) AS INTEGER) * 3600 + CAST(SPLIT_PART(day_starts_at, ':', 2) AS INTEGER) *
        60
            AS day_start
    FROM curated.tenants
) AS t ON t.tenant_id = particular.tenant_id
) AS own;

CREATE TEMP TABLE differing_kitchen_item_status_events AS
SELECT COALESCE(b.tenant_id, c.tenant_id) AS tenant_id, COALESCE(b.bump_guid, c.bump_guid) AS row_key,
    MAX(c._kds_day) AS old_day, MAX(b._kds_day) AS new_day, COUNT(b.tenant_id) AS new_rows
FROM (SELECT built.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day FROM built_kitchen_item_status_events AS
        built) AS b
FULL JOIN (
    SELECT stored.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day
    FROM curated.kitchen_item_status_events AS stored
    JOIN affected_item_bumps AS a ON a.tenant_id = stored.tenant_id AND a.row_key = stored.bump_guid
    WHERE stored.tenant_id IN ('<tenants>') AND TRUE
) AS c ON c.tenant_id = b.tenant_id AND c.bump_guid = b.bump_guid
    AND COALESCE(CAST(c.item_guid AS VARCHAR), '') = COALESCE(CAST(b.item_guid AS VARCHAR), '')
    AND COALESCE(CAST(c.status AS VARCHAR), '') = COALESCE(CAST(b.status AS VARCHAR), '')
GROUP BY 1, 2
HAVING BOOL_OR(
    b.tenant_id IS NULL OR c.tenant_id IS NULL OR b.tenant_id NOT IN ('<tenants>')
    OR b.tenant_id <> c.tenant_id OR (b.tenant_id IS NULL) <> (c.tenant_id IS NULL)
    OR b.company_id <> c.company_id OR (b.company_id IS NULL) <> (c.company_id IS NULL)
    OR b.bump_guid <> c.bump_guid OR (b.bump_guid IS NULL) <> (c.bump_guid IS NULL)
    OR b.item_guid <> c.item_guid OR (b.item_guid IS NULL) <> (c.item_guid IS NULL)
    OR b.order_guid <> c.order_guid OR (b.order_guid IS NULL) <> (c.order_guid IS NULL)
    OR b.status <> c.status OR (b.status IS NULL) <> (c.status IS NULL)
    OR b.status_name <> c.status_name OR (b.status_name IS NULL) <> (c.status_name IS NULL)
    OR b.is_current <> c.is_current OR (b.is_current IS NULL) <> (c.is_current IS NULL)
    OR b.station <> c.station OR (b.station IS NULL) <> (c.station IS NULL)
    OR LENGTH(b.station) <> LENGTH(c.station)
    OR b.occurred_at <> c.occurred_at OR (b.occurred_at IS NULL) <> (c.occurred_at IS NULL)
    OR b.occurred_at_local <> c.occurred_at_local OR (b.occurred_at_local IS NULL) <> (c.occurred_at_local IS NULL)
    OR b.business_date <> c.business_date OR (b.business_date IS NULL) <> (c.business_date IS NULL)
    OR b.created_at <> c.created_at OR (b.created_at IS NULL) <> (c.created_at IS NULL)
    OR b.created_at_local <> c.created_at_local OR (b.created_at_local IS NULL) <> (c.created_at_local IS NULL)
    OR b.updated_at <> c.updated_at OR (b.updated_at IS NULL) <> (c.updated_at IS NULL)
    OR b.is_deleted <> c.is_deleted OR (b.is_deleted IS NULL) <> (c.is_deleted IS NULL)
    OR b.source_system <> c.source_system OR (b.source_system IS NULL) <> (c.source_system IS NULL)
);

DELETE FROM curated.kitchen_item_status_events
USING differing_kitchen_item_status_events AS d
WHERE curated.kitchen_item_status_events.tenant_id IN ('<tenants>') AND TRUE
    AND curated.kitchen_item_status_events.tenant_id = d.tenant_id AND curated.kitchen_item_status_events.bump_guid =
        d.row_key AND d.old_day IS NOT NULL;

INSERT INTO curated.kitchen_item_status_events (tenant_id, company_id, bump_guid, item_guid, order_guid, status,
        status_name, is_current, station, occurred_at, occurred_at_local, business_date, created_at, created_at_local,
        updated_at, is_deleted, source_system, curated_batch_id, curated_revision)
SELECT b.*, '<id>', <revision>
FROM built_kitchen_item_status_events AS b
JOIN differing_kitchen_item_status_events AS d ON d.tenant_id = b.tenant_id AND d.row_key = b.bump_guid;

CREATE TEMP TABLE built_item_status_changes AS
SELECT own.tenant_id AS tenant_id, own.company_id AS company_id, own.bump_guid AS bump_guid, own.item_guid AS item_guid,
        own.order_guid AS order_guid, own.change_number AS change_number, own.status AS status, own.status_name AS
        status_name, own.previous_status AS previous_status, own.is_recall AS is_recall, own.station AS station,
        own.station_name AS station_name, own.occurred_at AS occurred_at, own.occurred_at_local AS occurred_at_local,
        own.is_voided AS is_voided, own.business_date AS business_date, own.created_at AS created_at,
        own.created_at_local AS created_at_local, own.updated_at AS updated_at, own.is_deleted AS is_deleted,
        own.source_system AS source_system
FROM (
SELECT particular.*,
    CAST(TIMESTAMP '1970-01-01' + CAST(COALESCE(create_local_time - t.day_start, create_time) AS FLOAT8) * INTERVAL '1
        second' AS DATE) AS business_date,
    TIMESTAMP '1970-01-01' + CAST(create_time AS FLOAT8) * INTERVAL '1 second' AS created_at,
    TIMESTAMP '1970-01-01' + CAST(create_local_time AS FLOAT8) * INTERVAL '1 second' AS created_at_local,
    TIMESTAMP '1970-01-01' + CAST(update_time AS FLOAT8) * INTERVAL '1 second' AS updated_at,
    CAST('kds_cdc' AS VARCHAR) AS source_system
FROM (
SELECT timed.*, CASE status WHEN 0 THEN 'new' WHEN 1 THEN 'prepared' WHEN 2 THEN 'done' ELSE 'other' END AS status_name,
    TIMESTAMP '1970-01-01' + CAST(COALESCE(utc_time, written_time) AS FLOAT8) * INTERVAL '1 second' AS occurred_at,
    TIMESTAMP '1970-01-01' + CAST(COALESCE(local_time, written_time + COALESCE(
    CASE WHEN written_time >= LEAD(utc_time - MOD(local_time, 3600)) OVER (PARTITION BY tenant_id, bump_guid, item_guid
        ORDER BY change_number)
        THEN LEAD(local_time - utc_time) OVER (PARTITION BY tenant_id, bump_guid, item_guid ORDER BY change_number) END,
    LAG(local_time - utc_time) OVER (PARTITION BY tenant_id, bump_guid, item_guid ORDER BY change_number),
    utc_offset)) AS FLOAT8) * INTERVAL '1 second' AS occurred_at_local
FROM (
    SELECT linked.*, (local_time - utc_offset) + COALESCE(
    CASE WHEN (local_time - utc_offset) NOT BETWEEN ordered_time - 120 AND written_time + 120
        OR (TRUE AND FLOOR((local_time + 7200) / 86400.0) > FLOOR((ordered_time + utc_offset - 14400) / 86400.0))
        THEN CASE     WHEN written_time - (local_time - utc_offset) BETWEEN 3480 AND 3720 THEN 3600
    WHEN written_time - (local_time - utc_offset) BETWEEN -3720 AND -3480 THEN -3600
    WHEN written_time - (local_time - utc_offset) BETWEEN 1680 AND 1920 THEN 1800
    WHEN written_time - (local_time - utc_offset) BETWEEN -1920 AND -1680 THEN -1800
 END END,
    CASE WHEN (local_time - utc_offset) BETWEEN ordered_time - 120 AND written_time + 120 THEN 0
        WHEN (local_time - utc_offset) + 3600 BETWEEN ordered_time - 120 AND written_time + 120 THEN 3600
        WHEN (local_time - utc_offset) - 3600 BETWEEN ordered_time - 120 AND written_time + 120 THEN -3600 END,
    0) AS utc_time
    FROM (
        SELECT b.tenant_id, b.company_id, b._key AS bump_guid, b.item_guid, b.order_guid,
            c.change_number, c.status, c.previous_status, c.is_recall, c.local_time, c.written_time,
            i.station, i.station_name,
            b.is_voided OR COALESCE(i.is_voided, TRUE) OR COALESCE(o.is_voided, TRUE) AS is_voided,
            b.is_deleted OR COALESCE(i.is_deleted, TRUE) AS is_deleted,
            b.utc_offset, b.ordered_time, b.create_time, b.create_local_time, b.update_time
        FROM bump_facts AS b
        JOIN bump_changes AS c ON c.tenant_id = b.tenant_id AND c._key = b._key
        LEFT JOIN built_kitchen_order_items AS i ON i.tenant_id = b.tenant_id AND i.item_guid = b.item_guid
        LEFT JOIN built_kitchen_orders AS o ON o.tenant_id = b.tenant_id AND o.order_guid = b.order_guid
    ) AS linked
) AS timed
) AS particular
JOIN (
    SELECT tenant_id,
        CAST(SPLIT_PART(day_starts_at, ':', 1) AS INTEGER) * 3600 + CAST(SPLIT_PART(day_starts_at, ':', 2) AS INTEGER) *
        60
            AS day_start
    FROM curated.tenants
) AS t ON t.tenant_id = particular.tenant_id
) AS own;

CREATE TEMP TABLE differing_item_status_changes AS
SELECT COALESCE(b.tenant_id, c.tenant_id) AS tenant_id, COALESCE(b.bump_guid, c.bump_guid) AS row_key,
    MAX(c._kds_day) AS old_day, MAX(b._kds_day) AS new_day, COUNT(b.tenant_id) AS new_rows
FROM (SELECT built.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day FROM built_item_status_changes AS built) AS
        b
FULL JOIN (
    SELECT stored.*, COALESCE(business_date, DATE '1970-01-01') AS _kds_day
    FROM curated.item_status_changes AS stored
    JOIN affected_item_bumps AS a ON a.tenant_id = stored.tenant_id AND a.row_key = stored.bump_guid
    WHERE stored.tenant_id IN ('<tenants>') AND TRUE
) AS c ON c.tenant_id = b.tenant_id AND c.bump_guid = b.bump_guid
    AND COALESCE(CAST(c.item_guid AS VARCHAR), '') = COALESCE(CAST(b.item_guid AS VARCHAR), '')
    AND COALESCE(CAST(c.change_number AS VARCHAR), '') = COALESCE(CAST(b.change_number AS VARCHAR), '')
GROUP BY 1, 2
HAVING BOOL_OR(
    b.tenant_id IS NULL OR c.tenant_id IS NULL OR b.tenant_id NOT IN ('<tenants>')
    OR b.tenant_id <> c.tenant_id OR (b.tenant_id IS NULL) <> (c.tenant_id IS NULL)
    OR b.company_id <> c.company_id OR (b.company_id IS NULL) <> (c.company_id IS NULL)
    OR b.bump_guid <> c.bump_guid OR (b.bump_guid IS NULL) <> (c.bump_guid IS NULL)
    OR b.item_guid <> c.item_guid OR (b.item_guid IS NULL) <> (c.item_guid IS NULL)
    OR b.order_guid <> c.order_guid OR (b.order_guid IS NULL) <> (c.order_guid IS NULL)
    OR b.change_number <> c.change_number OR (b.change_number IS NULL) <> (c.change_number IS NULL)
    OR b.status <> c.status OR (b.status IS NULL) <> (c.status IS NULL)
    OR b.status_name <> c.status_name OR (b.status_name IS NULL) <> (c.status_name IS NULL)
    OR b.previous_status <> c.previous_status OR (b.previous_status IS NULL) <> (c.previous_status IS NULL)
    OR b.is_recall <> c.is_recall OR (b.is_recall IS NULL) <> (c.is_recall IS NULL)
    OR b.station <> c.station OR (b.station IS NULL) <> (c.station IS NULL)
    OR LENGTH(b.station) <> LENGTH(c.station)
    OR b.station_name <> c.station_name OR (b.station_name IS NULL) <> (c.station_name IS NULL)
    OR LENGTH(b.station_name) <> LENGTH(c.station_name)
    OR b.occurred_at <> c.occurred_at OR (b.occurred_at IS NULL) <> (c.occurred_at IS NULL)
    OR b.occurred_at_local <> c.occurred_at_local OR (b.occurred_at_local IS NULL) <> (c.occurred_at_local IS NULL)
    OR b.is_voided <> c.is_voided OR (b.is_voided IS NULL) <> (c.is_voided IS NULL)
    OR b.business_date <> c.business_date OR (b.business_date IS NULL) <> (c.business_date IS NULL)
    OR b.created_at <> c.created_at OR (b.created_at IS NULL) <> (c.created_at IS NULL)
    OR b.created_at_local <> c.created_at_local OR (b.created_at_local IS NULL) <> (c.created_at_local IS NULL)
    OR b.updated_at <> c.updated_at OR (b.updated_at IS NULL) <> (c.updated_at IS NULL)
    OR b.is_deleted <> c.is_deleted OR (b.is_deleted IS NULL) <> (c.is_deleted IS NULL)
    OR b.source_system <> c.source_system OR (b.source_system IS NULL) <> (c.source_system IS NULL)
);

DELETE FROM curated.item_status_changes
USING differing_item_status_changes AS d
WHERE curated.item_status_changes.tenant_id IN ('<tenants>') AND TRUE
    AND curated.item_status_changes.tenant_id = d.tenant_id AND curated.item_status_changes.bump_guid = d.row_key AND
        d.old_day IS NOT NULL;

INSERT INTO curated.item_status_changes (tenant_id, company_id, bump_guid, item_guid, order_guid, change_number, status,
        status_name, previous_status, is_recall, station, station_name, occurred_at, occurred_at_local, is_voided,
        business_date, created_at, created_at_local, updated_at, is_deleted, source_system, curated_batch_id,
        curated_revision)
SELECT b.*, '<id>', <revision>
FROM built_item_status_changes AS b
JOIN differing_item_status_changes AS d ON d.tenant_id = b.tenant_id AND d.row_key = b.bump_guid;

CREATE TEMP TABLE affected_devices AS
SELECT DISTINCT tenant_id, row_key FROM changed WHERE entity = 'devices';

CREATE TEMP TABLE built_devices AS
SELECT own.tenant_id AS tenant_id, own.company_id AS company_id, own.is_deleted AS is_deleted, own._key AS _key,
        own._business_date AS _business_date, s."guid" AS "guid", s."store_guid" AS "store_guid", s."id" AS "id",
        s."name" AS "name", s."function" AS "function", s."update_time" AS "update_time"
FROM (
SELECT s.tenant_id, s.company_id, s._key,
    s.is_deleted, s._created_on AS _business_date
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, _op, _position, _source_at, _deleted,
        _unseen, _revision, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) AS _soft_deleted,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CAST(TIMESTAMP
        '1970-01-01' + CAST(CASE WHEN CAST(NULL AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST(NULL AS
        BIGINT) END AS FLOAT8) * INTERVAL '1 second' AS DATE) AS _created_on FROM staging.kds_devices WHERE tenant_id IN
        ('<tenants>')) AS s
JOIN affected_devices AS a ON a.tenant_id = s.tenant_id AND a.row_key = s._key
) AS own
JOIN staging.kds_devices AS s
    ON s.tenant_id = own.tenant_id AND s._key = own._key AND s.tenant_id IN ('<tenants>');

CREATE TEMP TABLE differing_devices AS
SELECT COALESCE(b.tenant_id, c.tenant_id) AS tenant_id, COALESCE(b._key, c._key) AS row_key,
    MAX(c._kds_day) AS old_day, MAX(b._kds_day) AS new_day, COUNT(b.tenant_id) AS new_rows
FROM (SELECT built.*, COALESCE(_business_date, DATE '1970-01-01') AS _kds_day FROM built_devices AS built) AS b
FULL JOIN (
    SELECT stored.*, COALESCE(_business_date, DATE '1970-01-01') AS _kds_day
    FROM curated.devices AS stored
    JOIN affected_devices AS a ON a.tenant_id = stored.tenant_id AND a.row_key = stored._key
    WHERE stored.tenant_id IN ('<tenants>') AND TRUE
) AS c ON c.tenant_id = b.tenant_id AND c._key = b._key
GROUP BY 1, 2
HAVING BOOL_OR(
    b.tenant_id IS NULL OR c.tenant_id IS NULL OR b.tenant_id NOT IN ('<tenants>')
    OR b.tenant_id <> c.tenant_id OR (b.tenant_id IS NULL) <> (c.tenant_id IS NULL)
    OR b.company_id <> c.company_id OR (b.company_id IS NULL) <> (c.company_id IS NULL)
    OR b.is_deleted <> c.is_deleted OR (b.is_deleted IS NULL) <> (c.is_deleted IS NULL)
    OR b._key <> c._key OR (b._key IS NULL) <> (c._key IS NULL)
    OR b._business_date <> c._business_date OR (b._business_date IS NULL) <> (c._business_date IS NULL)
    OR b."guid" <> c."guid" OR (b."guid" IS NULL) <> (c."guid" IS NULL)
    OR LENGTH(b."guid") <> LENGTH(c."guid")
    OR b."store_guid" <> c."store_guid" OR (b."store_guid" IS NULL) <> (c."store_guid" IS NULL)
    OR LENGTH(b."store_guid") <> LENGTH(c."store_guid")
    OR b."id" <> c."id" OR (b."id" IS NULL) <> (c."id" IS NULL)
    OR b."name" <> c."name" OR (b."name" IS NULL) <> (c."name" IS NULL)
    OR LENGTH(b."name") <> LENGTH(c."name")
    OR b."function" <> c."function" OR (b."function" IS NULL) <> (c."function" IS NULL)
    OR LENGTH(b."function") <> LENGTH(c."function")
    OR b."update_time" <> c."update_time" OR (b."update_time" IS NULL) <> (c."update_time" IS NULL)
);

DELETE FROM curated.devices
USING differing_devices AS d
WHERE curated.devices.tenant_id IN ('<tenants>') AND TRUE
    AND curated.devices.tenant_id = d.tenant_id AND curated.devices._key = d.row_key AND d.old_day IS NOT NULL;

INSERT INTO curated.devices (tenant_id, company_id, is_deleted, _key, _business_date, "guid", "store_guid", "id",
        "name", "function", "update_time", curated_batch_id, curated_revision)
SELECT b.*, '<id>', <revision>
FROM built_devices AS b
JOIN differing_devices AS d ON d.tenant_id = b.tenant_id AND d.row_key = b._key;

CREATE TEMP TABLE touched_days AS
SELECT tenant_id, table_name, dt, SUM(new_rows) AS new_rows
FROM (
    SELECT tenant_id, CAST('customers' AS VARCHAR) AS table_name, new_day AS dt, new_rows FROM differing_customers
    UNION ALL
    SELECT tenant_id, 'customers', old_day, 0 FROM differing_customers
    UNION ALL
    SELECT tenant_id, CAST('kitchen_order_items' AS VARCHAR) AS table_name, new_day AS dt, new_rows FROM
        differing_kitchen_order_items
    UNION ALL
    SELECT tenant_id, 'kitchen_order_items', old_day, 0 FROM differing_kitchen_order_items
    UNION ALL
    SELECT tenant_id, CAST('kitchen_orders' AS VARCHAR) AS table_name, new_day AS dt, new_rows FROM
        differing_kitchen_orders
    UNION ALL
    SELECT tenant_id, 'kitchen_orders', old_day, 0 FROM differing_kitchen_orders
    UNION ALL
    SELECT tenant_id, CAST('kitchen_item_status_events' AS VARCHAR) AS table_name, new_day AS dt, new_rows FROM
        differing_kitchen_item_status_events
    UNION ALL
    SELECT tenant_id, 'kitchen_item_status_events', old_day, 0 FROM differing_kitchen_item_status_events
    UNION ALL
    SELECT tenant_id, CAST('item_status_changes' AS VARCHAR) AS table_name, new_day AS dt, new_rows FROM
        differing_item_status_changes
    UNION ALL
    SELECT tenant_id, 'item_status_changes', old_day, 0 FROM differing_item_status_changes
    UNION ALL
    SELECT tenant_id, CAST('devices' AS VARCHAR) AS table_name, new_day AS dt, new_rows FROM differing_devices
    UNION ALL
    SELECT tenant_id, 'devices', old_day, 0 FROM differing_devices
) AS touched
WHERE dt IS NOT NULL
GROUP BY 1, 2, 3;

INSERT INTO kds_meta.changed_days SELECT tenant_id, table_name, dt FROM touched_days;

DELETE FROM curated.day_revisions
USING touched_days AS d
WHERE curated.day_revisions.tenant_id = d.tenant_id AND curated.day_revisions.table_name = d.table_name
    AND curated.day_revisions.dt = d.dt;

INSERT INTO curated.day_revisions (tenant_id, company_id, table_name, dt, curated_revision)
SELECT d.tenant_id, t.company_id, d.table_name, d.dt, <revision>
FROM touched_days AS d
JOIN curated.tenants AS t ON t.tenant_id = d.tenant_id;

SELECT tenant_id, table_name, SUM(new_rows) FROM touched_days GROUP BY 1, 2;

DELETE FROM kds_meta.changed_rows WHERE tenant_id IN ('<tenants>');

COMMIT;
