-- The own columns of a declared table's affected rows.
SELECT s.tenant_id, s.company_id, s._key,
{% if entity.parent %}
    s.is_deleted OR COALESCE(p.is_deleted, TRUE) AS is_deleted, COALESCE(s._created_on, p.dated) AS _business_date
{% else %}
    s.is_deleted, s._created_on AS _business_date
{% endif %}
FROM {{ staged[entity.name] }} AS s
JOIN affected_{{ entity.name }} AS a ON a.tenant_id = s.tenant_id AND a.row_key = s._key
{% if entity.parent %}
{% set parent = catalog.curated_of(entity.parent) %}
LEFT JOIN (
{% if parent.finer_keys %}
    SELECT tenant_id, {{ parent.key }} AS row_key, BOOL_AND(is_deleted) AS is_deleted, MIN({{ parent.day_column }}) AS dated
    FROM {{ parent.table }} WHERE tenant_id IN ({{ tenants }}) GROUP BY 1, 2
{% else %}
    SELECT tenant_id, {{ parent.key }} AS row_key, is_deleted, {{ parent.day_column }} AS dated
    FROM {{ parent.table }} WHERE tenant_id IN ({{ tenants }})
{% endif %}
) AS p ON p.tenant_id = s.tenant_id AND p.row_key = s._parent_key
{% endif %}
