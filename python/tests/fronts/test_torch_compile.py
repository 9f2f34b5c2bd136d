"""`torch.compile(backend="tensorkiln")`."""

import gc
import logging
from pathlib import Path

import pytest
import torch
from torch import nn
from torch_models import Mlp, agree, convnet

import tensorkiln
from tensorkiln._torch.backend import compile_graph

PRODUCTS = {"aten::convolution", "aten::addmm", "aten::linear", "aten::matmul"}


@pytest.fixture(autouse=True)
def fresh(caplog):
    torch.compiler.reset()
    torch.manual_seed(0)
    caplog.set_level(logging.INFO, "tensorkiln")


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend=compile_graph, dynamic=dynamic, options=options or None)


def whole(function, **options):
    return compiled(function, require_full_compilation=True, **options)


def run_by_pytorch(function, *inputs, **named):
    """The operators that PyTorch runs in a call after the first."""
    function(*inputs, **named)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        function(*inputs, **named)
    return {event.name for event in trace.events()}


def engines():
    gc.collect()
    return [value for value in gc.get_objects() if type(value) is tensorkiln.Engine]


def test_changing_shapes_need_one_more_export(caplog):
    module = convnet()
    fast = whole(module)
    for shape in ((2, 3, 8, 8), (4, 3, 12, 10), (5, 3, 20, 18)):
        agree(fast(x := torch.randn(shape)), module(x))
    assert caplog.text.count("Exporting") == 2
    assert not run_by_pytorch(fast, x) & PRODUCTS
    # Buffers are weights too, or batch norms could not be folded.
    assert {len(engine.inputs) for engine in engines()} == {1}


def test_a_module_s_floats_stay_constants_when_everything_is_dynamic():
    module, x = convnet(), torch.randn(2, 3, 8, 8)
    fast = whole(module, dynamic=True)
    agree(fast(x), module(x))
    module[1].eps = 0.5
    agree(fast(x), module(x))


def test_instances_keep_their_own_weights_and_changes_are_refitted(caplog):
    first, second, x = Mlp(), Mlp(), torch.randn(4, 8)
    fast = whole(first)
    for _ in range(2):
        agree(fast(x), first(x))
        agree(whole(second)(x), second(x))
    changes = [
        lambda: first.load_state_dict(second.state_dict()),
        lambda: first.last.weight.data.mul_(-1),
        lambda: setattr(first.first.weight, "data", torch.randn(96, 8)),
        lambda: first.last.weight[1, 5].add_(1),
    ]
    for change in changes * 3:
        change()
        for _ in range(2):
            agree(fast(x), first(x))
    assert caplog.text.count("was refitted") == 12
    first.last.weight = nn.Parameter(torch.randn(3, 96))
    agree(fast(x), first(x))
    assert caplog.text.count("Exporting") == 1


def test_an_engine_goes_with_its_weights():
    x, keeper = torch.randn(4, 8), Mlp()
    whole(keeper)(x)
    before = len(engines())
    for _ in range(3):
        module = Mlp()
        agree(whole(module)(x), module(x))
    del module
    assert len(engines()) == before


def test_weights_that_never_rest_are_left_to_pytorch(caplog):
    module, x = Mlp(), torch.randn(4, 8)
    fast = compiled(module)
    for _ in range(12):
        module.last.weight.add_(0.01)
        agree(fast(x), module(x))
    assert "changed before each" in caplog.text


def test_the_cache_on_disk_serves_other_weights_and_survives_damage(caplog):
    def first_call():
        torch.compiler.reset()
        caplog.clear()
        module, x = Mlp(), torch.randn(4, 8)
        agree(whole(module, engine_cache_dir="kept")(x), module(x))
        return "Exporting" in caplog.text, "cached plan" in caplog.text

    assert first_call() == (True, False)
    assert first_call() == (False, True)
    for path in filter(Path.is_file, Path("kept").rglob("*")):
        path.write_bytes(path.read_bytes()[:-9])
    assert first_call() == (True, False)
    assert first_call() == (False, True)


def test_an_operator_that_cannot_be_exported_stays_alone(caplog):
    module, x = Mlp(), torch.randn(8, 8)

    def function(x):
        return module(torch.linalg.qr(module(x).repeat(1, 3)[:, :8] + x).R.abs())

    fast = compiled(function)
    agree(fast(x), function(x), 1e-3)
    assert "PyTorch runs linalg_qr:" in caplog.text
    assert not run_by_pytorch(fast, x) & {"aten::addmm", "aten::layer_norm"}
    with pytest.raises(tensorkiln.UnsupportedError, match="would run linalg_qr:"):
        whole(function)(x)


