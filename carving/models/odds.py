"""Log-odds, which keep images apart where their chances all round to 1."""

import numpy as np

from carving.arrays import Floats


def softmax_log_odds(logits: Floats) -> Floats:
    """logit[i] - log(sum of exp(logit[j]) over the other j), for (images, classes)."""
    padded = np.pad(logits, ((0, 0), (1, 1)), constant_values=np.finfo(np.float32).min / 2)
    before = np.logaddexp.accumulate(padded[:, :-2], axis=1)
    after = np.logaddexp.accumulate(padded[:, :1:-1], axis=1)[:, ::-1]
    return np.asarray(logits - np.logaddexp(before, after))


def head_log_odds(logits: Floats, members: Floats | None) -> Floats:
    """Of `chances_of`: each group is a softmax with "none", whose logit is 0."""
    found = logits.copy()
    for group in () if members is None else members.T > 0:
        found[:, group] = softmax_log_odds(np.pad(logits[:, group], ((0, 0), (0, 1))))[:, :-1]
    return found
