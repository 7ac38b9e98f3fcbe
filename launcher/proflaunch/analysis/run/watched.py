"""All that watching has recorded of a job, as the flows pass it to the analysis."""

from dataclasses import dataclass, field

from proflaunch.analysis.run.hang import Hang
from proflaunch.analysis.run.series import Series
from proflaunch.analysis.summaries import AutoWindow
from proflaunch.notices import Notice


@dataclass
class Watched:
    series: Series | None = None
    hang: Hang | None = None
    lead: int | None = None  # the steps from `profile.skip_first` to the first kept; None with no scheduled window
    windows: list[AutoWindow] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)

    @property
    def stands_alone(self) -> bool:
        """Tells whether this is a result even with no trace. A short job that missed its window has none."""
        return bool(self.hang or (self.series and (self.lead is None or self.series.counted.sum() >= 100)))
