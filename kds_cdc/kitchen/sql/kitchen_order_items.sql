-- Times are epoch seconds. A local one includes the store's UTC offset, which any row's two creation times give.
SELECT i.tenant_id, i.company_id, i._key AS item_guid, i._parent_key AS order_guid,
    i.external_id, i.name, i.category, i.quantity, i.is_priority,
    NULLIF(i.device_id, '0') AS station,
    NULLIF(b.prepared_device_id, '0') AS prepared_station,
    NULLIF(b.done_device_id, '0') AS done_station,
    {{ timestamp("b.prepared_local_time - COALESCE(b.utc_offset, i.utc_offset, o.utc_offset)") }} AS prepared_at,
    {{ timestamp("b.prepared_local_time") }} AS prepared_at_local,
    {{ timestamp("b.done_local_time - COALESCE(b.utc_offset, i.utc_offset, o.utc_offset)") }} AS done_at,
    {{ timestamp("b.done_local_time") }} AS done_at_local,
    b.prepared_local_time - COALESCE(o.create_local_time, o.create_time + COALESCE(b.utc_offset, i.utc_offset))
        AS prep_seconds,
    b.done_local_time - COALESCE(o.create_local_time, o.create_time + COALESCE(b.utc_offset, i.utc_offset))
        AS ticket_seconds,
    i.is_deleted AS is_voided,
    i.is_deleted OR COALESCE(o.is_deleted, TRUE) AS is_deleted,
    i.create_time, i.create_local_time, i.update_time
FROM {{ items }} AS i
JOIN affected_items AS a ON a.tenant_id = i.tenant_id AND a.row_key = i._key
LEFT JOIN {{ orders }} AS o ON o.tenant_id = i.tenant_id AND o._key = i._parent_key
-- Of an item's live bumps, the last to be prepared and the last to be done give the times and stations.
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
        JOIN {{ item_bumps }} AS bump ON bump.tenant_id = l.tenant_id AND bump._key = l.bump_key
        WHERE NOT bump.is_deleted
    ) AS live
    GROUP BY tenant_id, item_key
) AS b ON b.tenant_id = i.tenant_id AND b.item_key = i._key
