SELECT tenant_id, company_id, business_date, CAST(EXTRACT(HOUR FROM created_at_local) AS INTEGER) AS local_hour,
    station, station_name,
{% include "kitchen/sql/views/measures.sql" %}
FROM (
{% include "kitchen/sql/views/station_tickets.sql" %}
) AS tickets
GROUP BY 1, 2, 3, 4, 5, 6;
