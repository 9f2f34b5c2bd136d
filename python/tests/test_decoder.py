"""`Decoder` on small models of each layout, against a direct computation of their scores."""

import functools
import logging
from pathlib import Path

import decoders
import numpy as np
import pytest
from conftest import MODEL, command, random
from stand_in import has_real_gpu, needs_nvrtc

import tensorkiln

NEEDS_GPU = pytest.mark.skipif(not has_real_gpu(), reason="needs a GPU")
BACKENDS = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]
#: The scores' deviation is about 1. The GPU works in FP16.
ALLOWED_SHORTFALL = {"cpu": 1e-3, "cuda": 0.05}


def prompt(length):
    return np.random.default_rng(length).integers(0, decoders.VOCABULARY, length).tolist()


@functools.cache
def engine(layout, backend="cpu"):
    return tensorkiln.build(decoders.write(layout), backend=backend, fp16=backend == "cuda", optimization_level=0)


def assert_greedy(prompts, made, count, backend):
    for own, tokens in zip(prompts, made, strict=True):
        assert len(tokens) == count
        assert decoders.shortfall(own, tokens) <= ALLOWED_SHORTFALL[backend]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("layout", decoders.LAYOUTS)
def test_each_layout_gives_the_best_tokens_for_prompts_of_any_lengths(layout, backend):
    decoder = tensorkiln.Decoder(engine(layout, backend))
    for lengths in [9], [1], [7, 30, 1, 7], range(20, 41):
        prompts = [prompt(length) for length in lengths]
        assert_greedy(prompts, decoder.generate(prompts, max_new_tokens=12), 12, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_encoders_cache_is_computed_once_for_each_request(backend):
    decoder = tensorkiln.Decoder(engine("encoder", backend))
    for lengths, frames in ([3], 11), ([1, 4], 5):
        prompts = [prompt(length) for length in lengths]
        encoded = 0.3 * random(len(lengths), frames, decoders.HIDDEN)
        made = decoder.generate(prompts, 12, inputs={"encoder_hidden_states": encoded})
        for own, tokens, row in zip(prompts, made, encoded, strict=True):
            assert len(tokens) == 12
            assert decoders.shortfall(own, tokens, row) <= ALLOWED_SHORTFALL[backend]


def test_the_comparison_notices_a_wrong_token():
    made = tensorkiln.Decoder(engine("plain")).generate([prompt(9)], 5)
    made[0][3] = (made[0][3] + 1) % decoders.VOCABULARY
    with pytest.raises(AssertionError):
        assert_greedy([prompt(9)], made, 5, "cuda")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("layout", ["plain", "int4", "scatter"])
def test_a_conversation_goes_on_in_a_cache_that_grows(layout, backend):
    decoder = tensorkiln.Decoder(engine(layout, backend))
    history = prompt(490)
    for turn, count in enumerate([8, 40, 30]):
        known = len(history) - 1 if turn else 0
        history += prompt(255 - turn) if turn == 2 else prompt(turn)
        made = decoder.generate([history], count)
        assert decoder.reused_tokens == known
        assert_greedy([history], made, count, backend)
        history += made[0]
    edited = [*history[:100], *prompt(5)]
    assert_greedy([edited], decoder.generate([edited], 5), 5, backend)
    assert decoder.reused_tokens == 100


def test_a_stream_gives_the_same_tokens_and_says_why_each_row_ends():
    decoder = tensorkiln.Decoder(engine("grouped"))
    prompts = [prompt(5), prompt(8)]
    whole = decoder.generate(prompts, 6)
    end = whole[0][2]
    assert end not in whole[0][:2] + whole[1]
    tokens = list(decoder.stream(prompts, 6, end_tokens=[end]))
    assert [[token.id for token in tokens if token.row == row] for row in (0, 1)] == [whole[0][:3], whole[1]]
    assert [(token.row, token.finish) for token in tokens if token.finish] == [(0, "end_token"), (1, "max_new_tokens")]
    assert decoder.generate(prompts, 0) == [[], []]

    abandoned = decoder.stream(prompts, 6)
    next(abandoned)
    assert decoder.generate(prompts, 6) == whole
    with pytest.raises(RuntimeError, match="other prompts"):
        next(abandoned)


def test_the_folder_names_the_end_and_the_context_length(caplog):
    whole = tensorkiln.Decoder(engine("plain")).generate([prompt(5)], 6)[0]
    built = tensorkiln.build(decoders.write("plain", eos_token_id=whole[3], max_position_embeddings=20))
    decoder = tensorkiln.Decoder(tensorkiln.load(bytes(built), replan=False))
    assert decoder.generate([prompt(5)], 6) == [whole[:4]]
    with caplog.at_level(logging.WARNING):
        assert len(decoder.generate([prompt(17)], 50, end_tokens=[])[0]) == 3
    assert "context length of 20" in caplog.text
    with pytest.raises(tensorkiln.Error, match=r"has 20 tokens.*context length of 20"):
        decoder.generate([prompt(20)], 1)
    # Rotary tables bound a model that has no settings.
    assert tensorkiln.Decoder(engine("grouped")).context_length == decoders.POSITIONS


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_static_cache_bounds_the_context_and_is_kept_in_place(backend):
    decoder = tensorkiln.Decoder(engine("fixed", backend))
    assert decoder.context_length == decoders.FIXED_ROOM
    for prompts in [prompt(9), prompt(9)[::-1]], [prompt(9)]:
        assert_greedy(prompts, decoder.generate(prompts, 50), decoders.FIXED_ROOM - 9, backend)
    edited = [*prompt(9)[:6], *prompt(3)]
    assert_greedy([edited], decoder.generate([edited], 4), 4, backend)
    assert decoder.reused_tokens == 6


def test_a_ring_of_open_size_is_refused():
    with pytest.raises(tensorkiln.Error, match=r'how long its state "past_key_values\.0\.key" is'):
        tensorkiln.Decoder(engine("ring"))


def expected_shares(history, temperature, top_k=0, top_p=1.0, repetition_penalty=1.0):
    scores = decoders.scores(history)[-1]
    scores[history] = np.where(scores > 0, scores / repetition_penalty, scores * repetition_penalty)[history]
    order = np.argsort(-scores)[: top_k or None]
    shares = np.exp(scores[order] / temperature)
    shares /= shares.sum()
    kept = np.cumsum(shares) - shares < top_p
    everyone = np.zeros(decoders.VOCABULARY)
    everyone[order[kept]] = shares[kept] / shares[kept].sum()
    return everyone


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.3},
        {"temperature": 1.5, "top_k": 4},
        {"temperature": 0.25, "top_p": 0.7},
        {"temperature": 0.5, "top_k": 9, "top_p": 0.6, "repetition_penalty": 0.2},
    ],
    ids=str,
)
def test_tokens_are_drawn_with_the_right_probabilities(options, backend):
    decoder, history, draws = tensorkiln.Decoder(engine("plain", backend)), prompt(6), 2000
    drawn = np.ravel(decoder.generate([history] * draws, 1, seed=1, **options))
    expected = expected_shares(history, **options)
    assert expected[drawn].all()
    assert np.abs(np.bincount(drawn, minlength=len(expected)) / draws - expected).max() < 0.04


