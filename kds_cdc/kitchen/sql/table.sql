-- Completes a kitchen table with the columns that they all have.
{% from "kitchen/sql/clocks.sql" import clock_step, in_utc %}
{% set status_name = "CASE status WHEN 0 THEN 'new' WHEN 1 THEN 'prepared' WHEN 2 THEN 'done' ELSE 'other' END" %}
SELECT particular.*,
    CAST({{ timestamp("COALESCE(create_local_time - t.day_start, create_time)") }} AS DATE) AS business_date,
    {{ timestamp("create_time") }} AS created_at,
    {{ timestamp("create_local_time") }} AS created_at_local,
    {{ timestamp("update_time") }} AS updated_at,
    CAST({{ source_system }} AS VARCHAR) AS source_system
FROM (
{% include "kitchen/sql/" ~ table.name ~ ".sql" %}

) AS particular
JOIN (
    SELECT tenant_id,
        CAST(SPLIT_PART(day_starts_at, ':', 1) AS INTEGER) * 3600 + CAST(SPLIT_PART(day_starts_at, ':', 2) AS INTEGER) * 60
            AS day_start
    FROM curated.tenants
) AS t ON t.tenant_id = particular.tenant_id
