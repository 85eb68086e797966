"""Name every package that this Python lacks for the torch engine. It imports nothing that may be missing."""

import sys
from importlib.util import find_spec

PACKAGES = {  # module: distribution
    "absl": "absl-py",
    "array_api_compat": "array-api-compat",
    "cv2": "opencv-python-headless",
    "filelock": "filelock",
    "ftfy": "ftfy",
    "google.protobuf": "protobuf",
    "h5py": "h5py",
    "imagehash": "imagehash",
    "lmdb": "lmdb",
    "lxml": "lxml",
    "msgspec": "msgspec",
    "numpy": "numpy",
    "PIL": "pillow",
    "pillow_heif": "pillow-heif",
    "scipy": "scipy",
    "tensorboard": "tensorboard",
    "torch": "torch",
    "tqdm": "tqdm",
    "wcwidth": "wcwidth",
    "yaml": "pyyaml",
    "zlib_ng": "zlib-ng",
}


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # its parent package
        return False


missing = " ".join(package for module, package in PACKAGES.items() if not is_installed(module))
if missing:
    sys.exit(
        f"{sys.executable} lacks: {missing}\n"
        f"Name another with PYTHON=, or fetch them on a machine with the same Python and a network:\n"
        f"  pip install --no-deps --target extra {missing}\n"
        "and run this again with that folder on PYTHONPATH."
    )
