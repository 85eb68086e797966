import numpy as np


def weak_thresholds(scores, given):
    return [0.5] * scores.shape[1]


def decide(scores, thresholds):
    return scores >= np.asarray(thresholds)
