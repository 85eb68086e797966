"""Cutting a run into stages."""

import math
from dataclasses import dataclass
from fractions import Fraction

from carving.training.settings import Settings


@dataclass(frozen=True)
class PlannedStage:
    number: int  # from 1
    epoch: int  # at its end
    iteration: int  # at its end
    round: int  # 0 in the warm-up, then 1, 2, ...: the carving round whose labels a carve run trains on


BEFORE_TRAINING = PlannedStage(number=0, epoch=0, iteration=0, round=0)


def plan_stages(
    settings: Settings, iterations_per_epoch: Fraction, after: PlannedStage = BEFORE_TRAINING
) -> list[PlannedStage]:
    """The stages still to run. Each is rounded up to whole batches, because each starts again at row 0."""
    stages = []
    last = after
    limit = settings.max_iter or math.inf
    while last.epoch < settings.epochs and last.iteration < limit:
        epochs = min(settings.carve_every, settings.epochs - last.epoch)
        last = PlannedStage(
            number=last.number + 1,
            epoch=last.epoch + epochs,
            iteration=int(min(last.iteration + math.ceil(epochs * iterations_per_epoch), limit)),
            round=last.round + 1 if last.epoch >= settings.carve_start else 0,
        )
        stages.append(last)
    return stages
