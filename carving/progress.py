"""Progress bars. They appear on a terminal only, so logs of batch jobs stay readable."""

from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: int | None, unit: str = "images", done: int = 0) -> "tqdm[Any]":
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=f" {unit}",
        unit_scale=unit == "bytes",
        leave=False,
        dynamic_ncols=True,
        disable=None,
    )
