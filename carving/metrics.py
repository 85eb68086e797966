"""Scores for multi-label predictions. `scores` is (images, attributes). Only known labels are judged.

A tie never helps: precision at K takes the expected value over all orders of the tied attributes, average
precision treats tied images as one threshold, and a tied label gets the worst of the tied ranks.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from carving.arrays import Floats, Mask
from carving.labels import Labels

USUAL, FROM_YESES = ("precision_at_k", "map"), ("label_rank", "image_rank")
BINS = 10  # of the score, for calibration
TITLES = dict(zip(USUAL + FROM_YESES, ("precision at K", "mAP", "label rank", "image rank"), strict=True))


@dataclass(frozen=True)
class AttributeScores:
    """NaN marks a score that is undefined: an attribute never picked, or never present."""

    name: str
    positives: int
    precision_at_k: float  # of the images with this attribute among their top K, the share that have it
    recall_at_k: float
    average_precision: float
    f1: float
    precision: float  # of its tags, the share that are right
    recall: float  # of its yeses, the share that get the tag
    pooled_precision: float  # the same two, under the names that they have in Scores
    pooled_recall: float
    calibration_error: float
    mean_rank: float  # of its yeses, among their image's attributes
    never_tagged: bool = False  # the tagger has a threshold for it that no score reaches


@dataclass(frozen=True)
class Scores:
    images: int  # with a known label
    images_without_labels: int  # K = 0: left out of precision at K, negatives in average precision
    precision_at_k: float  # hits / K, averaged over images
    pooled_precision_at_k: float  # all hits / all K
    map: float  # over the attributes that some image has
    f1: float  # of the yes-or-no answers, averaged over images; NaN without such answers
    pooled_f1: float
    attribute_f1: float  # averaged over the attributes that some image has
    empty_images_tagged: float  # the share of those with K = 0 that get a wrong yes
    pooled_precision: float  # of all tags, the share that are right
    calibration_error: float  # how far a score is from the share of such scores that are true
    score_sum_per_image: float  # if scores are chances, this is near attributes_per_image
    attributes_per_image: float
    yeses_alone: bool  # the labels have too few noes, so the measures above are NaN
    # These need no noes.
    pooled_recall: float  # of the yeses, the share that get their tag
    tags_per_image: float
    mean_rank: float  # of a yes among its image's attributes; 1 is best
    label_rank: float  # the share of an image's other attributes that score below a yes; chance is 0.5
    image_rank: float  # the share of the other images that score lower in a yes's attribute; chance is 0.5
    attributes: list[AttributeScores]

    def headline(self) -> dict[str, float]:
        """The two measures that models are compared by."""
        return {key: getattr(self, key) for key in (FROM_YESES if self.yeses_alone else USUAL)}


def top_k_share(scores: Floats, k: np.ndarray) -> Floats:
    """The chance that each attribute is among its image's top `k[image]`: 0 or 1, except in a tie."""
    descending = np.sort(scores, axis=1)[:, ::-1]
    cut = np.take_along_axis(descending, np.maximum(k - 1, 0)[:, None], axis=1)  # (images, 1)
    above, tied = scores > cut, scores == cut
    places_left = k - above.sum(axis=1)
    share: Floats = above + tied * (places_left / tied.sum(axis=1))[:, None]
    return share


def average_precision(scores: Floats, truth: Mask) -> float:
    """For one attribute: the mean, over its positives, of the precision at that positive's score."""
    positives = np.sort(scores[truth])
    if not positives.size:
        return np.nan
    retrieved = scores.size - np.searchsorted(np.sort(scores), positives)
    relevant = positives.size - np.searchsorted(positives, positives)
    return float(np.mean(relevant / retrieved))


def reliability(scores: Floats, truth: Mask) -> Floats:
    """(3, bins that hold a score): each one's number of scores, their mean, and the share that are true."""
    bins = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], scores.ravel())
    sizes, *sums = (np.bincount(bins, one, BINS) for one in (None, scores.ravel(), truth.ravel()))
    return np.asarray([sizes, *(one / sizes.clip(1) for one in sums)])[:, sizes > 0]


def calibration_error(scores: Floats, truth: Labels | Mask) -> float:
    """The expected calibration error: over the bins, sum(size * |mean score - share true|) / sum(size).

    NaN for labels that are yeses alone, and for scores that cannot be chances.
    """
    if isinstance(truth, Labels):
        return calibration_error(scores[truth.known], truth.yes[truth.known]) if truth.no.any() else np.nan
    if ((scores < 0) | (scores > 1)).any():
        return np.nan
    sizes, said, found = reliability(scores, truth)
    return _ratio(sizes @ np.abs(said - found), sizes.sum())


