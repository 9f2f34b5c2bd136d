"""`tensorkiln generate`, and weights that the build quantizes, on a small decoder whose token N is the word "wN"."""

import json
import logging
import re
import subprocess
from pathlib import Path

import decoders
import numpy as np
import pytest
from conftest import BUILD, command, model, random

import tensorkiln

TEMPLATE = """\
{{ bos_token }}
{% for message in messages %}
{{ {'system': 'w1', 'user': 'w2', 'assistant': 'w3'}[message.role] }} {{ message.content.strip() }}
{% endfor %}
{% if add_generation_prompt %}w3{% endif %}"""


def write_folder(folder="chat model", model_folder=".", template=TEMPLATE):
    decoders.write("grouped", Path(folder, model_folder))
    vocabulary = {f"w{token}": token for token in range(decoders.VOCABULARY)}
    pieces = {"unk_token": "w0", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordPiece", "vocab": vocabulary, **pieces},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
    }
    Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"chat_template": template, "bos_token": {"content": "w9"}}
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    return Path(folder)


def answers(output):
    lines = [line for line in output.splitlines() if re.fullmatch(r"( ?w\d+)+", line)]
    return [[int(word[1:]) for word in line.split()] for line in lines]


def assert_greedy(prompt, made, count):
    assert len(made) == count
    assert decoders.shortfall(prompt, made) <= 1e-3


@pytest.mark.parametrize("model_folder", [".", "onnx"])
def test_a_prompt_goes_through_the_chat_template(model_folder):
    folder = write_folder(model_folder=model_folder)
    done = command("generate", folder, "--system=w7", "--prompt", "w20 w21", "--maxNewTokens=6")
    assert_greedy([9, 1, 7, 2, 20, 21, 3], *answers(done.stdout), 6)
    assert re.search(r"7 prompt tokens in \d+ ms; 6 new tokens, [\d.]+ tokens/s", done.stdout + done.stderr)


def test_plain_text_is_continued():
    done = command("generate", write_folder(), "--noChatTemplate", "--prompt=w20 w21", "--maxNewTokens=4")
    assert_greedy([20, 21], *answers(done.stdout), 4)


def test_a_chat_keeps_its_history_and_does_not_compute_it_again():
    line = [BUILD / "tensorkiln", "generate", write_folder(), "--maxNewTokens=5"]
    done = subprocess.run(line, input="\ufeffw20 w21\r\n\r\nw30\r\n", capture_output=True, text=True, check=True)
    first, second = answers(done.stdout)
    assert_greedy([9, 2, 20, 21, 3, *first, 2, 30, 3], second, 5)
    assert re.findall(r"(\d+) prompt tokens", done.stdout + done.stderr) == ["5", "4"]


def test_the_engine_is_kept_until_the_folder_changes():
    folder = write_folder()

    def builds():
        done = command("generate", folder, "--prompt=w5", "--maxNewTokens=3")
        return "Building an engine" in done.stdout + done.stderr, answers(done.stdout)[0]

    was_built, made = builds()
    assert was_built
    assert builds() == (False, made)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": made[1]}))
    assert builds() == (True, made[:1])


def test_a_seed_draws_the_same_text():
    folder = write_folder()
    line = ["generate", folder, "--prompt=w5", "--maxNewTokens=12", "--temperature=2"]
    first, again, other = (answers(command(*line, f"--seed={seed}").stdout) for seed in (1, 1, 2))
    assert first == again != other


def test_a_folder_that_will_not_do_is_named():
    folder = write_folder(template="{{ raise_exception('no system message') }}")
    assert "no system message" in command("generate", folder, "--prompt=w5", status=1).stderr
    (folder / "model.onnx").rename(folder / "a.onnx")
    (folder / "b.onnx").touch()
    assert "a.onnx, b.onnx; choose one with --onnx" in command("generate", folder, status=1).stderr
    (folder / "tokenizer.json").unlink()
    assert "tokenizer.json is missing" in command("generate", folder, "--onnx=a.onnx", status=1).stderr


@pytest.mark.parametrize(("bits", "least", "most"), [(8, 2e-3, 8e-3), (4, 5e-2, 1.1e-1)])
def test_quantized_weights_are_smaller_and_as_wrong_as_the_build_says(bits, least, most, caplog):
    weights, bias, x = random(512, 384), random(384), random(16, 512)
    path = model("g (float[N, 512] x) => (float[N, 384] y) { y = Gemm(x, w, b) }", w=weights, b=bias)
    with caplog.at_level(logging.INFO, "tensorkiln"):
        engine = tensorkiln.build(path, weight_bits=bits)
    reported = float(re.search(r"relative error is (\S+),", caplog.text)[1])
    exact = x @ weights + bias
    error = np.linalg.norm(engine(x) - exact) / np.linalg.norm(exact)
    assert least < reported < most
    assert error == pytest.approx(reported, rel=0.15)
    assert len(bytes(engine)) < weights.size * (bits + 1.5) / 8


def test_bits_that_cannot_act_say_so(caplog):
    path = model("g (float[N, 5] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=random(5, 3))
    tensorkiln.build(path, weight_bits=4)
    assert "no effect" in caplog.text
    with pytest.raises(tensorkiln.Error, match="4 or 8 bits"):
        tensorkiln.build(path, weight_bits=3)
