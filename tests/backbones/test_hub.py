"""Which files a pretrained model is made of, and what is said when they cannot be had or kept."""

import errno
import resource
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer, models

from carving.backbones import SHORT_NAMES, SIGLIP_NAMES, hardware, hub, load_backbone, open_backbone
from carving.engines import ScoringEngine
from carving.engines.cards import Card
from carving.errors import CarveError
from carving.models import export
from carving.models.names_alone import UntrainedTagger
from carving.nets.resnet import PINNED


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("CARVING_CACHE", str(tmp_path / "cache"))
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": 2, "max_position_embeddings": 8, "pad_token_id": 0}
    config = transformers.SiglipConfig(
        text_config=shape | text | {"bos_token_id": None, "eos_token_id": None},
        vision_config=shape | {"image_size": 32, "patch_size": 16},
    )
    transformers.SiglipModel(config).save_pretrained(tmp_path / "model")
    words = Tokenizer(models.WordLevel({"<pad>": 0, "?": 1}, "?"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    tokenizer.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def change_text_tower(folder):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    weights["text_model.head.bias"] = torch.ones(32)
    safetensors.torch.save_file(weights, folder / "model.safetensors")


def test_every_preset_is_pinned():
    timms = [f"timm/{name}" for name in [*SHORT_NAMES.values(), *PINNED.values()]]
    assert set(hub.REVISIONS) == {*timms, *SIGLIP_NAMES.values()}


def test_timm_asks_for_the_pinned_commit(monkeypatch, tmp_path):
    monkeypatch.setenv("CARVING_CACHE", str(tmp_path))

    def download(repo_id, revision, **_):
        raise ConnectionError(f"{repo_id} at {revision}")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    with pytest.raises(CarveError, match=hub.REVISIONS["timm/resnet18.a1_in1k"]):
        open_backbone("timm/resnet18")


@pytest.mark.parametrize("is_preset", [False, True])
def test_a_run_keeps_its_text_tower_when_the_hub_moves_on(source, tmp_path, monkeypatch, is_preset):
    first, second, repository = "a" * 40, "b" * 40, tmp_path / "hub/models--some--siglip"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copytree(source, repository / "snapshots" / first)
    change_text_tower(shutil.copytree(source, repository / "snapshots" / second))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(second if is_preset else first)
    if is_preset:
        monkeypatch.setitem(hub.REVISIONS, "some/siglip", first)
    open_backbone("siglip:some/siglip").save(tmp_path / "saved")
    (repository / "refs/main").write_text(second)
    expected = open_backbone(f"siglip:{source}").embed(["dog"])
    np.testing.assert_array_equal(load_backbone(tmp_path / "saved", ScoringEngine()).embed(["dog"]), expected)
    assert np.array_equal(open_backbone("siglip:some/siglip").embed(["dog"]), expected) == is_preset


def test_a_changed_folder_is_another_text_tower(source, tmp_path):
    backbone = open_backbone(f"siglip:{source}")
    backbone.save(tmp_path / "saved")
    before = backbone.embed(["dog"])
    change_text_tower(source)
    assert not np.allclose(open_backbone(f"siglip:{source}").embed(["dog"]), before)
    with pytest.raises(CarveError, match="text model that this run was trained with"):
        load_backbone(tmp_path / "saved", ScoringEngine()).embed(["cat"])


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (
            ImportError("\nSiglipTokenizer requires the SentencePiece library. More"),
            "library that is missing",
        ),
        (OSError(errno.ENOSPC, "Full"), "no room on the disk"),
    ],
)
def test_the_network_is_not_blamed_for_other_faults(source, monkeypatch, error, said):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", fail)
    with pytest.raises(CarveError, match=said):
        open_backbone(f"siglip:{source}").embed(["dog"])


def test_no_room_for_the_image_tower_is_an_error_of_the_system(source, tmp_path):
    backbone, usual = open_backbone(f"siglip:{source}"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, usual[1]))
    try:
        with pytest.raises(OSError, match=r"weights\.safetensors"):
            backbone.save(tmp_path / "saved")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_features_beside_an_idle_card_name_the_remedy(monkeypatch, caplog):
    monkeypatch.setattr("carving.engines.torch.devices.why_no_gpu", lambda: "no kernel image")
    monkeypatch.setattr(hardware, "find_card", lambda: Card("TITAN V", 7.0, 580, "GPU-a"))
    assert not hardware.local.__wrapped__().on_gpu
    assert "cu126" in caplog.text


def test_a_model_too_large_for_onnx_is_refused_before_any_work():
    net = torch.nn.Linear(2**15, 2**14, device="meta")
    tagger = object.__new__(UntrainedTagger)  # it can score nothing
    tagger.image_size, tagger.decider, tagger.traced = (8, 8), object(), lambda _: None
    tagger.backbone = SimpleNamespace(
        traceable=lambda: net, precision="float32", on=lambda _: tagger.backbone
    )
    with pytest.raises(CarveError, match=r"2\.0 GB, and one ONNX file"):
        export.export_onnx(tagger, None)
