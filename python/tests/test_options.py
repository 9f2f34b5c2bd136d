"""An option acts, warns or fails."""

import json
import re

import pytest
from conftest import IMAGES, MODEL, command, model, random

import tensorkiln
from tensorkiln import trt


def test_the_workspace_limit_rules_out_tactics():
    path = model(
        "g (float[1,64,32,32] x) => (float[1,64,32,32] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=random(64, 64, 3, 3)
    )

    def built(*flags):
        line = f"--onnx={path}", "--saveEngine=m.engine", "--skipInference", "--builderOptimizationLevel=0"
        warnings = command(*line, *flags).stderr
        layers = json.loads(command("inspect", "m.engine", "--json").stdout)["layers"]
        return [layer["TacticName"] for layer in layers], warnings

    unlimited, _ = built()
    assert any("winograd" in tactic for tactic in unlimited)
    assert built("--workspace=1024") == (unlimited, "")
    smallest, warnings = built("--memPoolSize=workspace:1B")
    assert smallest != unlimited
    need = re.search(r"No tactic fits the workspace limit of 1 bytes.* needs the most, (\d+) bytes", warnings)[1]
    assert built(f"--memPoolSize=workspace:{need}B") == (smallest, "")
    command("verify", path, "--memPoolSize=workspace:1B")


@pytest.mark.parametrize(
    ("line", "idle"),
    [
        ("--onnx=MODEL --skipInference --fp16 --bf16 --target=sm_90", "BF16"),
        ("--onnx=MODEL --skipInference --tacticSources=+cublas", "cuBLASLt as a tactic source"),
        ("--onnx=MODEL --skipInference --maxAuxStreams=2", "Permitting auxiliary streams"),
        ("--onnx=MODEL --skipInference --hardwareCompatibilityLevel=ampere+", "Compatibility with Ampere and later"),
        ("--onnx=MODEL --skipInference --int8 --calibData=random --maxError=0.1", "The limit on the INT8 error"),
        ("--onnx=MODEL --skipInference --int8 --calibMethod=entropy", "--calibMethod"),
        ("--onnx=MODEL --skipInference --heuristic --builderOptimizationLevel=1", "--heuristic"),
        ("--onnx=MODEL --skipInference --workspace=64 --memPoolSize=workspace:64", "--workspace"),
        ("--onnx=MODEL --skipInference --maxBatch=4 --optShapes=image:2x1x28x28", "--maxBatch"),
        ("--onnx=MODEL --timeDeserialize --exportTimes=times.json", "--exportTimes"),
        ("check MODEL --cpuThreads=1", "--cpuThreads"),
    ],
)
def test_a_flag_that_cannot_act_says_so(line, idle):
    warnings = command(*line.replace("MODEL", str(MODEL)).split()).stderr
    assert warnings.count("has no effect") == 1 and f"{idle} has no effect" in warnings


@pytest.mark.parametrize(
    ("options", "idle"),
    [
        ({"fp32_layers": ["nowhere"]}, 'Keeping "nowhere" in FP32'),
        ({"samples": [{"image": IMAGES}]}, "Giving samples"),
        ({"max_error": 0.1}, "max_error"),
        ({"samples": [{"image": IMAGES}], "int8": True}, None),
    ],
)
def test_an_argument_that_cannot_act_says_so(options, idle, caplog):
    tensorkiln.build(MODEL, **options)
    assert re.findall(r"(?m)^(.*) has no effect", "\n".join(caplog.messages)) == ([idle] if idle else [])


@pytest.mark.parametrize(
    ("change", "idle"),
    [
        (lambda builder, config, layer: setattr(layer, "precision", trt.float16), "Asking for f16"),
        (lambda builder, config, layer: setattr(layer, "precision", trt.int8), "INT8 precision"),
        (lambda builder, config, layer: setattr(layer, "colour", "red"), "IActivationLayer.colour"),
        (lambda builder, config, layer: setattr(builder, "max_batch_size", 8), "max_batch_size"),
        (lambda builder, config, layer: setattr(config, "flags", 1 << 40), "builder flags"),
        (
            lambda builder, config, layer: setattr(builder.create_optimization_profile(), "extra_memory_target", 0.5),
            "extra_memory_target",
        ),
    ],
)
def test_a_tensorrt_setting_that_cannot_act_says_so(change, idle, capsys):
    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(1), builder.create_builder_config()
    layer = network.add_activation(network.add_input("x", trt.float32, (4,)), trt.ActivationType.RELU)
    network.mark_output(layer.get_output(0))
    change(builder, config, layer)
    assert builder.build_serialized_network(network, config)
    [warning] = capsys.readouterr().out.splitlines()
    assert idle in warning and "has no effect" in warning
