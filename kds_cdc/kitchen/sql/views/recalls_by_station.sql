SELECT o.tenant_id, o.company_id, o.business_date, i.station, i.station_name,
    COUNT(*) AS items, COUNT(r.recalls) AS recalled_items, CAST(SUM(COALESCE(r.recalls, 0)) AS BIGINT) AS recalls,
    CAST(COUNT(r.recalls) AS DOUBLE PRECISION) / COUNT(*) AS share_recalled
FROM curated.kitchen_orders AS o
JOIN curated.kitchen_order_items AS i ON i.tenant_id = o.tenant_id AND i.order_guid = o.order_guid
LEFT JOIN (
    SELECT tenant_id, item_guid, COUNT(*) AS recalls FROM curated.item_status_changes WHERE is_recall GROUP BY 1, 2
) AS r ON r.tenant_id = i.tenant_id AND r.item_guid = i.item_guid
WHERE o.recall_count IS NOT NULL AND (r.recalls IS NOT NULL OR NOT (o.is_voided OR i.is_voided))
GROUP BY 1, 2, 3, 4, 5;
