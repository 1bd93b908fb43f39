-- Macros that tell a purge from a void.

-- A table's inserts. Without its history, only those of rows that have not changed since.
{% macro inserts(name) %}
(SELECT tenant_id, _position, {{ "_made_at" if name in versions else "_source_at" }} AS made_at
    FROM {{ versions.get(name, staged[name]) }} AS known WHERE _op = 'c')
{%- endmacro %}

-- The staged rows that are affected.
{% macro own_rows(name) %}
(
    SELECT s.* FROM {{ staged[name] }} AS s
    JOIN affected_{{ name }} AS a ON a.tenant_id = s.tenant_id AND a.row_key = s._key
    WHERE {{ is_stored[name]("s._revision") }}
)
{%- endmacro %}

-- The affected rows, but for those of which only the delete was seen. `deleted_time` is set for a hard delete.
-- A TRUNCATE leaves `_op` as it was, and Debezium sends a key update as a delete and an insert at one position.
-- Both come from one binlog event, so their times match too, which lets a column store skip all other times.
{% macro affected_rows(name) %}
(
    WITH own AS (SELECT * FROM {{ own_rows(name) }} AS s WHERE NOT COALESCE(s._unseen, FALSE))
    SELECT s.*,
        CASE WHEN s._op = 'd' AND rekeyed._key IS NULL THEN EXTRACT(EPOCH FROM s._source_at) END AS deleted_time
    FROM own AS s
    LEFT JOIN (
        SELECT DISTINCT own.tenant_id, own._key
        FROM own JOIN {{ inserts(name) }} AS made ON made.tenant_id = own.tenant_id AND made._position = own._position
            AND made.made_at = own._source_at
        WHERE own._op = 'd'
    ) AS rekeyed ON rekeyed.tenant_id = s.tenant_id AND rekeyed._key = s._key
{% if name in versions %}
    -- A delete that an older release promoted is never marked `_unseen`, but its history shows that it came alone.
    LEFT JOIN (
        SELECT own.tenant_id, own._key, BOOL_AND(v._op = 'd') AS came_alone
        FROM own JOIN {{ versions[name] }} AS v ON v.tenant_id = own.tenant_id AND v._key = own._key
        WHERE own._op = 'd'
        GROUP BY 1, 2
    ) AS known ON known.tenant_id = s.tenant_id AND known._key = s._key
    WHERE NOT COALESCE(known.came_alone, FALSE)
{% endif %}
)
{%- endmacro %}

-- A purge that goes by an order's age also takes its items and bumps, which are a little younger.
{% macro is_purged(row, order) %}
COALESCE({{ row }}.deleted_time >= LEAST({{ row }}.create_time, {{ order }}.create_time) + {{ purge_after }}, FALSE)
{%- endmacro %}

{% macro is_voided(row, order) %}
({{ row }}._soft_deleted OR ({{ row }}.is_deleted AND NOT {{ is_purged(row, order) }}))
{%- endmacro %}
