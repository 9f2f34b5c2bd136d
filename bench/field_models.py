"""The field: thirteen architectures that people deploy, from their own libraries, with generated weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Model:
    build: Callable[[], nn.Module]
    inputs: Callable[[], list[Tensor]]


class Call(nn.Module):
    """Gives a library's module positional inputs and one output."""

    def __init__(self, module: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.module, self.call = module, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.module, *inputs)


def noise(*shapes: tuple[int, ...]) -> Callable[[], list[Tensor]]:
    return lambda: [torch.randn(shape) for shape in shapes]


def tokens(batch: int, length: int) -> Callable[[], list[Tensor]]:
    return lambda: [torch.randint(1, 30000, (batch, length))]


def from_timm(name: str, **settings: object) -> Callable[[], nn.Module]:
    import timm

    return lambda: timm.create_model(name, **settings)


def from_transformers(
    kind: str, config: str, call: Callable[..., Tensor] | None = None, **settings: object
) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import transformers

        return Call(
            getattr(transformers, kind)(getattr(transformers, config)(**settings)),
            call or (lambda module, x: module(x)[0]),
        )

    return build


def from_diffusers(kind: str, call: Callable[..., Tensor], **settings: object) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import diffusers

        return Call(getattr(diffusers, kind)(**settings), call)

    return build


def whisper_encoder() -> nn.Module:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(
        d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072, attn_implementation="sdpa"
    )
    return Call(WhisperEncoder(config), lambda module, x: module(x)[0])


def prefill(llama: nn.Module, ids: Tensor) -> Tensor:
    """With no mask tensor, so that PyTorch takes its causal attention kernel."""
    x = llama.embed_tokens(ids)
    rotary = llama.rotary_emb(x, torch.arange(ids.shape[1], device=ids.device)[None])
    for layer in llama.layers:
        x = layer(x, position_embeddings=rotary)
    return llama.norm(x)


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(64 + 32 * k, 32 if k < 4 else 64, 3, padding=1) for k in range(5))

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for conv in self.convs[:4]:
            maps.append(F.leaky_relu(conv(torch.cat(maps, 1)), 0.2))
        return x + 0.2 * self.convs[4](torch.cat(maps, 1))


class Esrgan(nn.Module):
    """Wang et al., "ESRGAN", in the six-group size that is used for video."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 3, 3, padding=1)
        self.groups = nn.ModuleList(nn.Sequential(DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(6))
        self.convs = nn.ModuleList(nn.Conv2d(64, 64, 3, padding=1) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        x = trunk = self.first(x)
        for group in self.groups:
            trunk = trunk + 0.2 * group(trunk)
        x = x + self.convs[0](trunk)
        for conv in self.convs[1:3]:
            x = F.leaky_relu(conv(F.interpolate(x, scale_factor=2.0)), 0.2)
        return self.last(F.leaky_relu(self.convs[3](x), 0.2))


class Unet3d(nn.Module):
    """A volumetric U-Net with instance norms, shaped as Isensee et al.'s nnU-Net."""

    WIDTHS = (32, 64, 128, 256, 320)

    def __init__(self) -> None:
        super().__init__()
        pairs = list(pairwise(self.WIDTHS))
        self.first, self.last = self.stage(1, 32, 1), nn.Conv3d(32, 3, 1)
        self.down = nn.ModuleList(self.stage(narrow, wide, 2) for narrow, wide in pairs)
        self.grow = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for narrow, wide in reversed(pairs))
        self.up = nn.ModuleList(self.stage(2 * narrow, narrow, 1) for narrow, _ in reversed(pairs))

    @staticmethod
    def stage(cin: int, cout: int, stride: int) -> nn.Module:
        convs = nn.Conv3d(cin, cout, 3, stride, 1), nn.Conv3d(cout, cout, 3, 1, 1)
        return nn.Sequential(
            *(layer for conv in convs for layer in (conv, nn.InstanceNorm3d(cout, affine=True), nn.LeakyReLU()))
        )

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.first(x)]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        x = skips.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([grow(x), skips.pop()], 1))
        return self.last(x)


IMAGES = noise((8, 3, 224, 224))
MODELS = {
    "convnext_tiny": Model(from_timm("convnext_tiny"), IMAGES),
    "efficientnet_b0": Model(from_timm("efficientnet_b0"), IMAGES),
    "resnext50": Model(from_timm("resnext50_32x4d"), IMAGES),
    "swin_tiny": Model(from_timm("swin_tiny_patch4_window7_224"), IMAGES),
    "dinov2_base": Model(from_timm("vit_base_patch14_dinov2"), noise((1, 3, 518, 518))),
    "segformer_b1": Model(
        from_transformers(
            "SegformerForSemanticSegmentation", "SegformerConfig", hidden_sizes=[64, 128, 320, 512], num_labels=19
        ),
        noise((1, 3, 1024, 1024)),
    ),
    "whisper_encoder": Model(whisper_encoder, noise((1, 80, 3000))),
    "bert_large": Model(
        from_transformers(
            "BertModel",
            "BertConfig",
            lambda bert, ids: bert.encoder(bert.embeddings(ids))[0],
            hidden_size=1024,
            num_hidden_layers=24,
            num_attention_heads=16,
            intermediate_size=4096,
        ),
        tokens(8, 384),
    ),
    "llama_prefill": Model(
        from_transformers(
            "LlamaModel",
            "LlamaConfig",
            prefill,
            hidden_size=2048,
            num_hidden_layers=6,
            num_attention_heads=16,
            num_key_value_heads=4,
            intermediate_size=8192,
            use_cache=False,
        ),
        tokens(1, 2048),
    ),
    "sd15_unet": Model(
        from_diffusers(
            "UNet2DConditionModel", lambda unet, x, step, text: unet(x, step, text).sample, cross_attention_dim=768
        ),
        noise((2, 4, 64, 64), (2,), (2, 77, 768)),
    ),
    "sd_vae_decoder": Model(
        from_diffusers(
            "AutoencoderKL",
            lambda vae, z: vae.decode(z).sample,
            block_out_channels=(128, 256, 512, 512),
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            layers_per_block=2,
        ),
        noise((1, 4, 64, 64)),
    ),
    "esrgan": Model(Esrgan, noise((1, 3, 360, 640))),
    "unet3d": Model(Unet3d, noise((1, 1, 96, 96, 96))),
}
