-- A change to a device affects only the items whose station now has another name.
INSERT INTO changed
SELECT i.tenant_id, 'items', i.item_guid
FROM curated.kitchen_order_items AS i
LEFT JOIN {{ stations }} AS s ON s.tenant_id = i.tenant_id AND s.station = i.station
WHERE i.tenant_id IN ({{ tenants }}) AND i.station_name <> COALESCE(s.station_name, i.station);