def mean_label_rank(scores: Floats, given: Labels) -> float:
    """The mean rank of the given labels among their image's attributes; 1 is best.

    It needs no negative labels, so it can score a val set that has one label per image.
    """
    return float(_ranks(scores, given.yes)[given.yes].mean())


def _below(scores: Floats, where: Mask, side: Literal["left", "right"]) -> Floats:
    """For each score in `where`, how many of its row are lower or, from the right, not higher. Else 0."""
    found = np.zeros(scores.shape)
    for row in np.flatnonzero(where.any(axis=1)):
        found[row, where[row]] = np.sort(scores[row]).searchsorted(scores[row, where[row]], side)
    return found


def places(scores: Floats, where: Mask | None = None) -> Floats:
    """For each score in `where`, how many of its row are lower. A tie counts half, and so does the score
    itself."""
    where = np.ones(scores.shape, bool) if where is None else where
    return np.asarray((_below(scores, where, "left") + _below(scores, where, "right")) / 2)


def _ranks(scores: Floats, yes: Mask) -> Floats:
    return np.asarray((scores.shape[1] - _below(scores, yes, "left")) * yes)


def _rank_shares(scores: Floats, yes: Mask) -> Floats:
    """(2, images): each one's label rank and image rank, as means over its yeses. A tie counts half."""
    counts = yes.sum(axis=1)
    sums = places(scores, yes).sum(axis=1), places(scores.T, yes.T).sum(axis=0)
    others = np.maximum(np.array(scores.shape[::-1]) - 1, 1)[:, None]
    return np.asarray((np.array(sums) - counts / 2) / others / counts.clip(1))


def rows_with_noes(truth: Labels) -> Mask:
    """The rows that precision can be measured on: those with a no, or with every attribute. If under half of
    the rows with a yes qualify, they are no fair sample, and only those without a yes are left."""
    can_fail, has_yes = truth.no.any(axis=1) | truth.yes.all(axis=1), truth.yes.any(axis=1)
    return np.asarray(can_fail if 2 * (can_fail & has_yes).sum() >= has_yes.sum() else can_fail & ~has_yes)


def score(scores: Floats, truth: Labels, decisions: Mask | None = None, rows: Mask | None = None) -> Scores:
    """The paper's precision at K, where K is the image's number of true attributes; mAP; the tags'
    precision and F1; calibration; and the measures that need no noes. With `rows`, all but those last are
    taken on those rows alone."""
    judged = truth.known.any(axis=1)
    scores, given, known = scores[judged], truth.yes[judged], truth.known[judged]
    tagged = np.full(given.shape, np.nan) if decisions is None else decisions[judged].astype(float)
    ranks, rank_shares = _ranks(scores, given), _rank_shares(scores, given)
    found, counts = (tagged * given).sum(axis=0), given.sum(axis=0)

    kept = slice(None) if rows is None else rows[judged]
    scores, yes, known = scores[kept], given[kept], known[kept]
    k, said = yes.sum(axis=1), tagged[kept] * known
    picked = top_k_share(np.where(known, scores, -np.inf), k)
    hits, labelled, yeses_alone = picked * yes, k > 0, bool(given.any() and not yes.any())
    undefined = np.nan if yeses_alone else 0.0
    right, said_or_true = said * yes + undefined, said + yes + undefined  # F1 is twice their ratio
    columns = (
        (values[seen], true[seen]) for values, true, seen in zip(scores.T, yes.T, known.T, strict=True)
    )
    attributes = [
        AttributeScores(
            name=name,
            positives=int(counts[column]),
            precision_at_k=_ratio(hits[:, column].sum(), picked[:, column].sum()),
            recall_at_k=_ratio(hits[:, column].sum(), yes[:, column].sum()),
            average_precision=average_precision(*own),
            f1=_ratio(2 * right[:, column].sum(), said_or_true[:, column].sum()),
            precision=(precision := _ratio(right[:, column].sum(), said[:, column].sum())),
            recall=(recall := _ratio(found[column], counts[column])),
            pooled_precision=precision,
            pooled_recall=recall,
            calibration_error=calibration_error(*own) + undefined,
            mean_rank=_ratio(ranks[:, column].sum(), counts[column]),
        )
        for column, (name, own) in enumerate(zip(truth.names, columns, strict=True))
    ]
    present, sizes = list(compress(attributes, yes.sum(axis=0))), said_or_true.sum(axis=1)
    by_image = np.where(sizes == 0, 1, 2 * right.sum(axis=1) / sizes.clip(1))  # rightly silent counts as 1
    return Scores(
        images=len(given),
        images_without_labels=int((~labelled).sum()),
        precision_at_k=_ratio((hits.sum(axis=1)[labelled] / k[labelled]).sum(), labelled.sum()),
        pooled_precision_at_k=_ratio(hits.sum(), k.sum()),
        map=_ratio(sum(one.average_precision for one in present), len(present)),
        f1=_ratio(by_image.sum(), len(yes)),
        pooled_f1=_ratio(2 * right.sum(), said_or_true.sum()),
        attribute_f1=_ratio(sum(one.f1 for one in present), len(present)),
        empty_images_tagged=_ratio(said[~labelled].max(axis=1).sum(), (~labelled).sum()),
        pooled_precision=_ratio(right.sum(), said.sum()),
        calibration_error=calibration_error(scores[known], yes[known]) + undefined,
        score_sum_per_image=_ratio(scores[known].sum(dtype=float), len(yes)) + undefined,
        attributes_per_image=_ratio(k.sum(), len(yes)) + undefined,
        yeses_alone=yeses_alone,
        pooled_recall=_ratio(found.sum(), counts.sum()),
        tags_per_image=_ratio(tagged.sum(), len(given)),
        mean_rank=_ratio(ranks.sum(), counts.sum()),
        label_rank=_ratio(rank_shares[0].sum(), given.any(axis=1).sum()),
        image_rank=_ratio(rank_shares[1].sum(), given.any(axis=1).sum()),
        attributes=attributes,
    )


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


