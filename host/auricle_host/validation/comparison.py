"""Compares a replay with the device's log, frame by frame."""

from dataclasses import dataclass

from auricle.events import Frame, Track
from auricle.util.angles import subtract_angles_deg

# Azimuth and elevation in degrees, then confidence and speech.
_LOGGED_STEPS = (0.01, 0.1, 0.001, 0.001)
TOLERANCES = (0.5, 1.0, 0.02, 0.02)
MAX_OUTLIER_FRACTION = 0.001  # Between machines, a track may start a hop apart.

# The results of a comparison. The first three are also the criteria that a replay must meet.
IDENTICAL = "identical"
TOLERANT = "within tolerance"
SIMILAR = "similar"
DIFFERENT = "different"
NOT_COMPARABLE = "not comparable"

# SIMILAR compares only azimuths, since ids and scores depend on the model and on all earlier audio.
SETTLING_S = 2.0  # skipped after a start without saved state
_SIMILAR_DEG = 10.0
_SIMILAR_MEAN_DEG = 3.0
_MAX_UNMATCHED_FRACTION = 0.2
_SIMILAR_SLACK_FRAMES = 16
SIMILAR_CRITERION = (
    f"the first source within {_SIMILAR_DEG:g}° in {1 - _MAX_UNMATCHED_FRACTION:.0%} of frames, "
    f"and {_SIMILAR_MEAN_DEG:g}° on average"
)
TOLERANT_CRITERION = f"azimuth within {TOLERANCES[0]:g}° in {1 - MAX_OUTLIER_FRACTION:.1%} of frames"


@dataclass
class Similarity:
    """Compares the azimuths of one segment, in the frames where either side lists a source."""

    matched_count: int = 0
    unmatched_count: int = 0
    sounding_count: int = 0  # of the matched frames
    error_sum_deg: float = 0.0  # over those; in a pause, a held track repeats one measurement

    def add_frames(self, logged: Frame | None, replayed: Frame) -> None:
        sides = (logged.sources if logged else (), replayed.sources)
        errors_deg = [
            min((abs(subtract_angles_deg(sources[0].azimuth_deg, other.azimuth_deg)) for other in others), default=180)
            for sources, others in (sides, sides[::-1])
            if sources
        ]
        if not logged or max(errors_deg, default=0) > _SIMILAR_DEG:
            self.unmatched_count += 1
        elif errors_deg:
            self.matched_count += 1
            self.sounding_count += replayed.sounding
            self.error_sum_deg += max(errors_deg) * replayed.sounding

    @property
    def is_similar(self) -> bool:
        allowed_count = _SIMILAR_SLACK_FRAMES + _MAX_UNMATCHED_FRACTION * (self.matched_count + self.unmatched_count)
        allowed_sum_deg = _SIMILAR_MEAN_DEG * max(self.sounding_count, _SIMILAR_SLACK_FRAMES)
        return self.unmatched_count <= allowed_count and self.error_sum_deg <= allowed_sum_deg


@dataclass
class FrameAgreement:
    frames: int = 0
    different: int = 0  # by more than the log's rounding
    outside_tolerance: int = 0
    largest_deg: float = 0.0
    first_s: float | None = None  # where the first difference is

    def add_frames(self, logged: Frame | None, replayed: Frame | None) -> None:
        """None stands for a frame that one side lacks."""
        self.frames += 1
        is_same = False
        is_within_tolerance = False
        if (
            logged
            and replayed
            and [s.id for s in logged.sources] == [s.id for s in replayed.sources]
            and (logged.started, logged.ended) == (replayed.started, replayed.ended)
        ):
            differences = [_compute_differences(*pair) for pair in zip(logged.sources, replayed.sources, strict=True)]
            self.largest_deg = max([self.largest_deg, *(difference[0] for difference in differences)])
            is_same = all(
                difference <= 0.52 * step
                for row in differences
                for difference, step in zip(row, _LOGGED_STEPS, strict=True)
            )
            is_within_tolerance = is_same or all(
                difference <= limit for row in differences for difference, limit in zip(row, TOLERANCES, strict=True)
            )
        self.different += not is_same
        self.outside_tolerance += not is_within_tolerance
        if not is_same and self.first_s is None:
            self.first_s = next(frame.time_s for frame in (logged, replayed) if frame)

    def meets_standard(self, standard: str) -> bool:
        """`standard` is IDENTICAL or TOLERANT."""
        if standard == IDENTICAL:
            return not self.different
        return self.outside_tolerance <= MAX_OUTLIER_FRACTION * self.frames

    def merge(self, other: "FrameAgreement") -> None:
        self.frames += other.frames
        self.different += other.different
        self.outside_tolerance += other.outside_tolerance
        self.largest_deg = max(self.largest_deg, other.largest_deg)
        self.first_s = other.first_s if self.first_s is None else self.first_s


def _compute_differences(logged: Track, replayed: Track) -> tuple[float, ...]:
    return abs(subtract_angles_deg(logged.azimuth_deg, replayed.azimuth_deg)), *(
        abs(a - b) for a, b in zip(logged[2:], replayed[2:], strict=True)
    )
