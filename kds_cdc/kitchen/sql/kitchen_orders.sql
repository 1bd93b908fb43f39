-- Every item of an affected order has just been rebuilt, by this batch.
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
FROM {{ orders }} AS o
JOIN affected_orders AS a ON a.tenant_id = o.tenant_id AND a.row_key = o._key
LEFT JOIN (
    SELECT tenant_id, order_guid,
        COUNT(*) AS item_count, COUNT(prepared_at_local) AS prepared_count, COUNT(done_at_local) AS done_count,
        MAX(done_at) AS done_at, MAX(done_at_local) AS done_at_local,
        MAX(prep_seconds) AS prep_seconds, MAX(ticket_seconds) AS ticket_seconds
    FROM curated.kitchen_order_items
    WHERE tenant_id IN ({{ tenants }}) AND curated_batch_id = {{ batch_id }} AND NOT is_voided
    GROUP BY tenant_id, order_guid
) AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o._key
LEFT JOIN (
    SELECT tenant_id, order_guid, COUNT(*) AS voided_count
    FROM curated.kitchen_order_items
    WHERE tenant_id IN ({{ tenants }}) AND curated_batch_id = {{ batch_id }} AND is_voided
    GROUP BY tenant_id, order_guid
) AS v ON v.tenant_id = o.tenant_id AND v.order_guid = o._key
