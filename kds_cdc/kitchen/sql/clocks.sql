-- Macros for times in epoch seconds. A local time includes the store's UTC offset, which changes with the clocks.

-- How far apart two devices' clocks, or a bump and the write that records it, may be.
{% set slack = 120 %}

-- The offset when a row was created.
{% macro offset_of(row) %}
CASE WHEN {{ row }}.create_local_time - {{ row }}.create_time BETWEEN -86400 AND 86400
    THEN {{ row }}.create_local_time - {{ row }}.create_time END
{%- endmacro %}

-- When a version was written, in UTC. The source's time stands in for an `update_time` that an update has not set.
{% macro written(row, source_at) %}
CASE WHEN {{ row }}.update_time > {{ row }}.create_time THEN {{ row }}.update_time
    WHEN {{ row }}._op = 'u' OR ({{ row }}._op = 'c' AND {{ row }}.update_time IS NULL)
        THEN CAST(FLOOR(EXTRACT(EPOCH FROM {{ row }}.{{ source_at }})) AS BIGINT)
    ELSE {{ row }}.update_time END
{%- endmacro %}

-- The change of the clocks that a difference amounts to, or NULL. It is an hour, or half of one on Lord Howe Island.
{% macro clock_step(difference) %}
CASE {% for step in (3600, -3600, 1800, -1800) %}
    WHEN {{ difference }} BETWEEN {{ step - slack }} AND {{ step + slack }} THEN {{ step }}
{% endfor %} END
{%- endmacro %}

-- A local time in UTC, over the columns `utc_offset` and `ordered_time`. It lies between the order's creation and
-- `latest`, and is about equal to `latest` if `is_exact`. The offset at creation holds unless that shows it to be wrong.
-- A write that is an hour late looks just like clocks that went back, so that reading needs a night in between.
{% macro in_utc(local, latest, is_exact) %}
{% set plain = "(%s - utc_offset)" % local %}
{% set possible = "BETWEEN ordered_time - %d AND %s + %d" % (slack, latest, slack) %}
{{ plain }} + COALESCE(
    CASE WHEN {{ plain }} NOT {{ possible }}
        OR ({{ is_exact }} AND FLOOR(({{ local }} + 7200) / 86400.0) > FLOOR((ordered_time + utc_offset - 14400) / 86400.0))
        THEN {{ clock_step(latest ~ " - " ~ plain) }} END,
    CASE WHEN {{ plain }} {{ possible }} THEN 0
        WHEN {{ plain }} + 3600 {{ possible }} THEN 3600
        WHEN {{ plain }} - 3600 {{ possible }} THEN -3600 END,
    0)
{%- endmacro %}
