SELECT tenant_id, company_id, business_date, CAST(EXTRACT(HOUR FROM created_at_local) AS INTEGER) AS local_hour,
{% include "kitchen/sql/views/measures.sql" %}
FROM curated.kitchen_orders
GROUP BY 1, 2, 3, 4;
