-- Merges one entity's load files, already copied into temporary tables, into staging. Running it again changes nothing.

CREATE TEMP TABLE loaded_keys AS
{% for load in loads %}
SELECT tenant_id, _key, _parent_key, _revision, _load_batch_id, _retracted FROM {{ load.latest }} AS latest
WHERE tenant_id IN ({{ tenants }})
{{ "UNION ALL" if not loop.last }}
{% endfor %}
;

{% set loaded = "loaded_keys AS loaded" %}
{% set has_retractions = is_probe or has_rows("loaded_keys WHERE _retracted") %}
{% set unbeaten %}
LEFT JOIN beaten ON beaten.tenant_id = loaded.tenant_id AND beaten._key = loaded._key
    AND beaten._load_batch_id = loaded._load_batch_id
WHERE beaten._key IS NULL
{%- endset %}
-- `locate` and `has_rows` are in support/sql.py.
{% set is_stored = locate(
    "SELECT staged._revision FROM %s JOIN %s AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key"
    % (loaded, staging)) %}
-- A row loses to a higher revision, and there are few such. An equal one is replaced, so that a replay applies a fix.
CREATE TEMP TABLE beaten AS
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM {{ loaded }}
JOIN {{ staging }} AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
WHERE staged.tenant_id IN ({{ tenants }}) AND {{ is_stored("staged._revision") }} AND staged._revision > loaded._revision
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM {{ loaded }}
JOIN kds_meta.retractions AS gone ON gone.tenant_id = loaded.tenant_id AND gone.row_key = loaded._key
WHERE gone.entity = '{{ entity.name }}' AND gone.revision > loaded._revision
{% if loaded_twice %}
UNION
SELECT loaded.tenant_id, loaded._key, loaded._load_batch_id
FROM {{ loaded }}
JOIN loaded_keys AS other ON other.tenant_id = loaded.tenant_id AND other._key = loaded._key
WHERE other._revision > loaded._revision
    OR (other._revision = loaded._revision AND other._load_batch_id > loaded._load_batch_id)
{% endif %}
;

CREATE TEMP TABLE replaced AS
SELECT staged.tenant_id, staged._key, staged._parent_key, staged._bump_key
FROM {{ loaded }}
JOIN {{ staging }} AS staged ON staged.tenant_id = loaded.tenant_id AND staged._key = loaded._key
{{ unbeaten }} AND staged.tenant_id IN ({{ tenants }}) AND {{ is_stored("staged._revision") }};

-- The curated rows of a parent or bump that the row may have left change too.
INSERT INTO kds_meta.changed_rows
SELECT loaded.tenant_id, '{{ entity.name }}', loaded._key FROM {{ loaded }}
{{ unbeaten }}
{% for column, related in relations.items() %}
UNION ALL
SELECT DISTINCT tenant_id, '{{ related }}', {{ column }} FROM replaced WHERE {{ column }} IS NOT NULL
{% endfor %}
{% if entity.name == "item_bumps" %}
-- A changed bump marks its item as changed.
UNION ALL
SELECT DISTINCT tenant_id, '{{ entity.parent }}', _parent_key FROM {{ loaded }}
WHERE _parent_key IS NOT NULL
{% endif %}
;

DELETE FROM {{ staging }}
USING replaced
WHERE {{ staging }}.tenant_id IN ({{ tenants }}) AND {{ is_stored(staging ~ "._revision") }}
    AND {{ staging }}.tenant_id = replaced.tenant_id AND {{ staging }}._key = replaced._key;

{% for load in loads %}
{% set columns = values(load, staging) %}
INSERT INTO {{ staging }} ({{ columns | join(", ") }}, _batch_id)
SELECT {{ columns.values() | join(", ") }}, {{ batch_id }}
FROM {{ load.latest }} AS loaded
{{ unbeaten }} AND loaded.tenant_id IN ({{ tenants }}) AND NOT loaded._retracted;

{% if is_of_ticket %}
-- The second half of a key update can arrive after the first, which then turns out to have been no purge.
INSERT INTO kds_meta.changed_rows
SELECT gone.tenant_id, '{{ entity.name }}', gone._key
FROM {{ load.table }} AS made
JOIN {{ staging }} AS gone ON gone.tenant_id = made.tenant_id AND gone._position = made._position
    AND gone._source_at = made._source_at
WHERE made._op = 'c' AND gone._op = 'd' AND gone.tenant_id IN ({{ tenants }});

{% endif %}
{% endfor %}
{% if has_retractions %}
INSERT INTO kds_meta.retractions
SELECT loaded.tenant_id, '{{ entity.name }}', loaded._key, loaded._revision FROM {{ loaded }}
{{ unbeaten }} AND loaded._retracted;

{% endif %}
{% if entity.history %}
-- Versions are only appended, and the history view passes over repeats. A row that has left takes them all along.
{% set versions = entity.versions_table %}
{% if has_retractions %}
DELETE FROM {{ versions }}
USING (
    SELECT loaded.tenant_id, loaded._key, loaded._revision FROM {{ loaded }}
    {{ unbeaten }} AND loaded._retracted
) AS gone
WHERE {{ versions }}.tenant_id IN ({{ tenants }}) AND {{ versions }}.tenant_id = gone.tenant_id
    AND {{ versions }}._key = gone._key AND {{ versions }}._revision <= gone._revision;

{% endif %}
{% for load in loads if "_version_id" in load.columns %}
{% if entity.is_fixed %}
-- The kitchen's tables read older versions too, which can arrive late.
INSERT INTO kds_meta.changed_rows
SELECT DISTINCT tenant_id, '{{ entity.name }}', _key FROM {{ load.table }}
WHERE NOT _current AND tenant_id IN ({{ tenants }});

{% endif %}
{% set columns = values(load, versions) %}
INSERT INTO {{ versions }} ({{ columns | join(", ") }}, _batch_id)
SELECT {{ columns.values() | join(", ") }}, {{ batch_id }}
FROM {{ load.table }} AS loaded
LEFT JOIN kds_meta.retractions AS gone ON gone.entity = '{{ entity.name }}' AND gone.tenant_id = loaded.tenant_id
    AND gone.row_key = loaded._key AND gone.revision >= loaded._revision
WHERE gone.row_key IS NULL AND loaded.tenant_id IN ({{ tenants }}) AND NOT loaded._retracted;

{% endfor %}
{% endif %}
DROP TABLE loaded_keys;

DROP TABLE beaten;

DROP TABLE replaced;
