"""From scores to yes or no.

A net that saw one of an image's K labels scores a true attribute near 1 / K, so 0.5 is no threshold. But the
labels given to held-out images are a fair sample of the true ones. Their mean score is the level that
"present" has for each attribute (after Elkan and Noto, KDD 2008). The threshold lies between that and
the level of "absent", which is near 0 for most losses, and near 0.5 for EM.
"""

from collections.abc import Sequence

import numpy as np

from carving.arrays import Floats, Mask
from carving.labels import Labels

PRIOR_IMAGES = 10  # an attribute's level starts from the mean over all attributes, worth this many images
ABSENT_QUANTILE = 0.25  # of the labels that were not given, far more than this share are truly absent
WEAK_SHARE = (
    0.4  # under a half, since the given labels overweigh images with few attributes, which score high
)
SHARES = np.linspace(0.05, 1, 20)  # of the way from absent to present, to try on fully labelled images
ENOUGH_POSITIVES = 50  # for an attribute to have a share of its own


def decide(scores: Floats, thresholds: Sequence[float]) -> Mask:
    return scores >= np.asarray(thresholds, np.float32)


def weak_thresholds(scores: Floats, given: Labels) -> list[float]:
    """From held-out images with some of their labels. Known noes raise them until most of those are met."""
    absent, present = _levels(scores, given.yes)
    shares = np.append(WEAK_SHARE, SHARES[SHARES > WEAK_SHARE])
    rows_with_a_no = given.no.any(axis=1).sum()

    def cost(share: float) -> float:
        """Wrong yeses for an image that has a no, and missed yeses for an image that has a yes."""
        said = scores >= absent + share * (present - absent)
        return float(
            (said & given.no).sum() / rows_with_a_no + (given.yes & ~said).sum() / given.yes.any(axis=1).sum()
        )

    return list(
        map(float, absent + (min(shares, key=cost) if rows_with_a_no else WEAK_SHARE) * (present - absent))
    )


def labelled_thresholds(scores: Floats, truth: Labels) -> list[float]:
    """From held-out images with all their labels: the share of the way that gives the best F1."""
    absent, present = _levels(scores, truth.yes)
    yes, known = truth.yes, truth.known
    said = (known & (scores >= absent + share * (present - absent)) for share in SHARES)
    counts = np.array([[2 * (one & yes).sum(axis=0), one.sum(axis=0) + yes.sum(axis=0)] for one in said])
    right, tried = counts[:, 0], counts[:, 1]  # (shares, attributes); F1 is their ratio
    shared = (right.sum(axis=1) / tried.sum(axis=1)).argmax()
    own = (right / np.maximum(tried, 1)).argmax(axis=0)
    shares = SHARES[np.where(yes.sum(axis=0) >= ENOUGH_POSITIVES, own, shared)]
    return list(map(float, absent + shares * (present - absent)))


def _levels(scores: Floats, positives: Mask) -> tuple[float, Floats]:
    """The usual score of an absent attribute, and that of each attribute when it is present."""
    absent = 0.0 if positives.all() else float(np.quantile(scores[~positives], ABSENT_QUANTILE))
    totals = (scores * positives).sum(axis=0) + PRIOR_IMAGES * scores[positives].mean()
    return absent, totals / (positives.sum(axis=0) + PRIOR_IMAGES)
