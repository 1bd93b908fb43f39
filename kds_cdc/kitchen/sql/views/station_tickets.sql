-- One row for each order and station: the part of the order that the station made.
    SELECT o.tenant_id, o.company_id, o.business_date, o.created_at_local, o.is_deleted, i.station,
        CASE WHEN NOT o.is_deleted AND i.done_count = i.live_count THEN i.ticket_seconds END AS ticket_seconds,
        i.voided_item_count
    FROM curated.kitchen_orders AS o
    JOIN (
        SELECT tenant_id, order_guid, station,
            COUNT(CASE WHEN NOT is_voided THEN 1 END) AS live_count,
            COUNT(CASE WHEN NOT is_voided THEN done_at_local END) AS done_count,
            MAX(CASE WHEN NOT is_voided THEN ticket_seconds END) AS ticket_seconds,
            COUNT(CASE WHEN is_voided THEN 1 END) AS voided_item_count
        FROM curated.kitchen_order_items
        GROUP BY 1, 2, 3
    ) AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o.order_guid

