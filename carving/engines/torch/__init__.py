"""Caffe's files executed by PyTorch, for the GPUs that no packaged Caffe supports."""
