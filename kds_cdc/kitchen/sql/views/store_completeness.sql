-- The feed starts without a snapshot, so a store's older rows can be absent. These gaps are what shows of that.
WITH lines AS (
    SELECT i.tenant_id, i.company_id, i.order_guid,
        COUNT(*) AS items, COUNT(CASE WHEN b.item_guid IS NULL THEN 1 END) AS without_bump
    FROM curated.kitchen_order_items AS i
    LEFT JOIN (SELECT DISTINCT tenant_id, item_guid FROM curated.kitchen_item_status_events) AS b
        ON b.tenant_id = i.tenant_id AND b.item_guid = i.item_guid
    WHERE NOT i.is_voided
    GROUP BY 1, 2, 3
), gaps AS (
    SELECT COALESCE(o.tenant_id, l.tenant_id) AS tenant_id, COALESCE(o.company_id, l.company_id) AS company_id,
        o.business_date, o.updated_at,
        COALESCE(NOT o.is_voided, FALSE) AS is_counted,
        o.order_guid IS NULL AS lacks_order,
        o.item_count + o.voided_item_count = 0 AS lacks_items,
        o.customer_guid IS NOT NULL AND c.customer_guid IS NULL AS lacks_customer,
        o.created_at_local IS NULL AS lacks_local_time,
        COALESCE(l.items, 0) AS items, CASE WHEN o.is_voided THEN 0 ELSE COALESCE(l.without_bump, 0) END AS without_bump
    FROM curated.kitchen_orders AS o
    LEFT JOIN curated.customers AS c ON c.tenant_id = o.tenant_id AND c.customer_guid = o.customer_guid
    FULL JOIN lines AS l ON l.tenant_id = o.tenant_id AND l.order_guid = o.order_guid
), stores AS (
    SELECT tenant_id, company_id,
        MIN(CASE WHEN is_counted THEN business_date END) AS first_business_date,
        MAX(CASE WHEN is_counted THEN business_date END) AS last_business_date,
        COUNT(DISTINCT CASE WHEN is_counted THEN business_date END) AS days_with_orders,
        MAX(CASE WHEN is_counted THEN updated_at END) AS last_change_at,
        COUNT(CASE WHEN is_counted THEN 1 END) AS orders,
        COUNT(CASE WHEN is_counted AND lacks_items THEN 1 END) AS orders_without_items,
        COUNT(CASE WHEN is_counted AND lacks_customer THEN 1 END) AS orders_without_customer,
        COUNT(CASE WHEN is_counted AND lacks_local_time THEN 1 END) AS orders_without_local_time,
        COUNT(CASE WHEN is_counted AND NOT (lacks_items OR lacks_customer OR lacks_local_time) AND without_bump = 0 THEN 1 END)
            AS complete_orders,
        CAST(SUM(items) AS BIGINT) AS items,
        CAST(SUM(CASE WHEN lacks_order THEN items ELSE 0 END) AS BIGINT) AS items_without_order,
        CAST(SUM(without_bump) AS BIGINT) AS items_without_bump
    FROM gaps
    GROUP BY 1, 2
)
SELECT tenant_id, company_id, first_business_date, last_business_date, days_with_orders, last_change_at,
    orders, orders_without_items, orders_without_customer, orders_without_local_time, complete_orders,
    CAST(complete_orders AS DOUBLE PRECISION) / NULLIF(orders, 0) AS share_complete,
    items, items_without_order, items_without_bump
FROM stores;
