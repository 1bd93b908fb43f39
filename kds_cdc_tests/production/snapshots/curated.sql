SET statement_timeout TO 900000;

SELECT 1 FROM pg_tables WHERE schemaname = 'kds_meta' AND tablename = 'writer_lock';

SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale FROM
        information_schema.columns WHERE table_catalog = current_database() AND table_schema IN ('staging', 'curated',
        'kds_meta') ORDER BY ordinal_position;

SELECT 1 FROM kds_meta.format WHERE version > 1;

BEGIN;

LOCK kds_meta.writer_lock;

SELECT tenant_id, token FROM kds_meta.fences WHERE tenant_id IN ('<tenants>');

CREATE TEMP TABLE changed AS
SELECT tenant_id, entity, row_key FROM kds_meta.changed_rows WHERE tenant_id IN ('<tenants>');

INSERT INTO changed
SELECT b.tenant_id, 'items', b._parent_key
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, CAST("prepared_device_id" AS
        VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS done_device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, CASE WHEN CAST("done_local_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT) END AS done_local_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE WHEN
        CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("prepared_local_time" AS
        BIGINT) END AS prepared_local_time, CASE WHEN CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND
        100000000000 THEN CAST("status" AS BIGINT) END AS status, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_item_bumps WHERE tenant_id IN ('<tenants>')) AS b
JOIN changed AS c ON c.tenant_id = b.tenant_id AND c.row_key = b._key AND c.entity = 'item_bumps'
WHERE b._parent_key IS NOT NULL;

CREATE TEMP TABLE affected_customers AS
SELECT DISTINCT tenant_id, row_key FROM changed WHERE entity = 'customers';

CREATE TEMP TABLE affected_orders AS
SELECT tenant_id, row_key FROM changed WHERE entity = 'orders'
UNION
SELECT i.tenant_id, i._parent_key
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "external_id" AS external_id, "name" AS
        name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0,
        FALSE) OR _deleted AS is_deleted, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority,
        CAST("quantity" AS DOUBLE PRECISION) AS quantity, CASE WHEN CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_items WHERE tenant_id IN ('<tenants>')) AS i
JOIN changed AS c ON c.tenant_id = i.tenant_id AND c.row_key = i._key AND c.entity = 'items'
UNION
SELECT i.tenant_id, i._parent_key
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "external_id" AS external_id, "name" AS
        name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0,
        FALSE) OR _deleted AS is_deleted, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority,
        CAST("quantity" AS DOUBLE PRECISION) AS quantity, CASE WHEN CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_items WHERE tenant_id IN ('<tenants>')) AS i
JOIN changed AS c ON c.tenant_id = i.tenant_id AND c.row_key = i._bump_key AND c.entity = 'item_bumps';

CREATE TEMP TABLE affected_items AS
SELECT tenant_id, row_key FROM changed WHERE entity = 'items'
UNION
SELECT i.tenant_id, i._key
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "external_id" AS external_id, "name" AS
        name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0,
        FALSE) OR _deleted AS is_deleted, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority,
        CAST("quantity" AS DOUBLE PRECISION) AS quantity, CASE WHEN CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_items WHERE tenant_id IN ('<tenants>')) AS i
JOIN affected_orders AS a ON a.tenant_id = i.tenant_id AND a.row_key = i._parent_key
UNION
SELECT i.tenant_id, i._key
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "external_id" AS external_id, "name" AS
        name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0,
        FALSE) OR _deleted AS is_deleted, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority,
        CAST("quantity" AS DOUBLE PRECISION) AS quantity, CASE WHEN CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_items WHERE tenant_id IN ('<tenants>')) AS i
JOIN changed AS c ON c.tenant_id = i.tenant_id AND c.row_key = i._bump_key AND c.entity = 'item_bumps'
WHERE i._parent_key IS NULL;

