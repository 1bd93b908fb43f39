-- Completes a kitchen table with the columns that all four have.
{% macro with_offset(rows) %}
(SELECT staged.*, CASE WHEN create_local_time - create_time BETWEEN -86400 AND 86400
    THEN create_local_time - create_time END AS utc_offset FROM {{ rows }} AS staged)
{%- endmacro %}
{% set customers, orders = staged.customers, with_offset(staged.orders) %}
{% set items, item_bumps = with_offset(staged["items"]), with_offset(staged.item_bumps) %}
SELECT particular.*,
    CAST({{ timestamp("COALESCE(create_local_time, create_time)") }} AS DATE) AS business_date,
    {{ timestamp("create_time") }} AS created_at,
    {{ timestamp("create_local_time") }} AS created_at_local,
    {{ timestamp("update_time") }} AS updated_at,
    CAST({{ source_system }} AS VARCHAR) AS source_system
FROM (
{% include "kitchen/sql/" ~ table.name ~ ".sql" %}

) AS particular
