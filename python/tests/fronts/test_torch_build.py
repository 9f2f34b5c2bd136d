"""`tensorkiln.build` on modules and exported programs."""

import logging
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch_models import Mlp, agree, convnet

import tensorkiln


def test_a_module_becomes_an_engine_that_no_longer_needs_it():
    module, x = convnet(), torch.randn(2, 3, 16, 16)
    engine, expected = tensorkiln.build(module, example_inputs=x), module(x)
    module[0].weight.zero_()
    agree(tensorkiln.load(bytes(engine))(x), expected)
    assert [engine.inputs[0].name, engine.outputs[0].name] == ["input", "output"]
    assert "0.weight" in engine._serialized.weight_names()
    assert "aten.conv2d" in str(engine.profile())


def test_shapes_make_axes_dynamic_even_where_the_example_has_one_row():
    module = Mlp().eval()
    engine = tensorkiln.build(module, example_inputs={"x": torch.randn(1, 8)}, shapes={"x": [(1, 8), (4, 8), (9, 8)]})
    for rows in (1, 5, 9):
        agree(engine(x := torch.randn(rows, 8)), module(x))
    with pytest.raises(tensorkiln.Error, match=r"larger max in shapes="):
        engine(torch.randn(10, 8))


def test_a_program_keeps_its_ranges_and_its_results_names():
    class Two(nn.Module):
        def forward(self, a, b, negate):
            return {"sum": a + b, "nothing": None, "product": -a * b if negate else a * b}

    rows = {0: torch.export.Dim("rows", max=6)}
    x = torch.randn(3, 4)
    program = torch.export.export(Two(), (x, x.clone(), True), dynamic_shapes=(rows, rows, None))
    engine = tensorkiln.build(program)
    a, b = torch.randn(2, 6, 4)
    results = engine.run({"a": a, "b": b})
    assert list(results) == ["sum", "product"]
    agree(results["product"], -a * b)
    with pytest.raises(tensorkiln.Error, match="ends at 6x4"):
        engine(torch.ones(7, 4), torch.ones(7, 4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_modules_take_and_give_their_own_type(dtype):
    module, x = Mlp().eval().to(dtype), torch.randn(4, 8).to(dtype)
    engine = tensorkiln.build(module, example_inputs=(x,))
    agree(engine(x), module(x), 2e-2)
    out = torch.zeros(4, 3, dtype=dtype)
    engine.run({"x": x}, out={"output": out})
    agree(out, module(x), 2e-2)


def test_strided_and_tied_weights_keep_their_values():
    module, x = convnet().to(memory_format=torch.channels_last), torch.randn(1, 3, 8, 8)
    agree(tensorkiln.build(module, example_inputs=x)(x), module(x))
    tied = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).eval()
    tied[2].weight = tied[0].weight
    agree(tensorkiln.build(tied, example_inputs=x[0, 0])(x[0, 0]), tied(x[0, 0]))


def test_weights_reach_the_network_with_no_copy():
    from tensorkiln._common import Config, open_device
    from tensorkiln._engine import _Logging, build_serialized
    from tensorkiln._torch import programs

    module, x, config = nn.Linear(128, 128, bias=False).eval(), torch.ones(1, 128), Config()
    network = programs.read(module, x, config)
    module.weight.fill_(2)
    serialized = build_serialized(open_device(_Logging()), network, config, None)
    agree(tensorkiln.load(serialized.to_bytes())(x), torch.full((1, 128), 256.0))


def test_mistakes_are_named(caplog):
    with pytest.raises(TypeError, match="needs example_inputs"):
        tensorkiln.build(Mlp())
    with pytest.raises(ValueError, match=r"shapes names 'y'.*\['x'\]"):
        tensorkiln.build(Mlp().eval(), example_inputs=torch.ones(2, 8), shapes={"y": (2, 8)})
    with caplog.at_level(logging.WARNING), pytest.raises(tensorkiln.UnsupportedError, match="writes to"):
        tensorkiln.build(convnet().train(), example_inputs=torch.ones(2, 3, 8, 8))
    assert "training mode" in caplog.text


def test_the_package_imports_no_framework():
    check = "import sys, tensorkiln.ort; assert not {'torch', 'onnxruntime'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)