@pytest.mark.parametrize("backend", BACKENDS)
def test_seeds_repeat_and_penalties_and_bans_act(backend):
    decoder, prompts = tensorkiln.Decoder(engine("grouped", backend)), [prompt(4), prompt(6)]
    draw = functools.partial(decoder.generate, prompts, 10, temperature=1.0)
    assert draw(seed=5) == draw(seed=5) != draw(seed=6)
    assert draw() != draw()
    greedy = decoder.generate(prompts, 60)
    assert len(set(greedy[0])) < 60
    assert len(set(decoder.generate(prompts, 60, repetition_penalty=1e3)[0])) == 60
    assert not set(greedy[0]) & set(decoder.generate(prompts, 60, banned_tokens=greedy[0])[0])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("layout", ["plain", "int4"])
def test_a_program_s_own_loop_still_works(layout, backend):
    own, history, fresh = engine(layout, backend), prompt(9), 9
    past = dict.fromkeys(decoders.CACHES, np.zeros((1, decoders.KV_HEADS, 0, decoders.WIDTH), "f"))
    for _ in range(6):
        feed = {"input_ids": np.array([history[-fresh:]]), "attention_mask": np.ones((1, len(history)), "q")}
        if layout == "plain":
            feed["position_ids"] = np.arange(len(history))[None, -fresh:]
        got = own.run(feed | {f"past_key_values.{name}": value for name, value in past.items()})
        past, fresh = {name: got[f"present.{name}"] for name in past}, 1
        history.append(int(got["logits"][0, -1].argmax()))
    assert_greedy([history[:9]], [history[9:]], 6, backend)


@needs_nvrtc
def test_a_program_s_own_loop_gets_fused_attention():
    flags = "--fp16", "--target=sm_80", "--saveEngine=m.engine", "--skipInference"
    command(f"--onnx={decoders.write('plain')}", *flags)
    layers = command("inspect", "m.engine").stdout
    assert "| Attention |" in layers and "| Softmax |" not in layers


def test_what_cannot_generate_is_refused_with_its_cause():
    with pytest.raises(tensorkiln.Error, match="cannot generate tokens: it has no input named input_ids"):
        tensorkiln.Decoder(tensorkiln.build(MODEL))
    decoder = tensorkiln.Decoder(engine("plain"))
    refusals = [
        ({"prompts": [[]]}, "prompt 0 is empty"),
        ({"prompts": [[decoders.VOCABULARY]]}, "there is no token 301"),
        ({"prompts": [1, 2]}, r"prompts\[0\] must be a list of token ids"),
        ({"prompts": ["text"]}, "must be a list of token ids"),
        ({"temperature": float("nan")}, "temperature is NaN"),
        ({"top_p": 0}, "top-p is 0"),
        ({"max_new_tokens": -1}, "max_new_tokens is -1"),
        ({"inputs": {"attention_mask": [[1]]}}, 'takes no input "attention_mask"'),
    ]
    for changes, cause in refusals:
        with pytest.raises((tensorkiln.Error, TypeError, ValueError), match=cause):
            decoder.generate(**{"prompts": [[1]], "max_new_tokens": 1} | changes)

    path = decoders.write("plain", "broken")
    Path("broken/generation_config.json").write_text("{")
    with pytest.raises(tensorkiln.Error, match=r"generation_config\.json is not JSON"):
        tensorkiln.Decoder(tensorkiln.build(path))
