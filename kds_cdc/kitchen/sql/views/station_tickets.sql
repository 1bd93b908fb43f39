-- One row for each order and station: the part of the order that the station made.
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

