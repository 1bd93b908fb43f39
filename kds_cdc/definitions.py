"""The Dagster code location."""

import warnings

import dagster as dg

from kds_cdc.orchestration import alerts, assets, checks, jobs, operator_jobs, runs, sensors, upkeep

# Dagster passes this parameter to itself when it copies a sensor, and then warns us.
warnings.filterwarnings("ignore", "Parameter `owners`", dg.BetaWarning)

defs = dg.Definitions(
    assets=[assets.landing_hours, assets.tenant_layers],
    asset_checks=[checks.run_checks],
    jobs=[
        checks.verify_job,
        jobs.sweep_job,
        jobs.materialize_job,
        jobs.replay_job,
        operator_jobs.redrive_job,
        operator_jobs.replay_from_job,
        operator_jobs.erase_again_job,
        upkeep.housekeeping_job,
        operator_jobs.resume_job,
        operator_jobs.move_job,
    ],
    sensors=[sensors.drain_queue, sensors.start_sweeps, sensors.watch_health, alerts.send_alerts],
    schedules=[checks.verify_daily, upkeep.hourly_housekeeping],
    resources={"backends": runs.backends_resource},
    # Every job is one step. A process for each step would add 7 s to a run.
    executor=dg.in_process_executor,
)
