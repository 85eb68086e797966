"""Choosing the device and the precision, and setting PyTorch up for them."""

import warnings
from functools import cache

import torch

from carving import process
from carving.arrays import Workspace

NET_BYTES = 5 * 10**9  # of a GPU, never used for images: room for AlexNet at batch 256 in float32


def why_no_gpu() -> str | None:
    """None if PyTorch can compute on the first CUDA card."""
    if not torch.backends.cuda.is_built():
        return "this PyTorch is a CPU build"
    with warnings.catch_warnings(record=True) as said:  # PyTorch explains a bad driver or card in a warning
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                probe(torch.device("cuda"))
                return None
            problem = str(said[0].message) if said else "no CUDA card is visible"
        except RuntimeError as error:
            problem = str(error)
    return problem.strip().partition("\n")[0].rstrip(".")


def probe(device: torch.device) -> None:
    """Fails if the build has no code for the card, or its cuDNN or cuBLAS is another build's."""
    with torch.inference_mode(False), torch.enable_grad():
        images, filters = (torch.ones(8, 8, side, side, device=device, requires_grad=True) for side in (8, 3))
        maps = torch.nn.functional.conv2d(images, filters).flatten(1)
        torch.autograd.grad((maps @ maps.T).sum(), (images, filters))[1].sum().item()


@cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware. PyTorch's own checks also say yes to a slow emulation."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def memory_order(device: torch.device, dtype: torch.dtype) -> torch.memory_format:
    """cuDNN's channels-last kernels are for tensor cores. True float32 uses none, on any card."""
    uses_tensor_cores = dtype == torch.bfloat16 and has_bfloat16(device)
    return torch.channels_last if device.type == "cpu" or uses_tensor_cores else torch.contiguous_format


def describe(device: torch.device) -> str:
    return f"the GPU ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "the CPU"


def image_budget(device: torch.device) -> int:
    """The bytes of images to hold on the device. A CPU already has them in the page cache."""
    return max(0, torch.cuda.mem_get_info(device)[0] - NET_BYTES) // 2 if device.type == "cuda" else 0


def workspace(device: torch.device) -> Workspace:
    return Workspace(
        put=lambda array: torch.tensor(array).to(device).double(),
        get=lambda tensor: tensor.cpu().numpy(),
        block_elements=2**24 if device.type == "cuda" else 2**18,
    )


def configure_cuda() -> None:
    torch.backends.cudnn.benchmark = True
    # float32 means float32; TF32 keeps 10 bits.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def configure(device: torch.device) -> None:
    if device.type == "cuda":
        configure_cuda()
    elif process.is_ours:
        process.keep_freed_memory()
