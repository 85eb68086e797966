"""A backbone's features as the inputs of a run. They lie in LMDB like images, so either engine reads them."""

import shutil
from collections.abc import Mapping
from contextlib import closing

from carving.data.folder import IMAGES, Split
from carving.data.stores import ImageWriter
from carving.models.backbones.base import Backbone
from carving.models.feature_head import Scaling, stored_features
from carving.training.run_folder import BACKBONE, FEATURES, SCALING, RunFolder


def store_features(run: RunFolder, backbone: Backbone, splits: Mapping[str, Split]) -> None:
    backbone.save(run.path / BACKBONE)
    features = {name: stored_features(backbone, split.images) for name, split in splits.items()}
    scaling = Scaling.fit(features["train"], backbone.blocks)
    scaling.write(run.path / SCALING)
    for name, split in splits.items():
        folder = run.path / FEATURES / name
        shutil.rmtree(folder, ignore_errors=True)  # left by a start that was stopped
        folder.mkdir(parents=True)
        with closing(ImageWriter(folder / IMAGES, len(split.labels), 5 * backbone.width)) as writer:
            rows = zip(scaling.inputs(features[name]), split.images.digests(), split.labels, strict=True)
            for row, digest, labels in rows:
                writer.add(row, digest, labels)
            writer.commit()