CREATE TEMP TABLE affected_item_bumps AS
SELECT tenant_id, row_key FROM changed WHERE entity = 'item_bumps'
UNION
SELECT b.tenant_id, b._key
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, CAST("prepared_device_id" AS
        VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS done_device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, CASE WHEN CAST("done_local_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT) END AS done_local_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE WHEN
        CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("prepared_local_time" AS
        BIGINT) END AS prepared_local_time, CASE WHEN CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND
        100000000000 THEN CAST("status" AS BIGINT) END AS status, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_item_bumps WHERE tenant_id IN ('<tenants>')) AS b
JOIN affected_items AS a ON a.tenant_id = b.tenant_id AND a.row_key = COALESCE(b._parent_key, b._claimant_key)
UNION
SELECT i.tenant_id, i._bump_key
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "external_id" AS external_id, "name" AS
        name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0,
        FALSE) OR _deleted AS is_deleted, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority,
        CAST("quantity" AS DOUBLE PRECISION) AS quantity, CASE WHEN CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_items WHERE tenant_id IN ('<tenants>')) AS i
JOIN affected_items AS a ON a.tenant_id = i.tenant_id AND a.row_key = i._key;

CREATE TEMP TABLE bump_links AS
SELECT b.tenant_id, b._key AS bump_key, COALESCE(b._parent_key, i._key) AS item_key
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, CAST("prepared_device_id" AS
        VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS done_device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, CASE WHEN CAST("done_local_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT) END AS done_local_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE WHEN
        CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("prepared_local_time" AS
        BIGINT) END AS prepared_local_time, CASE WHEN CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND
        100000000000 THEN CAST("status" AS BIGINT) END AS status, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_item_bumps WHERE tenant_id IN ('<tenants>')) AS b
JOIN affected_item_bumps AS a ON a.tenant_id = b.tenant_id AND a.row_key = b._key
LEFT JOIN (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "external_id" AS external_id,
        "name" AS name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0,
        FALSE) OR _deleted AS is_deleted, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority,
        CAST("quantity" AS DOUBLE PRECISION) AS quantity, CASE WHEN CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_items WHERE tenant_id IN ('<tenants>')) AS i
    ON i.tenant_id = b.tenant_id AND i._bump_key = CASE WHEN b._parent_key IS NULL THEN b._key END;

INSERT INTO kds_meta.changed_days
SELECT DISTINCT c.tenant_id, 'customers', COALESCE(business_date, DATE '1970-01-01')
FROM curated.customers AS c
JOIN affected_customers AS a ON a.tenant_id = c.tenant_id AND a.row_key = c.customer_guid
WHERE c.tenant_id IN ('<tenants>');

DELETE FROM curated.customers
USING affected_customers AS a
WHERE curated.customers.tenant_id IN ('<tenants>')
    AND curated.customers.tenant_id = a.tenant_id
    AND curated.customers.customer_guid = a.row_key;

INSERT INTO curated.customers (tenant_id, company_id, customer_guid, external_id, name, phone, email, address, address2,
        city, state, zip, country, business_date, created_at, created_at_local, updated_at, is_deleted, source_system,
        curated_batch_id)
SELECT tenant_id, company_id, customer_guid, external_id, name, phone, email, address, address2, city, state, zip,
        country, business_date, created_at, created_at_local, updated_at, is_deleted, source_system, curated_batch_id
