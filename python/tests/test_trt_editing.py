"""Changing what a build decided: the tactics in a timing cache, and an engine's dynamic ranges."""

import json
import math
import re

import numpy as np
import pytest
from conftest import model, random

import tensorkiln
import tensorkiln.trt as trt

X, W = random(1, 32, 12, 12), random(32, 32, 3, 3)
CONVOLUTION = "g (float[1,32,12,12] x) => (float[1,32,10,10] y) { [conv] y = Conv(x, w) }"


class Log(trt.ILogger):
    text = ""

    def log(self, severity, msg):
        self.text += f"{msg}\n"


def parsed(graph, *flags, **weights):
    builder = trt.Builder(Log())
    network, config = builder.create_network(), builder.create_builder_config()
    assert trt.OnnxParser(network, builder.logger).parse_from_file(str(model(graph, **weights)))
    for flag in flags:
        config.set_flag(flag)
    return builder, network, config


def run(engine, x=X):
    return tensorkiln.load(engine.serialize())(x)


@pytest.fixture
def tuned():
    builder, network, config = parsed(CONVOLUTION, trt.BuilderFlag.EDITABLE_TIMING_CACHE, w=W)
    config.builder_optimization_level = 5
    config.set_timing_cache(config.create_timing_cache(b""))
    return builder, network, config, builder.build_engine(network, config)


def test_a_tactic_from_the_log_is_assigned_through_a_stored_cache(tuned):
    builder, network, config, first = tuned
    log, cache = builder.logger.text, config.get_timing_cache()
    key = trt.TimingCacheKey.parse(re.search(r"Autotuning op conv\(key: (\w+)\)", log)[1])
    rows = re.findall(r"^\d+, ([\d.]+), [\d.]+, [\d.]+, (.*), (0x\w+),$", log, re.MULTILINE)
    assert cache.queryKeys() == [key] and len(rows) > 1
    assert cache.query(key).tacticHash == int(rows[0][2], 16)
    assert cache.query(key).timingMSec == pytest.approx(float(rows[0][0]), abs=1e-5)

    tactics = set()
    for _, _, tactic_hash in rows:
        assert cache.update(key, value := trt.TimingCacheValue(int(tactic_hash, 16), 0.5))
        stored = config.create_timing_cache(cache.serialize())
        assert stored.query(key) == value
        config.set_timing_cache(stored)
        engine = builder.build_engine(network, config)
        layers = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
        tactics.add(tuple(layer["TacticName"] for layer in json.loads(layers)["Layers"]))
        np.testing.assert_allclose(run(engine), run(first), atol=2e-3)
    assert len(tactics) == len(rows)


def test_bad_edits_of_a_timing_cache_are_named(tuned):
    builder, network, config, _ = tuned
    cache, unknown = config.get_timing_cache(), trt.TimingCacheKey.parse("0x" + "0" * 32)
    [key] = cache.queryKeys()
    assert not cache.update(unknown, cache.query(key)) and "has no key 0x000" in builder.logger.text
    assert not cache.update(key, cache.query(unknown)) and "not the hash of a tactic" in builder.logger.text
    assert cache.update(key, trt.TimingCacheValue(0xBAD, 1)) and builder.build_engine(network, config) is None
    assert "assigns the tactic 0xbad to conv" in builder.logger.text
    assert cache.update(key, trt.TimingCacheValue(0, math.nan)) and cache.queryKeys() == []
    with pytest.raises(ValueError, match="32 hexadecimal digits"):
        trt.TimingCacheKey.parse("0x12")


def quantized(ranges, *flags):
    graph = "g (float[1,32,12,12] x) => (float[1,32,8,8] y) { a = Conv(x, w) b = Relu(a) y = Conv(b, w) }"
    builder, network, config = parsed(graph, trt.BuilderFlag.INT8, *flags, w=W / 16)
    config.builder_optimization_level = 0
    for tensor in (network.get_input(0), network[1].get_output(0)):
        tensor.dynamic_range = -ranges[tensor.name], ranges[tensor.name]
    return builder.build_engine(network, config)


# A range of 127 has a scale of one, and equal ranges must still be told apart.
@pytest.mark.parametrize("old", [{"x": 127, "b": 255}, {"x": 4, "b": 4}])
def test_refitted_ranges_give_what_a_new_build_does(old):
    engine = quantized(old, trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(engine, trt.Logger())
    assert refitter.get_tensors_with_dynamic_range() == ["b", "x"]
    ranges = dict(old)
    for name, magnitude in {"x": 1.5, "b": 0.75}.items():
        before = run(engine)
        assert tuple(refitter.get_dynamic_range(name)) == (-old[name], old[name])
        assert refitter.set_dynamic_range(name, (-magnitude, 0.5)) and refitter.refit_cuda_engine()
        ranges[name] = magnitude
        assert tuple(trt.Refitter(engine, trt.Logger()).get_dynamic_range(name)) == (-magnitude, magnitude)
        np.testing.assert_array_equal(run(engine), run(quantized(ranges, trt.BuilderFlag.REFIT)))
        assert (run(engine) != before).any()


def test_a_range_that_cannot_be_refitted_is_named():
    ranges, log = {"x": 4, "b": 4}, Log()
    assert not trt.Refitter(quantized(ranges), log).set_dynamic_range("x", (-1, 1))
    assert "BuilderFlag.REFIT" in log.text
    assert not trt.Refitter(quantized(ranges, trt.BuilderFlag.REFIT), log).set_dynamic_range("x", (0, 0))
    assert "from 0 to 0 is not a dynamic range" in log.text
