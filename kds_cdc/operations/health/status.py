"""The pipeline's figures and findings. Monitors ask often, so nothing here imports Polars, Arrow or Dagster."""

from dataclasses import dataclass

from kds_cdc.backends import Backends
from kds_cdc.operations.health.figures import Figures, measure
from kds_cdc.operations.health.findings import Finding, Level, findings
from kds_cdc.settings import Settings


@dataclass(frozen=True)
class Status:
    figures: Figures
    findings: list[Finding]
    """The gravest first."""

    @property
    def health(self) -> Level:
        return self.findings[0].level if self.findings else Level.OK

    @property
    def next_command(self) -> str | None:
        return self.findings[0].command if self.findings else None


def default_max_lag(settings: Settings) -> float:
    return 300 + 2 * (settings.batch_seconds + settings.export_seconds)


def status(backends: Backends, max_lag_seconds: float | None = None) -> Status:
    settings, figures = backends.settings, measure(backends)
    if max_lag_seconds is None:
        max_lag_seconds = default_max_lag(settings)
    return Status(figures, sorted(findings(figures, max_lag_seconds), key=lambda found: -found.level.severity))
