"""Transcribes a recording with Whisper, 30 seconds at a time: transcribe.py FOLDER RECORDING

pip install "optimum-onnx[onnxruntime]" librosa
optimum-cli export onnx --model openai/whisper-tiny --task automatic-speech-recognition-with-past whisper
"""

from __future__ import annotations

import argparse
from pathlib import Path

import librosa
from transformers import WhisperProcessor

import tensorkiln


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--language", default="en")
    args = parser.parse_args()
    processor = WhisperProcessor.from_pretrained(args.folder)
    encoder = tensorkiln.build(args.folder / "encoder_model.onnx", fp16=True)
    decoder = tensorkiln.Decoder(tensorkiln.build(args.folder / "decoder_model_merged.onnx", fp16=True))

    processor.tokenizer.set_prefix_tokens(language=args.language, task="transcribe", predict_timestamps=False)
    prompt = processor.tokenizer.prefix_tokens
    rate = processor.feature_extractor.sampling_rate
    window = processor.feature_extractor.n_samples
    sound, _ = librosa.load(args.recording, sr=rate)
    for start in range(0, len(sound), window):
        features = processor(sound[start : start + window], sampling_rate=rate, return_tensors="np").input_features
        states = encoder(features)
        [tokens] = decoder.generate([prompt], max_new_tokens=400, inputs={"encoder_hidden_states": states})
        print(processor.decode(tokens, skip_special_tokens=True).strip())


if __name__ == "__main__":
    main()
