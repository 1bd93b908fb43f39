SELECT e.*, {{ status_name }} AS status_name,
    NULLIF(CASE status WHEN 1 THEN prepared_device_id WHEN 2 THEN done_device_id END, '0') AS station,
    {{ timestamp("CASE status WHEN 0 THEN create_time WHEN 1 THEN prepared_time"
        " WHEN 2 THEN done_time ELSE update_time END") }} AS occurred_at,
    {{ timestamp("CASE status WHEN 0 THEN create_local_time WHEN 1 THEN prepared_local_time"
        " WHEN 2 THEN done_local_time ELSE update_time + COALESCE(done_local_time - done_time,"
        " prepared_local_time - prepared_time, utc_offset) END") }} AS occurred_at_local
FROM (
    SELECT b.tenant_id, b.company_id, b._key AS bump_guid, b.item_guid, b.order_guid,
        COALESCE(other.status, b.status) AS status,
        other.status IS NULL AS is_current,
        b.is_deleted OR COALESCE(i.is_deleted, TRUE) AS is_deleted,
        b.prepared_device_id, b.prepared_time, b.prepared_local_time, b.done_device_id, b.done_time, b.done_local_time,
        b.utc_offset, b.create_time, b.create_local_time, b.update_time
    FROM bump_facts AS b
    LEFT JOIN built_kitchen_order_items AS i ON i.tenant_id = b.tenant_id AND i.item_guid = b.item_guid
    -- A bump is updated in place, so the statuses that it has left show only by their times.
    CROSS JOIN (SELECT CAST(NULL AS BIGINT) AS status UNION ALL SELECT 1 UNION ALL SELECT 2) AS other
    WHERE other.status IS NULL
        OR (other.status <> COALESCE(b.status, 0)
            AND CASE other.status WHEN 1 THEN b.prepared_local_time ELSE b.done_local_time END IS NOT NULL)
) AS e
