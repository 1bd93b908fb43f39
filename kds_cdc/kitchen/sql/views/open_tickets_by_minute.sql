-- Redshift generates no series beside a table, so each ticket is joined to its hours, up to a day, and their minutes.
{% macro numbers(count) %}
(SELECT 0 AS n{% for n in range(1, count) %} UNION ALL SELECT {{ n }}{% endfor %})
{%- endmacro %}
{% macro seconds(at) %}CAST(EXTRACT(EPOCH FROM {{ at }}) AS BIGINT){% endmacro %}
WITH orders AS (
    SELECT tenant_id, company_id, business_date, is_voided, item_count,
        {{ seconds("created_at") }} AS created, {{ seconds("created_at_local") }} AS created_local,
        {{ seconds("done_at") }} AS done, {{ seconds("done_at_local") }} AS done_local,
        MAX({{ seconds("GREATEST(created_at, updated_at, done_at)") }}) OVER (PARTITION BY tenant_id) AS last_heard
    FROM curated.kitchen_orders
), tickets AS (
    -- A ticket that nobody finishes is open for two hours, and no further than a minute past the store's last news.
    SELECT orders.*, created + 59 - MOD(created + 59, 60) AS first_minute,
        COALESCE(done, LEAST(created + 7200, last_heard + 60)) AS closed
    FROM orders
    WHERE NOT is_voided AND item_count > 0
), ticket_hours AS (
    SELECT tickets.*, first_minute + h.n * 3600 AS hour_start
    FROM tickets JOIN {{ numbers(24) }} AS h ON first_minute + h.n * 3600 < closed
), ticket_minutes AS (
    SELECT ticket_hours.*, hour_start + m.n * 60 AS moment
    FROM ticket_hours JOIN {{ numbers(60) }} AS m ON hour_start + m.n * 60 < closed
)
SELECT tenant_id, company_id, MAX(business_date) AS business_date, {{ timestamp("moment") }} AS minute_at,
    -- Clocks change on the hour, so the minutes of the hour in which a ticket was done have the offset that it had then.
    {{ timestamp("moment + COALESCE(MAX(CASE WHEN moment >= done - MOD(done_local, 3600) THEN done_local - done END),"
        " MAX(created_local - created))") }} AS minute_at_local,
    COUNT(*) AS open_tickets,
    COUNT(CASE WHEN moment - created > {{ target }} THEN 1 END) AS late_tickets,
    COUNT(CASE WHEN done IS NULL THEN 1 END) AS unfinished_tickets,
    MAX(moment - created) AS oldest_ticket_seconds
FROM ticket_minutes
GROUP BY tenant_id, company_id, moment;