FROM (
    SELECT built.*,
        CAST(TIMESTAMP '1970-01-01' + CAST(COALESCE(create_local_time, create_time) AS FLOAT8) * INTERVAL '1 second' AS
        DATE) AS business_date,
        TIMESTAMP '1970-01-01' + CAST(create_time AS FLOAT8) * INTERVAL '1 second' AS created_at,
        TIMESTAMP '1970-01-01' + CAST(create_local_time AS FLOAT8) * INTERVAL '1 second' AS created_at_local,
        TIMESTAMP '1970-01-01' + CAST(update_time AS FLOAT8) * INTERVAL '1 second' AS updated_at,
        CAST('kds_cdc' AS VARCHAR) AS source_system,
        CAST('<id>' AS VARCHAR) AS curated_batch_id
    FROM (
SELECT c.tenant_id, c.company_id, c._key AS customer_guid,
    c.external_id, c.name, c.phone, c.email, c.address, c.address2, c.city, c.state, c.zip, c.country,
    c.is_deleted, c.create_time, c.create_local_time, c.update_time
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "external_id" AS external_id, "name" AS
        name, "phone" AS phone, "email" AS email, "address" AS address, "address2" AS address2, "city" AS city, "state"
        AS state, "zip" AS zip, "country" AS country, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("create_time"
        AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END AS create_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE WHEN
        CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS
        update_time, CASE WHEN CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_local_time" AS BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END END AS utc_offset FROM staging.kds_customers WHERE tenant_id IN ('<tenants>'))
        AS c
JOIN affected_customers AS a ON a.tenant_id = c.tenant_id AND a.row_key = c._key
    ) AS built
) AS completed;

INSERT INTO kds_meta.changed_days
SELECT DISTINCT tenant_id, 'customers', COALESCE(business_date, DATE '1970-01-01')
FROM curated.customers
WHERE tenant_id IN ('<tenants>') AND curated_batch_id = '<id>';

INSERT INTO kds_meta.changed_days
SELECT DISTINCT c.tenant_id, 'kitchen_order_items', COALESCE(business_date, DATE '1970-01-01')
FROM curated.kitchen_order_items AS c
JOIN affected_items AS a ON a.tenant_id = c.tenant_id AND a.row_key = c.item_guid
WHERE c.tenant_id IN ('<tenants>');

DELETE FROM curated.kitchen_order_items
USING affected_items AS a
WHERE curated.kitchen_order_items.tenant_id IN ('<tenants>')
    AND curated.kitchen_order_items.tenant_id = a.tenant_id
    AND curated.kitchen_order_items.item_guid = a.row_key;

INSERT INTO curated.kitchen_order_items (tenant_id, company_id, item_guid, order_guid, external_id, name, category,
        quantity, is_priority, station, prepared_station, done_station, prepared_at, prepared_at_local, done_at,
        done_at_local, prep_seconds, ticket_seconds, is_voided, business_date, created_at, created_at_local, updated_at,
        is_deleted, source_system, curated_batch_id)
SELECT tenant_id, company_id, item_guid, order_guid, external_id, name, category, quantity, is_priority, station,
        prepared_station, done_station, prepared_at, prepared_at_local, done_at, done_at_local, prep_seconds,
        ticket_seconds, is_voided, business_date, created_at, created_at_local, updated_at, is_deleted, source_system,
        curated_batch_id
FROM (
    SELECT built.*,
        CAST(TIMESTAMP '1970-01-01' + CAST(COALESCE(create_local_time, create_time) AS FLOAT8) * INTERVAL '1 second' AS
        DATE) AS business_date,
        TIMESTAMP '1970-01-01' + CAST(create_time AS FLOAT8) * INTERVAL '1 second' AS created_at,
        TIMESTAMP '1970-01-01' + CAST(create_local_time AS FLOAT8) * INTERVAL '1 second' AS created_at_local,
        TIMESTAMP '1970-01-01' + CAST(update_time AS FLOAT8) * INTERVAL '1 second' AS updated_at,
        CAST('kds_cdc' AS VARCHAR) AS source_system,
        CAST('<id>' AS VARCHAR) AS curated_batch_id
    FROM (
SELECT i.tenant_id, i.company_id, i._key AS item_guid, i._parent_key AS order_guid,
    i.external_id, i.name, i.category, i.quantity, i.is_priority,
    NULLIF(i.device_id, '0') AS station,
    NULLIF(b.prepared_device_id, '0') AS prepared_station,
    NULLIF(b.done_device_id, '0') AS done_station,
    TIMESTAMP '1970-01-01' + CAST(b.prepared_local_time - COALESCE(b.utc_offset, i.utc_offset, o.utc_offset) AS FLOAT8)
        * INTERVAL '1 second' AS prepared_at,
    TIMESTAMP '1970-01-01' + CAST(b.prepared_local_time AS FLOAT8) * INTERVAL '1 second' AS prepared_at_local,
    TIMESTAMP '1970-01-01' + CAST(b.done_local_time - COALESCE(b.utc_offset, i.utc_offset, o.utc_offset) AS FLOAT8) *
        INTERVAL '1 second' AS done_at,
    TIMESTAMP '1970-01-01' + CAST(b.done_local_time AS FLOAT8) * INTERVAL '1 second' AS done_at_local,
    b.prepared_local_time - COALESCE(o.create_local_time, o.create_time + COALESCE(b.utc_offset, i.utc_offset))
        AS prep_seconds,
    b.done_local_time - COALESCE(o.create_local_time, o.create_time + COALESCE(b.utc_offset, i.utc_offset))
        AS ticket_seconds,
    i.is_deleted AS is_voided,
    i.is_deleted OR COALESCE(o.is_deleted, TRUE) AS is_deleted,
    i.create_time, i.create_local_time, i.update_time
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "external_id" AS external_id, "name" AS
        name, "category" AS category, CAST("device_id" AS VARCHAR(65535)) AS device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0,
        FALSE) OR _deleted AS is_deleted, COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority,
        CAST("quantity" AS DOUBLE PRECISION) AS quantity, CASE WHEN CAST("update_time" AS DOUBLE PRECISION) BETWEEN 1
        AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_items WHERE tenant_id IN ('<tenants>')) AS i
JOIN affected_items AS a ON a.tenant_id = i.tenant_id AND a.row_key = i._key
LEFT JOIN (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "customer_guid" AS customer_guid,
        "external_id" AS external_id, "destination" AS destination, "order_type" AS order_type, "guest_table" AS
        guest_table, "server_name" AS server_name, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END AS create_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted,
        COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, CASE WHEN CAST("update_time" AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN
        CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time"
        AS BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_orders WHERE tenant_id IN ('<tenants>')) AS o ON o.tenant_id = i.tenant_id AND
        o._key = i._parent_key
LEFT JOIN (
    SELECT tenant_id, item_key,
        MAX(last_prepared) AS prepared_local_time,
        MAX(CASE WHEN prepared_local_time = last_prepared THEN prepared_device_id END) AS prepared_device_id,
        MAX(last_done) AS done_local_time,
        MAX(CASE WHEN status = 2 AND done_local_time = last_done THEN done_device_id END) AS done_device_id,
        MAX(utc_offset) AS utc_offset
    FROM (
        SELECT l.tenant_id, l.item_key, bump.status, bump.utc_offset,
            bump.prepared_local_time, bump.prepared_device_id, bump.done_local_time, bump.done_device_id,
            MAX(bump.prepared_local_time) OVER (PARTITION BY l.tenant_id, l.item_key) AS last_prepared,
            MAX(CASE WHEN bump.status = 2 THEN bump.done_local_time END) OVER (PARTITION BY l.tenant_id, l.item_key)
                AS last_done
        FROM bump_links AS l
        JOIN (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, CAST("prepared_device_id" AS
        VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS done_device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, CASE WHEN CAST("done_local_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT) END AS done_local_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE WHEN
        CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("prepared_local_time" AS
        BIGINT) END AS prepared_local_time, CASE WHEN CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND
        100000000000 THEN CAST("status" AS BIGINT) END AS status, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_item_bumps WHERE tenant_id IN ('<tenants>')) AS bump ON bump.tenant_id = l.tenant_id
        AND bump._key = l.bump_key
        WHERE NOT bump.is_deleted
    ) AS live
    GROUP BY tenant_id, item_key
) AS b ON b.tenant_id = i.tenant_id AND b.item_key = i._key
    ) AS built
) AS completed;

INSERT INTO kds_meta.changed_days
SELECT DISTINCT tenant_id, 'kitchen_order_items', COALESCE(business_date, DATE '1970-01-01')
FROM curated.kitchen_order_items
WHERE tenant_id IN ('<tenants>') AND curated_batch_id = '<id>';

INSERT INTO kds_meta.changed_days
SELECT DISTINCT c.tenant_id, 'kitchen_orders', COALESCE(business_date, DATE '1970-01-01')
FROM curated.kitchen_orders AS c
JOIN affected_orders AS a ON a.tenant_id = c.tenant_id AND a.row_key = c.order_guid
WHERE c.tenant_id IN ('<tenants>');

DELETE FROM curated.kitchen_orders
USING affected_orders AS a
WHERE curated.kitchen_orders.tenant_id IN ('<tenants>')
    AND curated.kitchen_orders.tenant_id = a.tenant_id
    AND curated.kitchen_orders.order_guid = a.row_key;

INSERT INTO curated.kitchen_orders (tenant_id, company_id, order_guid, customer_guid, external_id, destination,
        order_type, guest_table, server_name, is_priority, item_count, done_item_count, voided_item_count, done_at,
        done_at_local, prep_seconds, ticket_seconds, business_date, created_at, created_at_local, updated_at,
        is_deleted, source_system, curated_batch_id)
SELECT tenant_id, company_id, order_guid, customer_guid, external_id, destination, order_type, guest_table, server_name,
        is_priority, item_count, done_item_count, voided_item_count, done_at, done_at_local, prep_seconds,
        ticket_seconds, business_date, created_at, created_at_local, updated_at, is_deleted, source_system,
        curated_batch_id
FROM (
    SELECT built.*,
        CAST(TIMESTAMP '1970-01-01' + CAST(COALESCE(create_local_time, create_time) AS FLOAT8) * INTERVAL '1 second' AS
        DATE) AS business_date,
        TIMESTAMP '1970-01-01' + CAST(create_time AS FLOAT8) * INTERVAL '1 second' AS created_at,
        TIMESTAMP '1970-01-01' + CAST(create_local_time AS FLOAT8) * INTERVAL '1 second' AS created_at_local,
        TIMESTAMP '1970-01-01' + CAST(update_time AS FLOAT8) * INTERVAL '1 second' AS updated_at,
        CAST('kds_cdc' AS VARCHAR) AS source_system,
        CAST('<id>' AS VARCHAR) AS curated_batch_id
    FROM (
SELECT o.tenant_id, o.company_id, o._key AS order_guid,
    CASE WHEN LENGTH(o.customer_guid) <= 64 THEN NULLIF(LOWER(o.customer_guid), '') END AS customer_guid,
    o.external_id, o.destination, o.order_type, o.guest_table, o.server_name, o.is_priority,
    COALESCE(i.item_count, 0) AS item_count,
    COALESCE(i.done_count, 0) AS done_item_count,
    COALESCE(v.voided_count, 0) AS voided_item_count,
    CASE WHEN NOT o.is_deleted AND i.done_count = i.item_count THEN i.done_at END AS done_at,
    CASE WHEN NOT o.is_deleted AND i.done_count = i.item_count THEN i.done_at_local END AS done_at_local,
    CASE WHEN NOT o.is_deleted AND i.prepared_count = i.item_count THEN i.prep_seconds END AS prep_seconds,
    CASE WHEN NOT o.is_deleted AND i.done_count = i.item_count THEN i.ticket_seconds END AS ticket_seconds,
    o.is_deleted, o.create_time, o.create_local_time, o.update_time
FROM (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, "customer_guid" AS customer_guid,
        "external_id" AS external_id, "destination" AS destination, "order_type" AS order_type, "guest_table" AS
        guest_table, "server_name" AS server_name, CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND
        100000000000 THEN CAST("create_local_time" AS BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END AS create_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted,
        COALESCE(CAST("is_priority" AS DOUBLE PRECISION) <> 0, FALSE) AS is_priority, CASE WHEN CAST("update_time" AS
        DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN
        CASE WHEN CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time"
        AS BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_orders WHERE tenant_id IN ('<tenants>')) AS o
JOIN affected_orders AS a ON a.tenant_id = o.tenant_id AND a.row_key = o._key
LEFT JOIN (
    SELECT tenant_id, order_guid,
        COUNT(*) AS item_count, COUNT(prepared_at_local) AS prepared_count, COUNT(done_at_local) AS done_count,
        MAX(done_at) AS done_at, MAX(done_at_local) AS done_at_local,
        MAX(prep_seconds) AS prep_seconds, MAX(ticket_seconds) AS ticket_seconds
    FROM curated.kitchen_order_items
    WHERE tenant_id IN ('<tenants>') AND curated_batch_id = '<id>' AND NOT is_voided
    GROUP BY tenant_id, order_guid
) AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o._key
LEFT JOIN (
    SELECT tenant_id, order_guid, COUNT(*) AS voided_count
    FROM curated.kitchen_order_items
    WHERE tenant_id IN ('<tenants>') AND curated_batch_id = '<id>' AND is_voided
    GROUP BY tenant_id, order_guid
) AS v ON v.tenant_id = o.tenant_id AND v.order_guid = o._key
    ) AS built
) AS completed;

INSERT INTO kds_meta.changed_days
SELECT DISTINCT tenant_id, 'kitchen_orders', COALESCE(business_date, DATE '1970-01-01')
FROM curated.kitchen_orders
WHERE tenant_id IN ('<tenants>') AND curated_batch_id = '<id>';

INSERT INTO kds_meta.changed_days
SELECT DISTINCT c.tenant_id, 'kitchen_item_status_events', COALESCE(business_date, DATE '1970-01-01')
FROM curated.kitchen_item_status_events AS c
JOIN affected_item_bumps AS a ON a.tenant_id = c.tenant_id AND a.row_key = c.bump_guid
WHERE c.tenant_id IN ('<tenants>');

DELETE FROM curated.kitchen_item_status_events
USING affected_item_bumps AS a
WHERE curated.kitchen_item_status_events.tenant_id IN ('<tenants>')
    AND curated.kitchen_item_status_events.tenant_id = a.tenant_id
    AND curated.kitchen_item_status_events.bump_guid = a.row_key;

INSERT INTO curated.kitchen_item_status_events (tenant_id, company_id, bump_guid, item_guid, order_guid, status,
        status_name, is_current, station, occurred_at, occurred_at_local, business_date, created_at, created_at_local,
        updated_at, is_deleted, source_system, curated_batch_id)
SELECT tenant_id, company_id, bump_guid, item_guid, order_guid, status, status_name, is_current, station, occurred_at,
        occurred_at_local, business_date, created_at, created_at_local, updated_at, is_deleted, source_system,
        curated_batch_id
FROM (
    SELECT built.*,
        CAST(TIMESTAMP '1970-01-01' + CAST(COALESCE(create_local_time, create_time) AS FLOAT8) * INTERVAL '1 second' AS
        DATE) AS business_date,
        TIMESTAMP '1970-01-01' + CAST(create_time AS FLOAT8) * INTERVAL '1 second' AS created_at,
        TIMESTAMP '1970-01-01' + CAST(create_local_time AS FLOAT8) * INTERVAL '1 second' AS created_at_local,
        TIMESTAMP '1970-01-01' + CAST(update_time AS FLOAT8) * INTERVAL '1 second' AS updated_at,
        CAST('kds_cdc' AS VARCHAR) AS source_system,
        CAST('<id>' AS VARCHAR) AS curated_batch_id
    FROM (
SELECT e.*,
    CASE status WHEN 0 THEN 'new' WHEN 1 THEN 'prepared' WHEN 2 THEN 'done' ELSE 'other' END AS status_name,
    NULLIF(CASE status WHEN 1 THEN prepared_device_id WHEN 2 THEN done_device_id END, '0') AS station,
    TIMESTAMP '1970-01-01' + CAST(CASE status WHEN 0 THEN create_time WHEN 1 THEN prepared_local_time - utc_offset WHEN
        2 THEN done_local_time - utc_offset ELSE update_time END AS FLOAT8) * INTERVAL '1 second' AS occurred_at,
    TIMESTAMP '1970-01-01' + CAST(CASE status WHEN 0 THEN create_local_time WHEN 1 THEN prepared_local_time WHEN 2 THEN
        done_local_time ELSE update_time + utc_offset END AS FLOAT8) * INTERVAL '1 second' AS occurred_at_local
FROM (
    SELECT b.tenant_id, b.company_id, b._key AS bump_guid,
        COALESCE(l.item_key, b._claimant_key) AS item_guid, i.order_guid,
        COALESCE(other.status, b.status) AS status,
        other.status IS NULL AS is_current,
        b.is_deleted OR COALESCE(i.is_deleted, TRUE) AS is_deleted,
        b.prepared_device_id, b.prepared_local_time, b.done_device_id, b.done_local_time,
        b.utc_offset, b.create_time, b.create_local_time, b.update_time
    FROM bump_links AS l
    JOIN (SELECT tenant_id, company_id, _key, _parent_key, _bump_key, _claimant_key, CAST("prepared_device_id" AS
        VARCHAR(65535)) AS prepared_device_id, CAST("done_device_id" AS VARCHAR(65535)) AS done_device_id, CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END AS create_local_time, CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000
        THEN CAST("create_time" AS BIGINT) END AS create_time, CASE WHEN CAST("done_local_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("done_local_time" AS BIGINT) END AS done_local_time,
        COALESCE(CAST("is_deleted" AS DOUBLE PRECISION) <> 0, FALSE) OR _deleted AS is_deleted, CASE WHEN
        CAST("prepared_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("prepared_local_time" AS
        BIGINT) END AS prepared_local_time, CASE WHEN CAST("status" AS DOUBLE PRECISION) BETWEEN -100000000000 AND
        100000000000 THEN CAST("status" AS BIGINT) END AS status, CASE WHEN CAST("update_time" AS DOUBLE PRECISION)
        BETWEEN 1 AND 100000000000 THEN CAST("update_time" AS BIGINT) END AS update_time, CASE WHEN CASE WHEN
        CAST("create_local_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS
        BIGINT) END - CASE WHEN CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN
        CAST("create_time" AS BIGINT) END BETWEEN -86400 AND 86400 THEN CASE WHEN CAST("create_local_time" AS DOUBLE
        PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_local_time" AS BIGINT) END - CASE WHEN
        CAST("create_time" AS DOUBLE PRECISION) BETWEEN 1 AND 100000000000 THEN CAST("create_time" AS BIGINT) END END AS
        utc_offset FROM staging.kds_item_bumps WHERE tenant_id IN ('<tenants>')) AS b ON b.tenant_id = l.tenant_id AND
        b._key = l.bump_key
    LEFT JOIN (SELECT * FROM curated.kitchen_order_items WHERE tenant_id IN ('<tenants>')) AS i
        ON i.tenant_id = b.tenant_id AND i.item_guid = COALESCE(l.item_key, b._claimant_key)
    CROSS JOIN (SELECT CAST(NULL AS BIGINT) AS status UNION ALL SELECT 1 UNION ALL SELECT 2) AS other
    WHERE other.status IS NULL
        OR (other.status <> COALESCE(b.status, 0)
            AND CASE other.status WHEN 1 THEN b.prepared_local_time ELSE b.done_local_time END IS NOT NULL)
) AS e
    ) AS built
) AS completed;

INSERT INTO kds_meta.changed_days
SELECT DISTINCT tenant_id, 'kitchen_item_status_events', COALESCE(business_date, DATE '1970-01-01')
FROM curated.kitchen_item_status_events
WHERE tenant_id IN ('<tenants>') AND curated_batch_id = '<id>';

DELETE FROM kds_meta.changed_rows WHERE tenant_id IN ('<tenants>');

SELECT tenant_id, 'customers', COUNT(*) FROM curated.customers WHERE tenant_id IN ('<tenants>') AND curated_batch_id =
        '<id>' GROUP BY tenant_id UNION ALL SELECT tenant_id, 'kitchen_order_items', COUNT(*) FROM
        curated.kitchen_order_items WHERE tenant_id IN ('<tenants>') AND curated_batch_id = '<id>' GROUP BY tenant_id
        UNION ALL SELECT tenant_id, 'kitchen_orders', COUNT(*) FROM curated.kitchen_orders WHERE tenant_id IN
        ('<tenants>') AND curated_batch_id = '<id>' GROUP BY tenant_id UNION ALL SELECT tenant_id,
        'kitchen_item_status_events', COUNT(*) FROM curated.kitchen_item_status_events WHERE tenant_id IN ('<tenants>')
        AND curated_batch_id = '<id>' GROUP BY tenant_id;

COMMIT;
