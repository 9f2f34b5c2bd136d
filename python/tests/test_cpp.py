import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, CAFFE, MODEL, ROOT, command, execute, model, random
from numpy.lib.stride_tricks import sliding_window_view

SOURCES = Path(__file__).with_name("cpp")
FLAGS = "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT}/include", "-DTENSORKILN_NO_CUDA_HEADERS"
LINK = f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltensorkiln"
CHAIN = """g (float[N,3] x) => (float[N,3] y) {
    a = custom.Fixed<factor=2>(x) b = Relu(a) c = custom.Dynamic<factor=3>(b)
    y = custom.Third<factor=5, plugin_version="2">(c)
}"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the compiler flags are Linux's")


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugins") / "libplugins.so"
    execute("c++", "-std=c++14", *FLAGS, "-shared", "-fPIC", SOURCES / "plugins.cpp", "-o", library, *LINK)
    return library


def test_the_command_loads_plugins_and_names_a_missing_one(plugins):
    command(f"--onnx={model(CHAIN)}", "--saveEngine=m.engine", f"--plugins={plugins}", "--duration=0", "--dumpProfile")
    np.save("x.npy", random(4, 3)), np.save("five.npy", random(5, 3))
    command("run", "m.engine", "--inputs=x.npy", "--outputs=y.npy", f"--plugins={plugins}")
    np.testing.assert_allclose(np.load("y.npy"), 30 * random(4, 3).clip(0), 1e-6)
    assert (
        'the plugin "Fixed", version "1", is missing' in command("run", "m.engine", "--inputs=x.npy", status=1).stderr
    )
    assert (
        "threw an exception" in command("run", "m.engine", "--inputs=five.npy", f"--plugins={plugins}", status=1).stderr
    )


def test_python_finds_plugins_that_ctypes_loaded(plugins):
    program = (
        f"import ctypes, tensorkiln; ctypes.CDLL('{plugins}'); print(tensorkiln.build('{model(CHAIN)}')([[1, -1, 2]]))"
    )
    assert execute(sys.executable, "-c", program).stdout == "[[30.  0. 60.]]\n"


def test_python_adds_a_librarys_plugin_by_hand(plugins):
    program = f"""
import numpy as np, tensorkiln, tensorkiln.trt as trt
registry = trt.get_plugin_registry()
registry.load_library("{plugins}")
creators = {{creator.name: creator for creator in registry.plugin_creator_list}}
fields = trt.PluginFieldCollection([trt.PluginField("factor", np.int32([3]), trt.PluginFieldType.INT32)])
builder = trt.Builder(trt.Logger())
network = builder.create_network()
x = network.add_input("x", trt.float32, (2,))
network.mark_output(network.add_plugin_v2([x], creators["Fixed"].create_plugin("triple", fields)).get_output(0))
builder.max_batch_size = 4
print(sorted(creators), tensorkiln.load(builder.build_cuda_engine(network).serialize())([[1, 2], [3, 4]]).tolist())
"""
    assert execute(sys.executable, "-c", program).stdout == "['Dynamic', 'Fixed', 'Third'] [[3.0, 6.0], [9.0, 12.0]]\n"


def test_a_program_for_version_10():
    execute("c++", "-std=c++14", *FLAGS, SOURCES / "by_name.cpp", *LINK)
    graph = "g (float[N,3,1,2] x) => (float[N,3,1,2] y) { y = Mul(x, w) }"
    broken = model("g (float[2] x) => (float[2] y) { [odd] y = custom.Unknown(x) }", "broken.onnx")
    done = execute("./a.out", model(graph, w=np.float32([2, 3])), broken)
    x = np.arange(8.0).reshape(2, 2, 2) / 8
    grown = x.repeat(2, 1).repeat(2, 2)[:, ::2, 1:] * x.ravel()[:3]
    scores = np.exp((grown @ grown.transpose(0, 2, 1)).mean(2))
    np.testing.assert_allclose(
        np.array(done.stdout.split(), float), (scores / scores.sum(1, keepdims=True)).ravel(), 1e-5
    )


def test_each_layers_rules_and_lent_objects():
    execute("c++", "-std=c++14", *FLAGS, SOURCES / "behaviour.cpp", *LINK)
    execute("./a.out")


def test_a_plugin_with_a_shape_input_an_alias_and_a_size_tensor():
    execute("c++", "-std=c++14", *FLAGS, SOURCES / "plugin_outputs.cpp", *LINK)
    execute("./a.out")


def test_a_network_built_by_hand_for_version_8():
    sources = SOURCES / "by_hand.cpp", SOURCES / "plugins.cpp"
    execute("c++", "-std=c++14", *FLAGS, "-DTENSORKILN_TENSORRT_MAJOR=8", *sources, *LINK)
    done = execute("./a.out", CAFFE)
    assert "cut short" in done.stderr and "ends at 4x1x4x4" in done.stderr

    ramp = np.arange(64.0) - 8
    x = ramp[:32].reshape(2, 1, 4, 4)
    patches = sliding_window_view(np.pad(x[:, 0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))[:, ::2, ::2]
    scaled = (np.einsum("nhwij,kij->nkhw", patches, ramp[:18].reshape(2, 3, 3)) + 1) * ramp[:2, None, None]
    joined = np.concatenate([np.maximum(scaled, scaled / 2).repeat(2, 2).repeat(2, 3), x], 1)
    pooled = (2 * joined).reshape(2, 3, 2, 2, 2, 2).max((3, 5)).transpose(0, 2, 3, 1)
    expected = pooled.reshape(2, 12) @ ramp[:24].reshape(2, 12).T + ramp[:2]
    np.testing.assert_allclose(np.array(done.stdout.split(), float), expected.ravel(), 1e-5)


def test_the_examples_through_the_installed_package():
    execute(ROOT / "scripts/install", "prefix", BUILD)
    execute("cmake", "-S", ROOT / "examples/cpp", "-B", "build", f"-DCMAKE_PREFIX_PATH={Path('prefix').resolve()}")
    execute("cmake", "--build", "build")
    for program in ("build/classify", "build/classify_c"):
        assert execute(program, MODEL).stdout.split()[0] == "cross"
    assert Path("prefix/lib/tensorkiln/libnvinfer.so").resolve().name == "libtensorkiln.so"


def test_c_keeps_a_state():
    model("g (float[1] x, float[1] total) => (float[1] y, float[1] next) { next = Add(total, x) y = Neg(next) }")
    execute("cc", "-std=c99", *FLAGS, SOURCES / "state.c", "-o", "state", *LINK)
    assert execute("./state").stdout == "-2 -4 -6 -2 -4 "
