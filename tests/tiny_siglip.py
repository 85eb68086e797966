"""A tiny SigLIP, trained for a moment on the drawn landscapes so that names mean something."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from carving.backbones.siglip_nets import embeddings
from carving.data.images import resize_square
from carving.data.synthetic import PAINTERS, draw_scene
from carving.models.names import PROMPTS

SIDE, PATCH = 32, 4


def write_tiny_siglip(folder):
    words = ["<pad>", "<unknown>", *PAINTERS]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>")
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {
        "vocab_size": len(words),
        "max_position_embeddings": 8,
        "pad_token_id": 0,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    torch.manual_seed(0)
    model = transformers.SiglipModel(
        transformers.SiglipConfig(
            text_config=shape | text, vision_config=shape | {"image_size": SIDE, "patch_size": PATCH}
        )
    )

    rng = np.random.default_rng(7)
    scenes = [draw_scene(rng) for _ in range(512)]
    pixels = (
        torch.tensor(np.stack([resize_square(one.transpose(2, 0, 1), SIDE)[::-1] for one, _ in scenes]))
        / 127.5
        - 1
    )
    truth = torch.tensor(
        [[name in present for name in [*PAINTERS, "other"]] for _, present in scenes]
    ).float()
    texts = [prompt.format(name) for name in [*PAINTERS, "other"] for prompt in PROMPTS]
    tokens = tokenizer(texts, padding="max_length", max_length=8, return_tensors="pt").input_ids
    whole, optimiser = (
        torch.zeros(1, (SIDE // PATCH) ** 2, dtype=torch.bool),
        torch.optim.Adam(model.parameters(), 4e-3),
    )
    for _ in range(300):
        rows = rng.integers(len(scenes), size=32)
        names = torch.nn.functional.normalize(model.text_model(input_ids=tokens).pooler_output, dim=1)
        logits = 20 * embeddings(model.vision_model, pixels[rows], whole)[:, 0] @ names.T
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            logits, truth[rows].repeat_interleave(len(PROMPTS), 1)
        ).backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
