"""Where Redshift's views differ from PostgreSQL's: replacing one, late binding, and the list of grants to roles."""

import re

from kds_cdc_tests.rig.redshift.wire import Refusal

SETUP = (
    """CREATE FUNCTION pg_catalog.bind_late_views() RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
    DECLARE v record;
    BEGIN
        FOR v IN SELECT c.oid::regclass::text AS name, relowner, relacl, description FROM pg_class c
            JOIN pg_description ON objoid = c.oid AND description LIKE 'late:%' ORDER BY c.oid
        LOOP
            BEGIN
                EXECUTE format('DROP VIEW %s; CREATE VIEW %1$s AS %s', v.name, substr(v.description, 6));
                EXECUTE format('COMMENT ON VIEW %s IS %L', v.name, v.description);
                UPDATE pg_class SET relowner = v.relowner, relacl = v.relacl WHERE oid = v.name::regclass;
            EXCEPTION WHEN undefined_table OR undefined_column THEN NULL;
            END;
            DELETE FROM pg_depend WHERE refobjid <> v.name::regclass
                AND objid IN (SELECT oid FROM pg_rewrite WHERE ev_class = v.name::regclass);
        END LOOP;
    END $$""",
    """CREATE VIEW information_schema.svv_relation_privileges AS
    SELECT nspname::text AS namespace_name, relname::text AS relation_name, privilege_type,
        rolname::text AS identity_name, CASE WHEN rolcanlogin THEN 'user' ELSE 'role' END AS identity_type
    FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace, aclexplode(relacl) JOIN pg_roles r ON r.oid = grantee""",
    "GRANT SELECT ON information_schema.svv_relation_privileges TO PUBLIC",
)
_CREATE = re.compile(r"create (or replace )?view (\S+) as (.*)", re.DOTALL)


class Views:
    """One session's. A late-binding view is an ordinary one without dependencies, made anew after each change."""

    def __init__(self, backend):
        self._backend, self._has_changed = backend, False

    def check(self, translated):
        """PostgreSQL lets a replacement add columns."""
        view = _CREATE.fullmatch(translated)
        if not (view and view[1] and self._backend.dump_csv(f"SELECT 1 WHERE to_regclass($${view[2]}$$) IS NOT NULL")):
            return
        if self._backend.columns(view[3]) != self._backend.columns(f"SELECT * FROM {view[2]}"):
            raise Refusal("cannot change number, names or types of columns in view", "42P16")

    def after(self, sql, translated):
        if sql.upper().endswith("WITH NO SCHEMA BINDING"):
            view = _CREATE.fullmatch(translated)
            self._backend.run(f"COMMENT ON VIEW {view[2]} IS $late$late:{view[3]}$late$")
        self._has_changed |= bool(_CREATE.match(translated) or translated.startswith("alter table"))
        if self._has_changed and self._backend.status == b"I":
            self._has_changed = False
            self._backend.run("SELECT bind_late_views()")
