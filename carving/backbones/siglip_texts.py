"""SigLIP's text tower on a CPU. Converted once, it reads a new phrase without the seconds that PyTorch takes
to load."""

from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from carving.arrays import Floats
from carving.backbones import runtime
from carving.backbones.libraries import need_pretrained
from carving.files import write_text
from carving.progress import Progress

TOKENIZER = "tokenizer"
PROBES = ["a photo of a dog.", "two words, " * 40]


def nets() -> Any:
    """Imported late, since that takes seconds."""
    need_pretrained("transformers")
    return import_module("carving.backbones.siglip_nets")


def text_embeddings(texts: list[str], source: str, revision: str | None, gpu_precision: str | None) -> Floats:
    """(texts, width), as unit vectors. Without a `gpu_precision`, on the CPU in float32."""
    texts = [text.lower() for text in texts]  # as in its training
    with Progress("Reading the names", len(texts), "phrases") as bar:
        with suppress(runtime.NotConvertedError):
            if not gpu_precision:
                tower, folder = runtime.converted(
                    ("texts", source, revision), partial(_convert, source, revision)
                )
                return np.stack(list(bar.over(tower(_tokens(folder, texts)))))
        tower = nets().TextTower(source, revision)
        return np.stack(list(bar.over(tower.on_torch(texts, gpu_precision))))


def _tokens(folder: Path, texts: list[str]) -> Floats:
    try:
        tokenizer = import_module("tokenizers").Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # it raises no narrower kind
        raise runtime.NotConvertedError(str(error)) from None
    return np.array([one.ids for one in tokenizer.encode_batch(texts)], np.float32)


def _convert(source: str, revision: str | None, folder: Path) -> None:
    tower = nets().TextTower(source, revision)
    expected = np.stack(list(tower.on_torch(PROBES)))  # which also sets the tokenizer's padding
    if not hasattr(tower.tokenizer, "backend_tokenizer"):
        raise runtime.NotConvertedError("its tokenizer is written in Python")
    write_text(folder / TOKENIZER, tower.tokenizer.backend_tokenizer.to_str())
    converted = runtime.Converted.of(tower, tower.tokens(PROBES[:1]).float(), "float32")
    if not np.allclose(list(converted(_tokens(folder, PROBES))), expected, atol=1e-4):
        raise runtime.NotConvertedError("it gives other embeddings than it should")
    converted.save(folder)
