-- Adds the items that `affected.sql` has found to lie outside its orders, and clears the way for its next round.

INSERT INTO changed SELECT tenant_id, 'items', item_guid FROM further_items;

{% for table in ("changed_items", "affected_orders", "staged_items", "affected_items", "named_bumps", "staged_item_bumps",
    "affected_item_bumps", "bump_links", "further_items") %}
DROP TABLE {{ table }};
{% endfor %}
