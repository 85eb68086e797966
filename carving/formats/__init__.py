"""Caffe's files: the schema, prototxt, blobs and snapshots. Nothing here needs Caffe itself."""
