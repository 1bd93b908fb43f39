SELECT tenant_id, company_id, business_date,
{% include "kitchen/sql/views/measures.sql" %}
FROM curated.kitchen_orders
GROUP BY 1, 2, 3;