@dataclass(frozen=True)
class Recovery:
    """How well scores find the true labels that were not given, as means over the attributes."""

    auc: float  # chance is 0.5
    mean_ap: float
    chance_ap: float  # what equal scores get: the share of positives among the labels not given


def recovery(scores: Floats, given: Labels, truth: Labels) -> Recovery | None:
    """All are (rows, attributes). None if nothing is hidden."""
    measured = []
    for column, judged in enumerate((given.unknown & truth.known).T):
        values, hidden = scores[judged, column], truth.yes[judged, column]
        if hidden.any() and not hidden.all():
            measured.append((_auc(values, hidden), average_precision(values, hidden), hidden.mean()))
    return Recovery(*map(float, np.mean(measured, axis=0))) if measured else None


def _auc(scores: Floats, truth: Mask) -> float:
    """The chance that a positive outscores a negative; a tie counts half."""
    negatives, positives = np.sort(scores[~truth]), np.sort(scores[truth])
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / (2 * negatives.size))


def resampled_ranks(scores: Floats, given: Labels, counts: Floats) -> Floats:
    """(2, resamples): label rank and image rank, when image i occurs counts[resample, i] times."""
    judged = given.known.any(axis=1)
    yes, counts = given.yes[judged], counts[:, judged]
    return np.asarray(_rank_shares(scores[judged], yes) @ counts.T / (counts @ yes.any(axis=1)).clip(1))


def resampled(scores: Floats, truth: Labels, counts: Floats) -> Floats:
    """(2, resamples): precision at K and mAP, when image i occurs counts[resample, i] times."""
    k = truth.yes.sum(axis=1)
    hits = (top_k_share(np.where(truth.known, scores, -np.inf), k) * truth.yes).sum(axis=1)
    precision = counts @ (hits / k.clip(1)) / (counts @ (k > 0)).clip(1)
    total, present = np.zeros(len(counts)), np.zeros(len(counts))
    by_image = np.ascontiguousarray(counts.T)
    for values, yes, known in zip(scores.T, truth.yes.T, truth.known.T, strict=True):
        order = np.flatnonzero(known)[np.argsort(-values[known], kind="stable")]
        if len(positives := order[yes[order]]):
            # For each positive, how many of the images, and of the positives, score at least as high.
            retrieved, relevant = (
                by_image[rows].cumsum(axis=0)[np.searchsorted(-values[rows], -values[positives], "right") - 1]
                for rows in (order, positives)
            )
            total += (by_image[positives] * relevant / retrieved.clip(1)).sum(axis=0) / relevant[-1].clip(1)
            present += relevant[-1] > 0
    return np.stack([precision, total / present.clip(1)])
