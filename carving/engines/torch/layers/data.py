"""The data layers. Both stores are read in order from row 0, and wrap around inside a batch."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Size, Tensor

from carving.data.stores import read_labels
from carving.engines.torch.feeding import Feeder
from carving.engines.torch.fields import unimplemented
from carving.engines.torch.layers.base import Layer
from carving.engines.torch.transform import Transform
from carving.formats.blobs import read_mean
from carving.formats.caffe_pb2 import TRAIN, DataParameter


class Source(Layer):
    def top_shapes(self) -> list[Size]:
        """Opens the source."""
        raise NotImplementedError

    @property
    def feeder(self) -> Feeder:
        if not self.context.feeder:
            raise ValueError("a deploy net takes its images from an Input layer")
        return self.context.feeder


class Input(Source):
    """The caller supplies its tops."""

    fields = {"input_param": "shape"}

    def top_shapes(self) -> list[Size]:
        shapes = [Size(shape.dim) for shape in self.spec.input_param.shape]
        return shapes * len(self.spec.top) if len(shapes) == 1 else shapes


class Data(Source):
    """LMDB -> (batch_size, C, crop, crop)"""

    fields = {
        "data_param": "source batch_size backend prefetch",
        "transform_param": "scale mirror crop_size mean_file mean_value",
    }

    def top_shapes(self) -> list[Size]:
        p, t, feeder = self.spec.data_param, self.spec.transform_param, self.feeder
        if p.backend != DataParameter.LMDB or len(self.spec.top) != 1:
            raise unimplemented(self.owner, "a backend other than LMDB, or a second top")
        images = feeder.open(p.source)
        channels, height, width = next(iter(images)).shape
        if t.mean_file and t.mean_value:
            raise ValueError("it has both a mean_file and a mean_value")
        values = np.array(t.mean_value or [0], np.float32).reshape(-1, 1, 1)
        mean = read_mean(feeder.folder / t.mean_file) if t.mean_file else values
        if mean.shape not in ((channels, height, width), (channels, 1, 1), (1, 1, 1)) or t.crop_size > height:
            raise ValueError(f"its mean or crop_size does not fit images of {channels} x {height} x {width}")
        crop = (t.crop_size or height, t.crop_size or width)
        self._transform = Transform(mean, t.scale, crop, feeder.device, feeder.dtype, self.context.order)
        self._batches = feeder.endless_batches(images, p.batch_size)
        return [Size([p.batch_size, channels, *crop])]

    def forward(self) -> Tensor:
        mirror = self.spec.transform_param.mirror
        return self._transform.augmented(next(self._batches), self.feeder.rng, self.phase == TRAIN, mirror)


class HDF5Data(Source):
    """Each top is the dataset of its name, over all the files that `source` lists."""

    fields = {"hdf5_data_param": "source batch_size"}

    def top_shapes(self) -> list[Size]:
        p, folder = self.spec.hdf5_data_param, self.feeder.folder
        files = [folder / name for name in (folder / p.source).read_text().split()]
        self._datasets = [
            torch.from_numpy(np.concatenate([read_labels(file, top) for file in files]))
            .float()
            .to(self.feeder.device)
            for top in self.spec.top
        ]
        self._rows: Iterator[Tensor] = self.feeder.endless_rows(len(self._datasets[0]), p.batch_size)
        return [Size([p.batch_size, *dataset.shape[1:]]) for dataset in self._datasets]

    def forward(self) -> list[Tensor]:
        rows = next(self._rows)
        return [dataset[rows] for dataset in self._datasets]
