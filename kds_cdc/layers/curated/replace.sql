-- Replaces one table's affected rows, and notes the days that they have left and entered for the export.

{% set entity = table.entity %}
{% if not entity.is_fixed %}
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
INSERT INTO kds_meta.changed_days
SELECT DISTINCT c.tenant_id, '{{ table.name }}', {{ table.day }}
FROM (SELECT tenant_id, {{ table.key }}, {{ table.day_column }} FROM {{ table.table }}) AS c
JOIN affected_{{ entity.name }} AS a ON a.tenant_id = c.tenant_id AND a.row_key = c.{{ table.key }}
WHERE c.tenant_id IN ({{ tenants }});

DELETE FROM {{ table.table }}
USING affected_{{ entity.name }} AS a
WHERE {{ table.table }}.tenant_id IN ({{ tenants }})
    AND {{ table.table }}.tenant_id = a.tenant_id
    AND {{ table.table }}.{{ table.key }} = a.row_key;

INSERT INTO {{ table.table }} ({{ (table.columns | list + carried | list) | join(", ") }})
SELECT built.{{ table.columns | join(", built.") }}{% for column in carried.values() %}, s.{{ column }}{% endfor %}

FROM (
    SELECT own.*, CAST({{ batch_id }} AS VARCHAR) AS curated_batch_id
    FROM (
{% include table.template ~ ".sql" %}

    ) AS own
) AS built
{% if carried %}
JOIN {{ entity.staging_table }} AS s
    ON s.tenant_id = built.tenant_id AND s._key = built.{{ table.key }} AND s.tenant_id IN ({{ tenants }})
{% endif %}
;

INSERT INTO kds_meta.changed_days
SELECT DISTINCT tenant_id, '{{ table.name }}', {{ table.day }}
FROM {{ table.table }}
WHERE tenant_id IN ({{ tenants }}) AND curated_batch_id = {{ batch_id }};
