"""Chats with a language model, such as SmolLM2: chat.py FOLDER

pip install "optimum-onnx[onnxruntime]"
optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past smollm2
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import tensorkiln


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    tokenizer = AutoTokenizer.from_pretrained(folder)
    decoder = tensorkiln.Decoder(tensorkiln.build(folder / "model.onnx", fp16=True))

    messages: list[dict[str, str]] = []
    print("Type a message, or Ctrl-D to leave")
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        printer = TextStreamer(tokenizer, skip_special_tokens=True)
        answer = []
        # The decoder sees that the prompt begins with the chat so far, and computes only the rest.
        for token in decoder.stream([prompt], max_new_tokens=200):
            answer.append(token.id)
            printer.put(np.array([token.id]))
        printer.end()
        messages.append({"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)})


if __name__ == "__main__":
    main()
