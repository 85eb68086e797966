"""What the backbones on PyTorch share."""

import hashlib

import numpy as np
import torch

from carving.errors import CarveError

BATCH_SIZES = {"cpu": 8, "cuda": 128}


def weights_digest(net: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for key, value in sorted(net.state_dict().items()):
        digest.update(key.encode())
        digest.update(np.ascontiguousarray(value.numpy()).data)
    return digest.hexdigest()


def unfetchable(model: str, error: Exception) -> CarveError:
    cause = next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")
    return CarveError(
        f"The weights of {model} cannot be fetched from the Hugging Face Hub: {cause[:200]}. Check "
        "the connection, or copy the Hugging Face cache (HF_HOME) from a machine that has them."
    )
