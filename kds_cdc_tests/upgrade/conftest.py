from kds_cdc_tests.upgrade.installation import old_installation  # noqa: F401
