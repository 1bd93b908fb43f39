SELECT e.*,
    CASE status WHEN 0 THEN 'new' WHEN 1 THEN 'prepared' WHEN 2 THEN 'done' ELSE 'other' END AS status_name,
    NULLIF(CASE status WHEN 1 THEN prepared_device_id WHEN 2 THEN done_device_id END, '0') AS station,
    {{ timestamp("CASE status WHEN 0 THEN create_time WHEN 1 THEN prepared_local_time - utc_offset"
        " WHEN 2 THEN done_local_time - utc_offset ELSE update_time END") }} AS occurred_at,
    {{ timestamp("CASE status WHEN 0 THEN create_local_time WHEN 1 THEN prepared_local_time"
        " WHEN 2 THEN done_local_time ELSE update_time + utc_offset END") }} AS occurred_at_local
FROM (
    SELECT b.tenant_id, b.company_id, b._key AS bump_guid,
        COALESCE(l.item_key, b._claimant_key) AS item_guid, i.order_guid,
        COALESCE(other.status, b.status) AS status,
        other.status IS NULL AS is_current,
        b.is_deleted OR COALESCE(i.is_deleted, TRUE) AS is_deleted,
        b.prepared_device_id, b.prepared_local_time, b.done_device_id, b.done_local_time,
        b.utc_offset, b.create_time, b.create_local_time, b.update_time
    FROM bump_links AS l
    JOIN {{ item_bumps }} AS b ON b.tenant_id = l.tenant_id AND b._key = l.bump_key
    LEFT JOIN (SELECT * FROM curated.kitchen_order_items WHERE tenant_id IN ({{ tenants }})) AS i
        ON i.tenant_id = b.tenant_id AND i.item_guid = COALESCE(l.item_key, b._claimant_key)
    -- A bump is updated in place, so the statuses that it has left show only by their times.
    CROSS JOIN (SELECT CAST(NULL AS BIGINT) AS status UNION ALL SELECT 1 UNION ALL SELECT 2) AS other
    WHERE other.status IS NULL
        OR (other.status <> COALESCE(b.status, 0)
            AND CASE other.status WHEN 1 THEN b.prepared_local_time ELSE b.done_local_time END IS NOT NULL)
) AS e
