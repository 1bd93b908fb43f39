-- Builds one table's affected rows, and replaces those that differ. The rows of one key are replaced together.

{% set entity, key = table.entity, table.key %}
{% if not table.combines %}
-- A row is deleted with its parent, and takes its day.
CREATE TEMP TABLE affected_{{ entity.name }} AS
SELECT DISTINCT tenant_id, row_key FROM changed WHERE entity = '{{ entity.name }}'
{% if entity.parent in staged %}
UNION
SELECT s.tenant_id, s._key
FROM {{ staged[entity.name] }} AS s
JOIN affected_{{ entity.parent }} AS a ON a.tenant_id = s.tenant_id AND a.row_key = s._parent_key
{% endif %}
;

{% endif %}
CREATE TEMP TABLE built_{{ table.name }} AS
SELECT {% for name, column in columns.items() %}{{ column.value }} AS {{ name }}{{ ", " if not loop.last }}{% endfor %}

FROM (
{% include table.template ~ ".sql" %}

) AS own
{% if carries %}
JOIN {{ entity.staging_table }} AS s
    ON s.tenant_id = own.tenant_id AND s._key = own.{{ key }} AND s.tenant_id IN ({{ tenants }})
{% endif %}
;

-- `locate` is in support/sql.py.
{% set is_stored = locate(
    "SELECT c.curated_revision FROM %s AS c JOIN affected_%s AS a ON a.tenant_id = c.tenant_id AND a.row_key = c.%s WHERE c.tenant_id IN (%s)"
    % (table.table, entity.name, key, tenants)) %}
-- Redshift has no IS DISTINCT FROM, and ignores trailing blanks when it compares text.
CREATE TEMP TABLE differing_{{ table.name }} AS
SELECT COALESCE(b.tenant_id, c.tenant_id) AS tenant_id, COALESCE(b.{{ key }}, c.{{ key }}) AS row_key,
    MAX(c._kds_day) AS old_day, MAX(b._kds_day) AS new_day, COUNT(b.tenant_id) AS new_rows
FROM (SELECT built.*, {{ table.day }} AS _kds_day FROM built_{{ table.name }} AS built) AS b
FULL JOIN (
    SELECT stored.*, {{ table.day }} AS _kds_day
    FROM {{ table.table }} AS stored
    JOIN affected_{{ entity.name }} AS a ON a.tenant_id = stored.tenant_id AND a.row_key = stored.{{ key }}
    WHERE stored.tenant_id IN ({{ tenants }}) AND {{ is_stored("stored.curated_revision") }}
) AS c ON c.tenant_id = b.tenant_id AND c.{{ key }} = b.{{ key }}
{% for name in table.finer_keys %}
    AND COALESCE(CAST(c.{{ name }} AS VARCHAR), '') = COALESCE(CAST(b.{{ name }} AS VARCHAR), '')
{% endfor %}
GROUP BY 1, 2
{% if compared %}
HAVING BOOL_OR(
    b.tenant_id IS NULL OR c.tenant_id IS NULL OR b.tenant_id NOT IN ({{ compared }})
{% for name, column in columns.items() %}
    OR b.{{ name }} <> c.{{ name }} OR (b.{{ name }} IS NULL) <> (c.{{ name }} IS NULL)
{% if column.is_free_text %}
    OR LENGTH(b.{{ name }}) <> LENGTH(c.{{ name }})
{% endif %}
{% endfor %}
)
{% endif %}
;

DELETE FROM {{ table.table }}
USING differing_{{ table.name }} AS d
WHERE {{ table.table }}.tenant_id IN ({{ tenants }}) AND {{ is_stored(table.table ~ ".curated_revision") }}
    AND {{ table.table }}.tenant_id = d.tenant_id AND {{ table.table }}.{{ key }} = d.row_key AND d.old_day IS NOT NULL;

INSERT INTO {{ table.table }} ({{ columns | join(", ") }}, curated_batch_id, curated_revision)
SELECT b.*, {{ batch_id }}, {{ revision }}
FROM built_{{ table.name }} AS b
JOIN differing_{{ table.name }} AS d ON d.tenant_id = b.tenant_id AND d.row_key = b.{{ key }};
