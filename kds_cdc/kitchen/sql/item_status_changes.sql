-- A change with no local time, such as a recall, takes the offset of the next change if that is in the same hour on
-- the store's clock, since clocks change on the hour. Otherwise it takes that of the change before.
{% set in_order = "OVER (PARTITION BY tenant_id, bump_guid, item_guid ORDER BY change_number)" %}
{% set local %}
COALESCE(local_time, written_time + COALESCE(
    CASE WHEN written_time >= LEAD(utc_time - MOD(local_time, 3600)) {{ in_order }}
        THEN LEAD(local_time - utc_time) {{ in_order }} END,
    LAG(local_time - utc_time) {{ in_order }},
    utc_offset))
{%- endset %}
SELECT timed.*, {{ status_name }} AS status_name,
    {{ timestamp("COALESCE(utc_time, written_time)") }} AS occurred_at,
    {{ timestamp(local) }} AS occurred_at_local
FROM (
    SELECT linked.*, {{ in_utc("local_time", "written_time", "TRUE") }} AS utc_time
    FROM (
        SELECT b.tenant_id, b.company_id, b._key AS bump_guid, b.item_guid, b.order_guid,
            c.change_number, c.status, c.previous_status, c.is_recall, c.local_time, c.written_time,
            i.station, i.station_name,
            b.is_voided OR COALESCE(i.is_voided, TRUE) OR COALESCE(o.is_voided, TRUE) AS is_voided,
            b.is_deleted OR COALESCE(i.is_deleted, TRUE) AS is_deleted,
            b.utc_offset, b.ordered_time, b.create_time, b.create_local_time, b.update_time
        FROM bump_facts AS b
        JOIN bump_changes AS c ON c.tenant_id = b.tenant_id AND c._key = b._key
        LEFT JOIN built_kitchen_order_items AS i ON i.tenant_id = b.tenant_id AND i.item_guid = b.item_guid
        LEFT JOIN built_kitchen_orders AS o ON o.tenant_id = b.tenant_id AND o.order_guid = b.order_guid
    ) AS linked
) AS timed
