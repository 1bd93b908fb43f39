-- Each station's name. Of several devices with one id, one that still exists comes first, and then the last written.
(
    SELECT tenant_id, id AS station, name AS station_name
    FROM (
        SELECT tenant_id, id, name,
            ROW_NUMBER() OVER (PARTITION BY tenant_id, id ORDER BY is_deleted, _source_at DESC NULLS LAST, _key) AS choice
        FROM {{ devices }} AS devices
        WHERE TRIM(name) <> ''
    ) AS named
    WHERE choice = 1
)
