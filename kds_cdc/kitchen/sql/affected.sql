-- The curated rows to rebuild: the changed rows, their orders, and all the items and bumps of those orders.
-- `affected_<entity>` has their keys. `staged_<entity>` has those that staging holds, each with its revision.
-- affect_further.sql must drop every table that this file creates.

-- The keys of the staged items or bumps `s` whose `value` is among `keys`. `locate` is in support/sql.py.
{% macro look_up(entity, value, keys) %}
{% set source %}
{{ staged[entity] }} AS s JOIN {{ keys }} AS k ON k.tenant_id = s.tenant_id AND k.row_key = {{ value }}
{%- endset %}
{% set is_stored = locate("SELECT s._revision FROM " ~ source) %}
SELECT s.tenant_id, s._key, s._parent_key, s.{{ "_bump_key" if entity == "items" else "_claimant_key" }}, s._revision
FROM {{ source }}
WHERE {{ is_stored("s._revision") }}
{%- endmacro %}
CREATE TEMP TABLE changed_items AS
{{ look_up("items", "s._key", "(SELECT * FROM changed WHERE entity = 'items')") }}
UNION
{{ look_up("items", "s._bump_key", "(SELECT * FROM changed WHERE entity = 'item_bumps')") }};

CREATE TEMP TABLE affected_orders AS
SELECT tenant_id, row_key FROM changed WHERE entity = 'orders'
UNION
SELECT tenant_id, _parent_key FROM changed_items;

CREATE TEMP TABLE staged_items AS
{{ look_up("items", "s._parent_key", "affected_orders") }}
UNION ALL
SELECT * FROM changed_items WHERE _parent_key IS NULL;

CREATE TEMP TABLE affected_items AS
SELECT tenant_id, row_key FROM changed WHERE entity = 'items'
UNION
SELECT tenant_id, _key FROM staged_items;

CREATE TEMP TABLE named_bumps AS
SELECT tenant_id, row_key FROM changed WHERE entity = 'item_bumps'
UNION
SELECT tenant_id, _bump_key FROM staged_items;

CREATE TEMP TABLE staged_item_bumps AS
{{ look_up("item_bumps", "s._key", "named_bumps") }}
UNION
{{ look_up("item_bumps", "COALESCE(s._parent_key, s._claimant_key)", "affected_items") }};

CREATE TEMP TABLE affected_item_bumps AS
SELECT tenant_id, row_key FROM named_bumps
UNION
SELECT tenant_id, _key FROM staged_item_bumps;

-- A bump belongs to the item that it names or, if it names none, to each item that names it.
CREATE TEMP TABLE bump_links AS
SELECT b.tenant_id, b._key AS bump_key, COALESCE(b._parent_key, claims.item_key) AS item_key,
    COALESCE(b._parent_key, claims.item_key, b._claimant_key) AS item_guid
FROM staged_item_bumps AS b
LEFT JOIN (
    SELECT i.tenant_id, i._bump_key, i._key AS item_key
    FROM {{ staged["items"] }} AS i
    JOIN staged_item_bumps AS b ON b.tenant_id = i.tenant_id AND b._key = i._bump_key
    WHERE b._parent_key IS NULL
) AS claims ON claims.tenant_id = b.tenant_id AND claims._bump_key = b._key;

-- Seldom, an affected bump belongs to an item of another order. It is then affected too.
CREATE TEMP TABLE further_items AS
SELECT DISTINCT l.tenant_id, l.item_guid
FROM bump_links AS l
LEFT JOIN affected_items AS a ON a.tenant_id = l.tenant_id AND a.row_key = l.item_guid
WHERE a.row_key IS NULL AND l.item_guid IS NOT NULL;
