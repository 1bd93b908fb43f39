-- Macros that tell a purge from a void.

-- A table's inserts. Without its history, only those of rows that have not changed since.
{% macro inserts(name) %}
(SELECT tenant_id, _key, _position FROM {{ versions.get(name, staged[name]) }} AS known WHERE _op = 'c')
{%- endmacro %}

-- The affected rows, but for those of which only the delete was seen. `deleted_time` is set for a hard delete.
-- A TRUNCATE leaves `_op` as it was, and Debezium sends a key update as a delete and an insert at one position.
{% macro affected_rows(name) %}
(
    SELECT s.*,
        CASE WHEN s._op = 'd' AND rekeyed._key IS NULL THEN EXTRACT(EPOCH FROM s._source_at) END AS deleted_time
    FROM {{ staged[name] }} AS s
    JOIN affected_{{ name }} AS a ON a.tenant_id = s.tenant_id AND a.row_key = s._key
    LEFT JOIN (
        SELECT DISTINCT gone.tenant_id, gone._key
        FROM {{ staged[name] }} AS gone
        JOIN affected_{{ name }} AS a ON a.tenant_id = gone.tenant_id AND a.row_key = gone._key
        JOIN {{ inserts(name) }} AS made ON made.tenant_id = gone.tenant_id AND made._position = gone._position
        WHERE gone._op = 'd'
    ) AS rekeyed ON rekeyed.tenant_id = s.tenant_id AND rekeyed._key = s._key
{% if name in versions %}
    -- A delete that an older release promoted is never marked `_unseen`, but its history shows that it came alone.
    LEFT JOIN (
        SELECT v.tenant_id, v._key, BOOL_AND(v._op = 'd') AS is_unseen
        FROM {{ versions[name] }} AS v
        JOIN affected_{{ name }} AS a ON a.tenant_id = v.tenant_id AND a.row_key = v._key
        GROUP BY 1, 2
    ) AS known ON known.tenant_id = s.tenant_id AND known._key = s._key AND s._op = 'd'
{% endif %}
    WHERE NOT COALESCE(s._unseen, FALSE){{ " AND NOT COALESCE(known.is_unseen, FALSE)" if name in versions }}
)
{%- endmacro %}

-- A purge that goes by an order's age also takes its items and bumps, which are a little younger.
{% macro is_purged(row, order) %}
COALESCE({{ row }}.deleted_time >= LEAST({{ row }}.create_time, {{ order }}.create_time) + {{ purge_after }}, FALSE)
{%- endmacro %}

{% macro is_voided(row, order) %}
({{ row }}._soft_deleted OR ({{ row }}.is_deleted AND NOT {{ is_purged(row, order) }}))
{%- endmacro %}
