-- Each version of each row, with the time for which it held. `raw_format.oldest_first` has the same order.
{% set row = "PARTITION BY tenant_id, _key" %}
{% set order %}
ORDER BY _kds_number, CASE WHEN _place >= 0 THEN _made_at ELSE TIMESTAMP '1970-01-01' END,
    _place, _made_at, _sent_ns, _version_id
{%- endset %}
-- Above 0 if a TRUNCATE came after the version. A fault upsets one of the three signs, and any two outweigh the third.
{% macro follows(t) %}
CASE WHEN {{ t }}made_at > v._made_at THEN 4 WHEN {{ t }}made_at < v._made_at THEN -4 ELSE 0 END
    + CASE WHEN v._place < 0 THEN 0 WHEN {{ t }}place > v._place THEN 3 ELSE -3 END
    + CASE WHEN v._sent_ns IN (0, {{ t }}sent_ns) THEN 0 WHEN {{ t }}sent_ns > v._sent_ns THEN 2 ELSE -2 END
{%- endmacro %}
SELECT {% for column in source %}v.{{ column }}, {% endfor %}
    v.tenant_id, v.company_id, v._key, v._op, v._position, v._op = 'd' AS _deleted, v._version, v._valid_from,
    CASE
        WHEN t.made_at < v._valid_from THEN v._valid_from
        WHEN t.made_at < v._kds_next OR v._kds_next IS NULL THEN t.made_at
        ELSE v._kds_next
    END AS _valid_to
FROM (
    SELECT tenant_id, company_id, _key, _op, _position, _made_at, _place, _sent_ns,
    {% for column in source %}
        -- A delete may come with only its key. LAG would lose a decimal's precision.
        {% set value %}
COALESCE({{ column }}, CASE WHEN _op = 'd' THEN LAG({{ column }}) OVER ({{ row }} {{ order }}) END)
        {%- endset %}
        {{ "CAST(%s AS %s)" % (value, decimals[column]) if column in decimals | default({}) else value }} AS {{ column }},
    {% endfor %}
        ROW_NUMBER() OVER ({{ row }} {{ order }}) AS _version,
        -- A statement is stamped when it starts, so a later version can have an earlier time. It then counts from that.
        MIN(_made_at) OVER ({{ row }} {{ order }} ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS _valid_from,
        MIN(_made_at) OVER ({{ row }} {{ order }} ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS _kds_next
    FROM (
        SELECT numbered.*, MIN(CASE WHEN _kds_number > 0 THEN _made_at END) OVER ({{ row }}) AS _kds_first_numbered
        FROM (
            -- Where the evidence conflicts, promotion numbers the row's versions anew each time that it writes the row.
            SELECT staged.*,
                CASE WHEN _revision = MAX(_revision) OVER ({{ row }}) THEN _sequence ELSE 0 END AS _kds_number,
                ROW_NUMBER() OVER (
                    {{ row }}, _version_id ORDER BY _revision DESC, _sequence DESC, COALESCE(_batch_id, '') DESC
                ) AS _kds_copy
            FROM {{ entity.versions_table }} AS staged
        ) AS numbered
        WHERE _kds_copy = 1
    ) AS kept
    -- Among numbered versions, one without a number is a repeat that came with other coordinates.
    WHERE _kds_number > 0 OR _kds_first_numbered IS NULL OR _made_at < _kds_first_numbered
) AS v
LEFT JOIN (SELECT * FROM kds_meta.truncations WHERE entity = '{{ entity.name }}') AS t
    ON {{ follows("t.") }} > 0
    AND {{ follows("t.previous_") }} <= 0
