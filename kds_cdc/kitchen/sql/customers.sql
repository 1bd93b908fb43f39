SELECT c.tenant_id, c.company_id, c._key AS customer_guid,
    c.external_id, c.name, c.phone, c.email, c.address, c.address2, c.city, c.state, c.zip, c.country,
    c.is_deleted, c.create_time, c.create_local_time, c.update_time
FROM {{ staged.customers }} AS c
JOIN affected_customers AS a ON a.tenant_id = c.tenant_id AND a.row_key = c._key