def test_torch_executed_ops_are_found_under_their_aten_names(caplog):
    module, x = convnet(), torch.randn(2, 3, 8, 8)
    fast = compiled(
        module, torch_executed_ops={"torch.ops.aten.convolution.default"}, min_block_size=1, sparse_weights=1
    )
    agree(fast(x), module(x))
    assert run_by_pytorch(fast, x) & {"aten::convolution", "aten::batch_norm"} == {"aten::convolution"}
    assert "no effect: sparse_weights" in caplog.text


def test_a_build_that_fails_is_raised_or_left_to_pytorch(caplog, monkeypatch):
    def fail(*_):
        raise tensorkiln.Error("NVRTC was not found")

    monkeypatch.setattr("tensorkiln._torch.engines.build_serialized", fail)
    module, x = Mlp(), torch.randn(4, 8)
    agree(compiled(module)(x), module(x))
    assert "PyTorch runs linear, layer_norm, relu, tanh: NVRTC" in caplog.text
    with pytest.raises(tensorkiln.Error, match="NVRTC"):
        compiled(module, pass_through_build_failures=True)(x)


def test_dryrun_builds_nothing(caplog):
    assert run_by_pytorch(compiled(Mlp(), dryrun=True), torch.ones(2, 8)) & PRODUCTS
    assert "would be tried for 5 operators" in caplog.text


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_writes_and_views_that_the_caller_sees_are_kept(mode):
    module = Mlp()

    def function(x, total):
        y = module(x)
        total[:, :3] += y
        return y, y[0], x.t()

    with mode():
        x, total = torch.randn(4, 8), torch.zeros(4, 8)
        fast = compiled(function)
        for _ in range(2):
            y, row, turned = fast(x, total)
        agree(total[:, :3], 2 * module(x))
        assert (row.data_ptr(), turned.data_ptr()) == (y.data_ptr(), x.data_ptr())
        assert not run_by_pytorch(fast, x, total) & PRODUCTS


def test_a_write_to_a_tensor_from_an_earlier_part_is_seen_by_its_views(caplog):
    module, x = Mlp(), torch.randn(4, 8)

    def function(x):
        hidden = module(x)
        column = hidden[:, :1]
        scale = torch.cdist(hidden, hidden).mean()
        hidden.mul_(scale)
        return module(x + column)

    agree(compiled(function)(x), function(x))
    assert "writes to" not in caplog.text


def test_gradients_and_random_numbers_are_pytorch_s(caplog):
    module, x = Mlp(), torch.randn(4, 8)
    with torch.enable_grad():
        compiled(module)(x).sum().backward()
    assert module.first.weight.grad.abs().sum() > 0
    assert "torch.no_grad()" in caplog.text

    def noisy(x):
        return module(x + torch.rand_like(x))

    results = []
    for function in (compiled(noisy), noisy):
        torch.manual_seed(1)
        results.append(function(x))
    agree(*results)


def test_numbers_that_change_need_no_engine_each(caplog):
    module, x = Mlp(), torch.randn(4, 8)

    def function(x, step, scale):
        return module(x * scale) + torch.arange(step, step + 3)

    fast = whole(function)
    for step in (5, 6, 7, 8, 1, 0, -3, 9):
        agree(fast(x, step, step / 7), function(x, step, step / 7))
    caplog.clear()
    agree(fast(x, 100, 0.3), function(x, 100, 0.3))
    assert "Exporting" not in caplog.text


def test_sizes_that_export_fixes_get_another_export():
    def function(x):
        return nn.functional.adaptive_avg_pool2d(x.sin(), 2).cos()

    fast = compiled(function, dynamic=True, min_block_size=1)
    for size in (8, 12, 7):
        agree(fast(x := torch.randn(2, 3, size, size)), function(x))


def test_precision_follows_the_module_and_autocast():
    module, x = Mlp(), torch.randn(4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        agree(whole(module)(x), module(x), 3e-2)
    agree(whole(module)(x), module(x))
    module.to(torch.bfloat16)
    agree(whole(module)(x.bfloat16()), module(x.bfloat16()), 3e-2)


def test_results_have_pytorch_s_strides():
    module, x = convnet(), torch.randn(2, 3, 10, 10).contiguous(memory_format=torch.channels_last)
    result = whole(module)(x)
    agree(result, module(x))
    assert result.stride() == module(x).stride()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_modules_run_in_place_and_are_refitted():
    module, x = convnet().cuda().half(), torch.randn(2, 3, 16, 16, device="cuda").half()
    fast = whole(lambda x, scale: module(x * scale), optimization_level=0)
    for _ in range(2):
        # A scalar on the CPU may meet tensors on the GPU.
        agree(fast(x, torch.tensor(0.5)), module(x / 2), 1e-2)
        module[0].weight.neg_()
