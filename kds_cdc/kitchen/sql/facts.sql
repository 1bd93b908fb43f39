-- What several of the kitchen's tables need to know of the affected rows. A `*_time` is in epoch seconds.

-- `locate` is in support/sql.py. The macros of purges.sql read `is_stored`.
{% set is_stored = {
    "orders": locate("SELECT o._revision FROM %s AS o JOIN affected_orders AS a ON a.tenant_id = o.tenant_id AND a.row_key = o._key"
        % staged.orders),
    "items": locate("SELECT _revision FROM staged_items"),
    "item_bumps": locate("SELECT _revision FROM staged_item_bumps"),
} %}
{% from "kitchen/sql/purges.sql" import affected_rows, is_purged, is_voided, own_rows with context %}
{% from "kitchen/sql/clocks.sql" import in_utc, offset_of, written %}
CREATE TEMP TABLE order_facts AS
SELECT o.*, {{ offset_of("o") }} AS utc_offset, {{ is_purged("o", "o") }} AS is_purged, {{ is_voided("o", "o") }} AS is_voided
FROM {{ affected_rows("orders") }} AS o;

CREATE TEMP TABLE item_facts AS
SELECT i.*, {{ is_voided("i", "o") }} AS is_voided, {{ is_purged("i", "o") }} OR COALESCE(o.is_purged, FALSE) AS is_purged
FROM {{ affected_rows("items") }} AS i
LEFT JOIN order_facts AS o ON o.tenant_id = i.tenant_id AND o._key = i._parent_key;

-- The bumps' versions in their order. Without a history, only the latest.
{% set has_history = "item_bumps" in versions %}
{% set known %}
(
    SELECT v.* FROM {{ versions.get("item_bumps", staged.item_bumps) }} AS v
    JOIN affected_item_bumps AS a ON a.tenant_id = v.tenant_id AND a.row_key = v._key
)
{%- endset %}
CREATE TEMP TABLE bump_versions AS
SELECT tenant_id, _key, status, prepared_local_time, done_local_time,
    CASE status WHEN 1 THEN prepared_local_time WHEN 2 THEN done_local_time END AS local_time,
{% if has_history %}
    _version, {{ written("h", "_valid_from") }} AS written_time
FROM (
{% with entity = {"name": "item_bumps", "versions_table": known}, source = bump_columns %}
{% include "layers/staging/history.sql" %}
{% endwith %}

) AS h
WHERE NOT _deleted;
{% else %}
    1 AS _version, {{ written("h", "_source_at") }} AS written_time
FROM {{ known }} AS h;
{% endif %}

-- One row for each bump and item. The version that set a local time tells best when that was in UTC.
CREATE TEMP TABLE bump_facts AS
SELECT linked.*,
{% for step in ("prepared", "done") %}
    {{ in_utc(step ~ "_local_time", "COALESCE(%s_written, written_time)" % step, step ~ "_written IS NOT NULL") }}
        AS {{ step }}_time{{ "," if not loop.last }}
{% endfor %}
FROM (
    SELECT b.*, l.item_key, l.item_guid, i._parent_key AS order_guid,
        {{ is_voided("b", "o") }} AS is_voided,
        COALESCE({{ offset_of("b") }}, {{ offset_of("i") }}, {{ offset_of("o") }}) AS utc_offset,
        LEAST(o.create_time, i.create_time, b.create_time) AS ordered_time,
        {{ written("b", "_source_at") }} AS written_time,
        prepared.written_time AS prepared_written, done.written_time AS done_written
    FROM bump_links AS l
    JOIN {{ affected_rows("item_bumps") }} AS b ON b.tenant_id = l.tenant_id AND b._key = l.bump_key
    LEFT JOIN item_facts AS i ON i.tenant_id = l.tenant_id AND i._key = l.item_guid
    LEFT JOIN {{ own_rows("orders") }} AS o ON o.tenant_id = i.tenant_id AND o._key = i._parent_key
{% for step in ("prepared", "done") %}
    LEFT JOIN (
        SELECT tenant_id, _key, local_time, MIN(written_time) AS written_time
        FROM bump_versions WHERE status = {{ loop.index }} GROUP BY 1, 2, 3
    ) AS {{ step }}
        ON {{ step }}.tenant_id = b.tenant_id AND {{ step }}._key = b._key AND {{ step }}.local_time = b.{{ step }}_local_time
{% endfor %}
) AS linked;

-- The versions that changed a status. A recall leaves the old `prepared_local_time`, which is not its own time.
{% set by_version = "OVER (PARTITION BY tenant_id, _key ORDER BY _version)" %}
CREATE TEMP TABLE bump_changes AS
SELECT tenant_id, _key, status, previous_status, written_time, COALESCE(previous_status = 2, FALSE) AS is_recall,
    ROW_NUMBER() {{ by_version }} AS change_number,
    NULLIF(local_time, CASE status WHEN 1 THEN previous_prepared ELSE previous_done END) AS local_time
FROM (
    SELECT bump_versions.*, LAG(status) {{ by_version }} AS previous_status,
        LAG(prepared_local_time) {{ by_version }} AS previous_prepared, LAG(done_local_time) {{ by_version }} AS previous_done
    FROM bump_versions
    WHERE status IS NOT NULL AND {{ "TRUE" if has_history else "FALSE" }}
) AS paired
WHERE previous_status IS NULL OR previous_status <> status;
