-- One row for each order and station, timed until the station had its lines prepared. An expeditor marks a whole order
-- as done at once, so by that time every station looks as slow as the slowest. A line that skips "prepared" has only it.
SELECT o.tenant_id, o.business_date, o.created_at_local, o.is_voided, 0 AS voided_item_count,
    i.station, NULLIF(i.station_name, i.station) AS station_name, i.ticket_seconds
FROM curated.kitchen_orders AS o
JOIN (
    SELECT tenant_id, order_guid, station, station_name,
        CASE WHEN COUNT(COALESCE(prep_seconds, ticket_seconds)) = COUNT(*)
            THEN MAX(COALESCE(prep_seconds, ticket_seconds)) END AS ticket_seconds
    FROM curated.kitchen_order_items
    WHERE NOT is_voided
    GROUP BY 1, 2, 3, 4
) AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o.order_guid
WHERE NOT o.is_voided
