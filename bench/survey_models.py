"""The survey: further architectures at their published widths, most of them cut to a few layers."""

from __future__ import annotations

import torch
from field_models import IMAGES, Model, from_diffusers, from_timm, from_transformers, noise, tokens
from torch import Tensor, nn


def padded_tokens(batch: int, length: int) -> list[Tensor]:
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))
    return [*tokens(batch, length)(), mask.long()]


def text_model(kind: str, config: str, batch: int, length: int, **settings: object) -> Model:
    build = from_transformers(
        kind, config, lambda module, ids, mask: module(ids, attention_mask=mask)[0], vocab_size=30000, **settings
    )
    return Model(build, lambda: padded_tokens(batch, length))


def flux_step(flux: nn.Module, image: Tensor, text: Tensor, pooled: Tensor, step: Tensor, places: Tensor) -> Tensor:
    text_places = torch.zeros(text.shape[1], 3, device=text.device)
    return flux(image, text, pooled, step, places, text_places).sample


MODELS = {
    "densenet121": Model(from_timm("densenet121"), IMAGES),
    "regnety": Model(from_timm("regnety_032"), IMAGES),
    "convnextv2": Model(from_timm("convnextv2_tiny", depths=(1, 1, 3, 1)), IMAGES),
    "mobilevit": Model(from_timm("mobilevit_s"), noise((8, 3, 256, 256))),
    "efficientvit": Model(from_timm("efficientvit_b1"), IMAGES),
    "maxvit": Model(from_timm("maxvit_tiny_tf_224", depths=(1, 1, 2, 1)), IMAGES),
    "eva02": Model(from_timm("eva02_base_patch14_224", depth=3), IMAGES),
    "sam_encoder": Model(
        from_transformers(
            "SamVisionModel", "SamVisionConfig", num_hidden_layers=3, global_attn_indexes=[2], initializer_range=0.02
        ),
        noise((1, 3, 1024, 1024)),
    ),
    "depth_anything": Model(
        from_transformers("DepthAnythingForDepthEstimation", "DepthAnythingConfig"), noise((1, 3, 518, 518))
    ),
    "rt_detr": Model(
        from_transformers(
            "RTDetrForObjectDetection", "RTDetrConfig", lambda detr, x: detr(x).logits.amax(1), decoder_layers=2
        ),
        noise((1, 3, 640, 640)),
    ),
    "swin2sr": Model(
        from_transformers("Swin2SRForImageSuperResolution", "Swin2SRConfig", depths=[2], num_heads=[6]),
        noise((1, 3, 256, 256)),
    ),
    "deberta_v3": text_model(
        "DebertaV2Model",
        "DebertaV2Config",
        8,
        384,
        hidden_size=768,
        num_hidden_layers=3,
        num_attention_heads=12,
        intermediate_size=3072,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        share_att_key=True,
    ),
    "t5_encoder": text_model(
        "T5EncoderModel",
        "T5Config",
        8,
        512,
        d_model=768,
        d_ff=2048,
        num_heads=12,
        num_layers=3,
        feed_forward_proj="gated-gelu",
    ),
    "modernbert": text_model("ModernBertModel", "ModernBertConfig", 4, 1024, num_hidden_layers=3, pad_token_id=0),
    "qwen3_prefill": text_model(
        "Qwen3Model",
        "Qwen3Config",
        2,
        1024,
        hidden_size=1024,
        num_hidden_layers=3,
        num_attention_heads=16,
        num_key_value_heads=8,
        intermediate_size=3072,
        use_cache=False,
    ),
    "wav2vec2": Model(from_transformers("Wav2Vec2Model", "Wav2Vec2Config", num_hidden_layers=2), noise((4, 160000))),
    "conformer": Model(
        from_transformers("Wav2Vec2BertModel", "Wav2Vec2BertConfig", num_hidden_layers=2), noise((4, 500, 160))
    ),
    "hifigan": Model(
        from_transformers("SpeechT5HifiGan", "SpeechT5HifiGanConfig", lambda vocoder, x: vocoder(x)),
        noise((1, 800, 80)),
    ),
    "flux": Model(
        from_diffusers("FluxTransformer2DModel", flux_step, num_layers=1, num_single_layers=1, num_attention_heads=12),
        noise((1, 1024, 64), (1, 256, 4096), (1, 768), (1,), (1024, 3)),
    ),
}
