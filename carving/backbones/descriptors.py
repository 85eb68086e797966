"""DEEP-CARVING's low-level baseline: colour histograms, HOG, self-similarity and GIST, side by side."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

import cv2
import numpy as np
import scipy.fft
from skimage.feature import hog

from carving.arrays import Floats, Pixels
from carving.backbones.base import Backbone
from carving.data.images import resize_square

SIZE = 96
BATCH_SIZE = 32
CELLS = 4  # self-similarity and GIST are averaged over a grid of CELLS x CELLS

LAB_BINS = (4, 14, 14)
HOG_CELL = 12

PATCH_RADIUS = 2
RING_EDGES = (2, 5, 9, 16)  # in pixels from the patch's centre
SECTORS = 10
NOISE_SSD = 25 * 6.0**2  # between two equal patches, given noise of 6 grey levels
CENTRES = range(20, SIZE - 18, 8)  # 8 to a side

GIST_SCALES, GIST_ORIENTATIONS = 4, 8
GIST_MARGIN = 12  # mirrored, so that the FFT's wrap-around makes no edge
GIST_BLUR = 4.5  # what is coarser than 4 cycles per image counts as lighting


class DescriptorBackbone(Backbone):
    """Both kinds give the same raw features. Training scales each of `blocks` to the same norm."""

    identity = f"low-level-{SIZE}-v1"
    size = SIZE

    def __init__(self, normalised: bool) -> None:
        self.name = "low-level-normalised" if normalised else "low-level"
        widths = [len(part) for part in describe(np.zeros((3, SIZE, SIZE), np.uint8))]
        self.blocks = widths if normalised else [sum(widths)]

    def feature_batches(self, images: Iterable[Pixels]) -> Iterator[Floats]:
        rows = (np.concatenate(describe(image), dtype=np.float32) for image in images)
        while batch := list(islice(rows, BATCH_SIZE)):
            yield np.stack(batch)


def describe(image: Pixels) -> list[Floats]:
    bgr = np.ascontiguousarray(resize_square(image, SIZE).transpose(1, 2, 0))
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY).astype(np.float32)
    parts = colour_histogram(bgr), oriented_gradients(grey), self_similarity(grey), gist(grey)
    return [part.ravel() for part in parts]


def colour_histogram(bgr: Pixels) -> Floats:
    """LAB_BINS: the share of the pixels in each bin of CIE L*a*b*, on OpenCV's scale of 0 to 255."""
    lab = cv2.cvtColor(bgr, cv2.COLOR_BGR2Lab)
    counts = np.asarray(cv2.calcHist([lab], [0, 1, 2], None, LAB_BINS, [0, 256] * 3), np.float32)
    return np.asarray(counts / counts.sum())


def oriented_gradients(grey: Floats) -> Floats:
    """Dalal and Triggs, CVPR 2005. (block row, block column, 2, 2, 9 orientations), each block of norm 1."""
    cell = (HOG_CELL, HOG_CELL)
    return np.asarray(hog(grey, pixels_per_cell=cell, cells_per_block=(2, 2), feature_vector=False))


def self_similarity(grey: Floats) -> Floats:
    """Shechtman and Irani, CVPR 2007. (CELLS, CELLS, rings x sectors), from 0 to 1.

    A patch resembles another by exp(-SSD / max(NOISE_SSD, the largest SSD to its eight neighbours)).
    Each log-polar bin around it keeps its best match, and the bins are stretched to span 0 to 1.
    """
    radius = RING_EDGES[-1]

    def around(y: int, x: int, reach: int) -> Floats:
        return grey[y - reach : y + reach + 1, x - reach : x + reach + 1]

    ssd = np.array(  # (patches, 2 radius + 1, 2 radius + 1)
        [
            cv2.matchTemplate(around(y, x, radius + PATCH_RADIUS), around(y, x, PATCH_RADIUS), cv2.TM_SQDIFF)
            for y in CENTRES
            for x in CENTRES
        ]
    )
    variance = ssd[:, radius - 1 : radius + 2, radius - 1 : radius + 2].max(axis=(1, 2)).clip(NOISE_SSD)
    ssd = ssd.reshape(len(ssd), -1)
    best = np.exp(-np.stack([ssd[:, members].min(axis=1) for members in _log_polar_bins()]) / variance)
    # Without the floor, rounding errors in a flat region would be stretched too.
    stretched = (best - best.min(axis=0)) / np.ptp(best, axis=0).clip(0.01)
    return _cell_means(stretched.reshape(-1, len(CENTRES), len(CENTRES)))


@cache
def _log_polar_bins() -> list[np.ndarray]:
    """For each ring and sector, its positions in the flattened square of offsets."""
    dy, dx = np.mgrid[-RING_EDGES[-1] : RING_EDGES[-1] + 1, -RING_EDGES[-1] : RING_EDGES[-1] + 1]
    ring = np.searchsorted(RING_EDGES, np.hypot(dy, dx)) - 1
    sector = np.floor(np.arctan2(dy, dx) / (2 * np.pi) * SECTORS) % SECTORS
    return [np.flatnonzero(ring * SECTORS + sector == n) for n in range((len(RING_EDGES) - 1) * SECTORS)]


def gist(grey: Floats) -> Floats:
    """Oliva and Torralba, IJCV 2001. (CELLS, CELLS, scales x orientations): mean Gabor magnitudes."""

    def blurred(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (0, 0), GIST_BLUR, borderType=cv2.BORDER_REFLECT)

    detail = np.log1p(grey) - blurred(np.log1p(grey))
    even_contrast = detail / (0.2 + np.sqrt(blurred(detail**2)))
    spectrum = scipy.fft.fft2(np.pad(even_contrast, GIST_MARGIN, mode="symmetric"))
    responses = scipy.fft.ifft2(spectrum * _gabor_filters(), overwrite_x=True)
    return _cell_means(np.abs(responses[:, GIST_MARGIN:-GIST_MARGIN, GIST_MARGIN:-GIST_MARGIN]))


@cache
def _gabor_filters() -> Floats:
    """exp(-3.5 (f / peak - 1)^2 - 2 pi turn^2), where peak = 0.3 / 1.85^scale cycles per pixel."""
    frequencies = np.fft.fftfreq(SIZE + 2 * GIST_MARGIN)
    plane = frequencies + 1j * frequencies[:, None]
    filters = []
    for scale in range(GIST_SCALES):
        for orientation in range(GIST_ORIENTATIONS):
            turn = np.angle(plane * np.exp(-1j * np.pi * orientation / GIST_ORIENTATIONS))
            filters.append(np.exp(-3.5 * (np.abs(plane) * 1.85**scale / 0.3 - 1) ** 2 - 2 * np.pi * turn**2))
    return np.array(filters, np.float32)


def _cell_means(maps: Floats) -> Floats:
    """(maps, side, side) -> (CELLS, CELLS, maps)"""
    cell = maps.shape[1] // CELLS
    by_rows = maps.reshape(len(maps), CELLS, cell, -1).mean(axis=2)
    return np.asarray(by_rows.reshape(len(maps), CELLS, CELLS, cell).mean(axis=3).transpose(1, 2, 0))
