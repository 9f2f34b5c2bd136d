"""Models of transformers and diffusers, made small and with random weights."""

import diffusers
import torch
import transformers
from test_torch_compile import PRODUCTS, fresh, run_by_pytorch, whole  # noqa: F401
from torch_models import agree

from tensorkiln._torch.backend import compile_graph


def test_a_transformers_pipeline_gives_pytorch_s_scores():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "fine", "dull", "film"]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), initializer_range=0.5, **sizes)
    model = transformers.BertForSequenceClassification(config).eval()
    pipeline = transformers.pipeline("text-classification", model=model, tokenizer=tokenizer, device="cpu")
    texts = ["a fine film", "a dull dull dull film", "fine"]
    expected = pipeline(texts)
    pipeline.model.compile(backend=compile_graph, options={"require_full_compilation": True})
    got = pipeline(texts)
    assert [result["label"] for result in got] == [result["label"] for result in expected]
    agree(*([result["score"] for result in results] for results in (got, expected)))
    assert not run_by_pytorch(pipeline, texts) & PRODUCTS


def test_a_diffusers_unet_gives_pytorch_s_noise():
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(32,),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("UpBlock2D",),
        mid_block_type=None,
        cross_attention_dim=16,
    ).eval()
    fast, latents, text = whole(unet), torch.randn(2, 4, 8, 8), torch.randn(2, 5, 16)
    for step in torch.tensor([981, 21]):
        agree(fast(latents, step, text).sample, unet(latents, step, text).sample, 1e-3)
    assert not run_by_pytorch(fast, latents, step, text) & PRODUCTS
