-- Kitchen performance, over rows that each stand for a ticket. Redshift allows several percentiles in one SELECT
-- only if they all have the same ORDER BY, and no COUNT(DISTINCT) beside them.
    COUNT(CASE WHEN NOT is_voided THEN 1 END) AS orders,
    COUNT(ticket_seconds) AS finished_orders,
    PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS median_ticket_seconds,
    PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY CAST(ticket_seconds AS DOUBLE PRECISION)) AS p90_ticket_seconds,
    CAST({{ target }} AS INTEGER) AS target_seconds,
    COUNT(CASE WHEN ticket_seconds <= {{ target }} THEN 1 END) AS orders_within_target,
    CAST(COUNT(CASE WHEN ticket_seconds <= {{ target }} THEN 1 END) AS DOUBLE PRECISION)
        / NULLIF(COUNT(ticket_seconds), 0) AS share_within_target,
    COUNT(CASE WHEN is_voided THEN 1 END) AS voided_orders,
    CAST(SUM(CASE WHEN is_voided THEN 0 ELSE voided_item_count END) AS BIGINT) AS voided_items

