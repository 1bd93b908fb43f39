-- The rows that staging has changed. For a rebuild, every row that is staged or curated.

CREATE TEMP TABLE changed AS
SELECT tenant_id, entity, row_key FROM kds_meta.changed_rows WHERE tenant_id IN ({{ tenants }})
{% for table in tables if rebuilt %}
UNION ALL
SELECT tenant_id, '{{ table.entity.name }}', _key FROM {{ table.entity.staging_table }} WHERE tenant_id IN ({{ rebuilt }})
UNION ALL
SELECT tenant_id, '{{ table.entity.name }}', {{ table.key }} FROM {{ table.table }} WHERE tenant_id IN ({{ rebuilt }})
{% endfor %}
;
