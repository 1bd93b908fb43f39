-- A length of time is taken on the store's clock, less any change of the clocks in between.
{% macro since_order(step) %}
COALESCE(
    b.{{ step }}_local_time - o.create_local_time
        - COALESCE({{ clock_step("b.%s_local_time - b.%s_time - o.utc_offset" % (step, step)) }}, 0),
    b.{{ step }}_time - o.create_time)
{%- endmacro %}
SELECT i.tenant_id, i.company_id, i._key AS item_guid, i._parent_key AS order_guid,
    i.external_id, i.name, i.category, i.quantity, i.is_priority,
    NULLIF(i.device_id, '0') AS station,
    {{ "COALESCE(s.station_name, NULLIF(i.device_id, '0'))" if stations else "NULLIF(i.device_id, '0')" }} AS station_name,
{% for step in ("prepared", "done") %}
    NULLIF(b.{{ step }}_device_id, '0') AS {{ step }}_station,
    {{ timestamp("b.%s_time" % step) }} AS {{ step }}_at,
    {{ timestamp("b.%s_local_time" % step) }} AS {{ step }}_at_local,
{% endfor %}
    {{ since_order("prepared") }} AS prep_seconds,
    {{ since_order("done") }} AS ticket_seconds,
    i.is_voided, i.is_purged,
    i.is_deleted OR COALESCE(o.is_deleted, TRUE) AS is_deleted,
    i.create_time, i.create_local_time, i.update_time
FROM item_facts AS i
LEFT JOIN order_facts AS o ON o.tenant_id = i.tenant_id AND o._key = i._parent_key
{% if stations %}
LEFT JOIN {{ stations }} AS s ON s.tenant_id = i.tenant_id AND s.station = NULLIF(i.device_id, '0')
{% endif %}
-- Of an item's bumps that are not voided, the last to be prepared and the last to be done give the times and stations.
LEFT JOIN (
    SELECT tenant_id, item_key
{% for step in ("prepared", "done") %}
{% for column in ("time", "local_time", "device_id") %}
        , MAX(CASE WHEN {{ step }}_moment = last_{{ step }} THEN {{ step }}_{{ column }} END) AS {{ step }}_{{ column }}
{% endfor %}
{% endfor %}
    FROM (
        SELECT counted.*,
            MAX(prepared_moment) OVER (PARTITION BY tenant_id, item_key) AS last_prepared,
            MAX(done_moment) OVER (PARTITION BY tenant_id, item_key) AS last_done
        FROM (
            SELECT bump_facts.*, COALESCE(prepared_time, prepared_local_time) AS prepared_moment,
                CASE WHEN status = 2 THEN COALESCE(done_time, done_local_time) END AS done_moment
            FROM bump_facts
            WHERE NOT is_voided
        ) AS counted
    ) AS compared
    GROUP BY tenant_id, item_key
) AS b ON b.tenant_id = i.tenant_id AND b.item_key = i._key
