import pytest
import timm
import torch
from helpers import exported_at_any_size
from torch.nn import functional as F

from timm_d2 import TimmBackbone, available_maps

SWIN = "swin_tiny_patch4_window7_224"
DINO = "vit_small_patch14_dinov2"
NETWORKS = {
    "resnet18": ["res3", "res5"],
    "convnext_atto": ["res2", "res4"],
    "regnety_002": ["res3", "res4"],
    SWIN: ["res3", "res5"],
    DINO: ["block1", "block2"],
    "vit_tiny_patch16_224": ["block2"],
    "eva02_tiny_patch14_224": ["block2"],
    # timm builds this one for a single size.
    "maxvit_pico_rw_256": ["res2", "res3"],
}


@pytest.mark.parametrize("name", NETWORKS)
def test_maps_are_as_declared_at_any_size(name):
    backbone = TimmBackbone(name=name, out_features=NETWORKS[name]).eval()
    for height, width in [(224, 224), (320, 96), (32, 64)]:
        with torch.no_grad():
            maps = backbone(torch.randn(1, 3, height, width))
        assert list(maps) == NETWORKS[name]
        for key, shape in backbone.output_shape().items():
            assert shape.stride in (4, 8, 16, 32)
            size = (height // shape.stride, width // shape.stride)
            assert maps[key].shape == (1, shape.channels, *size)


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto", SWIN])
def test_loaded_stages_are_timms(name):
    source, images = timm.create_model(name).eval(), torch.randn(1, 3, 224, 224)
    backbone = TimmBackbone(name=name, out_features=["res4"]).eval()
    backbone.load_timm_state(source.state_dict())
    with torch.no_grad():
        expected = source.forward_intermediates(images, intermediates_only=True)[-2]
        torch.testing.assert_close(backbone(images)["res4"], expected)


@pytest.mark.parametrize("name", [DINO, "vit_small_patch14_reg4_dinov2"])
@pytest.mark.parametrize("cells", [(4, 6), (40, 2)])
def test_loaded_blocks_are_timms_on_resized_images(name, cells):
    source = timm.create_model(name, dynamic_img_size=True, init_values=1.0).eval()
    backbone = TimmBackbone(name=name, out_features=["block2"]).eval()
    backbone.load_timm_state(source.state_dict())
    images = torch.randn(2, 3, 16 * cells[0], 16 * cells[1])
    resized = F.interpolate(images, (14 * cells[0], 14 * cells[1]), mode="bilinear")
    with torch.no_grad():
        (expected,) = source.forward_intermediates(resized, [1], norm=True, intermediates_only=True)
        torch.testing.assert_close(backbone(images)["block2"], expected, atol=1e-4, rtol=1e-4)


def test_weights_of_another_network_are_refused():
    backbone = TimmBackbone(name="resnet18", out_features=["res3"])
    with pytest.raises(ValueError, match="do not fit resnet18"):
        backbone.load_timm_state(timm.create_model("convnext_atto").state_dict())


def test_wrong_names_are_refused():
    with pytest.raises(ValueError, match="timm has no model"):
        available_maps("resnet19")
    with pytest.raises(ValueError, match="block12"):
        TimmBackbone(name=DINO, out_features=["res3"])


def test_stored_keys_are_the_feature_extractors():
    keys = TimmBackbone(name="darknet53", out_features=["res3"]).state_dict()
    extractor = timm.create_model("darknet53", features_only=True, out_indices=[3])
    assert list(keys) == [f"model.{key}" for key in extractor.state_dict()]


def test_a_frozen_network_does_not_change_in_training():
    backbone = TimmBackbone(name="resnet18", out_features=["res3"], frozen=True).train()
    before = {key: value.clone() for key, value in backbone.state_dict().items()}
    assert not backbone(torch.randn(2, 3, 32, 32))["res3"].requires_grad
    assert backbone.frozen
    torch.testing.assert_close(backbone.state_dict(), before)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_has_a_depth(name):
    backbone = TimmBackbone(name=name, out_features=NETWORKS[name])
    depths = backbone.parameter_depths()
    assert list(depths) == [key for key, _ in backbone.named_parameters()]
    assert set(depths.values()) == set(range(max(depths.values()) + 1))
    assert max(depths.values()) >= 2


def test_only_the_last_blocks_are_tuned():
    backbone = TimmBackbone(name="resnet18", out_features=["res4"], frozen=True)
    backbone.tune_last(2)
    tuned = {key.split(".")[1] for key, p in backbone.named_parameters() if p.requires_grad}
    assert tuned == {"layer3"}
    assert backbone.model.layer3[0].bn1.training
    assert not backbone.model.layer2[1].bn2.training
    assert not backbone.frozen


def test_a_vit_exports_with_a_free_size():
    backbone = TimmBackbone(name=DINO, out_features=["block1"]).eval()
    session = exported_at_any_size(backbone)
    images = torch.randn(1, 3, 96, 160)
    (found,) = session.run(None, {"images": images.numpy()})
    expected = backbone(images)["block1"]
    torch.testing.assert_close(torch.from_numpy(found), expected, atol=1e-3, rtol=1e-3)
