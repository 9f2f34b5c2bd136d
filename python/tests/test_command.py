import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import BUILD, CAFFE, IMAGES, MODEL, ROOT, command, execute, model, random

QUICK = "--duration=0", "--warmUp=0"
PRODUCT = "product (float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }"


def build(source, *flags):
    return command(f"--onnx={source}", "--saveEngine=m.engine", "--skipInference", *flags)


def test_the_readme_command_classifies_the_drawings():
    line = re.search(r"^cargo run --release -- (.*)", (ROOT / "README.md").read_text(), re.M)[1]
    out = command(*line.replace("examples/", f"{ROOT}/examples/").split(), *QUICK).stdout
    values = re.search(r"probabilities: \(4x4\)\n.*\[I\] (.*)", out)[1].split()
    assert np.array(values, float).reshape(4, 4).argmax(1).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("flags", [[], ["--noDataTransfers"], ["--streams=2", "--threads", "--exposeDMA"]])
def test_timing_reports_and_exports_agree(flags):
    exports = [f"--export{kind}={kind}.json" for kind in ("Times", "Profile", "Output", "LayerInfo")]
    out = command(f"--onnx={MODEL}", "--shapes=image:2x1x28x28", "--iterations=7", *QUICK, *exports, *flags).stdout
    times, profile, outputs, layers = (json.loads(Path(flag.split("=")[1]).read_text()) for flag in exports)
    assert out.splitlines()[-1].startswith("&&&& PASSED TensorRT.trtexec [TensorRT v")
    assert len(times) == (14 if "--threads" in flags else 7)
    median = float(re.search(r"GPU Compute Time: min = .* median = (\S+) ms", out)[1])
    assert median == pytest.approx(np.median([run["computeMs"] for run in times]), rel=1e-4)
    assert [layer["name"] for layer in profile[1:]] == layers["Layers"]
    assert sum(layer["percentage"] for layer in profile[1:]) == pytest.approx(100)
    assert (outputs[0]["dimensions"], sum(outputs[0]["values"])) == ("2x4", pytest.approx(2))


def test_it_answers_to_trtexec_and_to_an_old_line():
    shutil.copy(BUILD / "tensorkiln", "trtexec")
    old = "--explicitBatch --workspace=64 --maxBatch=4 --batch=2 --best --tacticSources=-cudnn,+cublas --sparsity=force"
    done = execute("./trtexec", f"--onnx={MODEL}", *old.split(), *QUICK)
    assert "with dimensions 2x1x28x28" in done.stdout
    assert re.findall(r"\[W\] (--\w+) has no effect", done.stderr) == ["--sparsity"]
    assert "stay in floating point" in done.stderr


def test_profiles_are_filled_in_and_chosen_by_shape():
    done = build(
        MODEL,
        "--profile=0",
        "--optShapes=image:1x1x28x28",
        "--profile=1",
        "--minShapes=*:2x1x28x28",
        "--maxShapes=*:8x1x28x28",
    )
    assert "maxShapes is being broadcasted to optShapes for tensor image" in done.stderr
    profiles = json.loads(command("inspect", "m.engine", "--json").stdout)["profiles"]
    assert [[shape[0] for shape in profile["image"].values()] for profile in profiles] == [[1, 1, 1], [2, 8, 8]]
    command("run", "m.engine", f"--inputs={ROOT}/examples/shapes/images.npy", "--outputs=out.npy")
    assert np.load("out.npy").argmax(1).tolist() == [0, 1, 2, 3]


def test_run_reads_and_writes_every_kind_of_tensor_file():
    build(model('two (float[N,3] a, int64[3] "b/c:0") => (float[N,3] y, int64[3] z) { y = Neg(a) z = Neg("b/c:0") }'))
    a, b = random(2, 3), np.arange(3)
    np.savez_compressed("in.npz", **{"b/c:0": b.astype(">i8"), "a": np.asfortranarray(a)})
    command("run", "m.engine", "--inputs=in.npz", "--outputs=out.npz")
    assert (np.load("out.npz")["y"] == -a).all() and (np.load("out.npz")["z"] == -b).all()

    Path("pb").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(b, "b/c:0"), "pb/input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(a, "a"), "pb/input_1.pb")
    command("run", "m.engine", "--inputs=pb", "--outputs=new/folder")
    assert (onnx.numpy_helper.to_array(onnx.load_tensor("new/folder/output_1.pb")) == -b).all()

    np.save("first.npy", a), np.save("second.npy", b)
    assert "z: i64 3\n  0 -1 -2" in command("run", "m.engine", "--inputs=a:first.npy,b/c:0:second.npy").stdout
    assert 'no file gives "b/c:0"' in command("run", "m.engine", "--inputs=a:first.npy", status=1).stderr


def test_raw_inputs_and_other_io_types():
    IMAGES.astype(np.float16).tofile("in.bin")
    flags = (
        f"--onnx={MODEL}",
        "--inputIOFormats=fp16:chw",
        "--outputIOFormats=fp16:chw",
        "--loadInputs=image:in.bin",
        *QUICK,
    )
    command(*flags, "--shapes=image:4x1x28x28", "--dumpRawBindingsToFile")
    assert np.fromfile("probabilities.output.4.4.fp16.raw", np.float16).reshape(4, 4).argmax(1).tolist() == [0, 1, 2, 3]
    assert "Unexpected file size" in command(*flags, status=1).stderr


def test_raw_files_have_the_layout_and_reports_do_not():
    x = random(2, 3, 4, 5)
    path = model("g (float[N,3,4,5] x) => (float[N,3,4,5] y) { y = Neg(x) }")
    build(path, "--inputIOFormats=fp32:dla_hwc4+hwc", "--outputIOFormats=fp16:chw4", "--shapes=x:2x3x4x5")
    x.transpose(0, 2, 3, 1).tofile("x.bin")
    command("--loadEngine=m.engine", "--loadInputs=x:x.bin", "--dumpRawBindingsToFile", "--exportOutput=y.json", *QUICK)
    stored = np.fromfile("y.output.2.3.4.5.fp16.raw", np.float16).reshape(2, 4, 5, 4).transpose(0, 3, 1, 2)
    assert (stored[:, :3] == -x.astype(np.float16)).all() and not stored[:, 3].any()
    assert json.loads(Path("y.json").read_text())[0]["values"] == stored[:, :3].ravel().tolist()
    assert "with no scale" in build(path, "--inputIOFormats=int8:chw32").stderr


def test_shape_flags_give_the_values_of_a_shape_input():
    path = model("g (float[6] x, int64[2] shape) => (float[A,B] y) { y = Reshape(x, shape) }")
    assert "y: (3x2)" in command(f"--onnx={path}", "--shapes=shape:3x2", "--dumpOutput", *QUICK).stdout


@pytest.mark.parametrize(
    ("line", "inert"),
    [
        ("--explicitBatch --workspace=1024MB --fp16 --int8 --buildOnly --verbose --device=0 --avgRuns=5", "avgRuns"),
        ("--memPoolSize=workspace:2GiB --bf16 --noTF32 --int4 --sparsity=enable", "int4 sparsity"),
        ("--stronglyTyped --fp16 --versionCompatible --vc --refit --preview=+profileSharing0806", "preview fp16"),
        ("--fp16 --precisionConstraints=prefer --layerPrecisions=*:fp16 --layerOutputTypes=*:fp32", ""),
        ("--builderOptimizationLevel=5 --hardwareCompatibilityLevel=ampere+ --tacticSources=+CUBLAS_LT", ""),
        ("--useCudaGraph --useSpinWait --separateProfileRun --dumpProfile --percentile=50 --infStreams=2", ""),
        ("--noCudaGraph --includeDataTransfers --noSpinWait --useProfile=0 --dumpLayerInfo", "noCudaGraph"),
        ("--profilingVerbosity=detailed --exportLayerInfo=l.json --timingCacheFile=t --dumpOutput", ""),
    ],
)
def test_common_flags_work_or_say_that_they_do_not(line, inert):
    done = command(f"--onnx={MODEL}", *line.split(), *(() if "--buildOnly" in line else QUICK))
    assert re.findall(r"\[W\] --(\w+) has no effect", done.stderr) == inert.split()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--onnx=absent.onnx"], "cannot read absent.onnx"),
        (["--onnx=cut.onnx"], "cut.onnx: not an ONNX model"),
        (["--onnx=m.engine"], "would overwrite the model"),
        (["--onnx=custom.onnx"], r'(?s)unsupported: .*"First".*unsupported: .*"Second"'),
        ([f"--onnx={MODEL}", "--shapes=input:1x1x28x28"], r'Cannot find input tensor with name "input".*"image"'),
        ([f"--onnx={MODEL}", "--shapes=image:1x3x28x28"], "the model declares it as -1x1x28x28"),
        ([f"--onnx={MODEL}", "--minShapes=image:4x1x28x28", "--maxShapes=image:2x1x28x28"], "min <= opt <= max"),
        ([f"--onnx={MODEL}", "--target=sm_9"], 'unknown target "sm_9"'),
        (
            [f"--onnx={MODEL}", "--outputIOFormats=fp16:hwc8"],
            '"probabilities" is -1x4, and cannot have the format Hwc8',
        ),
        ([f"--onnx={MODEL}", "--inputIOFormats=fp16:nhwc"], '"nhwc" is not a layout'),
        ([f"--onnx={MODEL}", "--useDLACore=0"], "unsupported: --useDLACore"),
        ([f"--onnx={MODEL}", "--layerPrecisions=nowhere:fp32", "--precisionConstraints=obey"], "no layer is named"),
    ],
)
def test_a_failed_build_names_the_cause_and_keeps_the_old_engine(flags, cause):
    Path("cut.onnx").write_bytes(MODEL.read_bytes()[:5000])
    model("g (float[2] x) => (float[2] z) { y = custom.First(x) z = custom.Second(y) }", "custom.onnx")
    Path("m.engine").write_bytes(b"old")
    done = command(*flags, "--saveEngine=m.engine", status=1)
    assert re.search(cause, done.stderr), done.stderr
    assert "&&&& FAILED" in done.stdout and Path("m.engine").read_bytes() == b"old"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_an_error():
    assert "No space left" in command(f"--onnx={MODEL}", "--saveEngine=/dev/full", status=1).stderr


def test_builds_that_are_killed_or_run_at_once_leave_whole_files():
    line = [BUILD / "tensorkiln", f"--onnx={model(PRODUCT.replace('8', '2048'), w=random(2048, 2048))}"]
    line += ["--saveEngine=m.engine", "--timingCacheFile=timings", "--skipInference"]
    assert [build.wait() for build in [subprocess.Popen(line, stdout=subprocess.DEVNULL) for _ in range(3)]] == [0] * 3
    assert not execute(*line).stderr
    whole = Path("m.engine").read_bytes()
    for delay in (0, 0.001, 0.003, 0.01, 0.03):
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as build:
            # The engine is written right after this line.
            next(row for row in build.stdout if "Created engine" in row)
            time.sleep(delay)
            build.kill()
        assert Path("m.engine").read_bytes() == whole


def test_an_engine_for_an_absent_gpu_is_planned_again_once():
    build(model(PRODUCT, w=np.eye(8, dtype=np.float32)), "--target=sm_75", "--shapes=x:2x8")
    np.save("x.npy", random(2, 8))
    run = "run", "m.engine", "--inputs=x.npy", "--outputs=y.npy"
    assert "planning at load is forbidden" in command(*run, "--noReplan", status=1).stderr
    assert "so one is made now" in command(*run).stderr
    assert "using the one made earlier" in command(*run, "--noReplan").stderr
    assert (np.load("y.npy") == np.load("x.npy")).all()
    next(Path("cache/plans").iterdir()).write_bytes(b"damaged")
    assert "so one is made now" in command(*run).stderr
    assert "plans for cpu, sm_75" in command("retarget", "m.engine").stdout
    assert "no plan" not in command(*run).stderr


def test_refit_takes_new_weights_but_no_new_structure():
    build(model(PRODUCT, w=random(8, 8)), "--fp16")
    np.save("x.npy", random(2, 8))
    command("refit", "m.engine", f"--onnx={model(PRODUCT, w=2 * np.eye(8, dtype=np.float32))}", "--saveEngine=m.engine")
    command("run", "m.engine", "--inputs=x.npy", "--outputs=y.npy", "--noReplan")
    assert (np.load("y.npy") == 2 * np.load("x.npy")).all()
    other = model(PRODUCT.replace("MatMul", "Mul"), w=random(8))
    assert "more than its weights" in command("refit", "m.engine", f"--onnx={other}", "--saveEngine=b", status=1).stderr


def test_check_suggests_flags_that_build():
    out = command("check", MODEL).stdout
    assert "Output probabilities: f32 -1x4" in out
    build(MODEL, *re.search(r"--minShapes.*", out)[0].split())


def test_verify_names_the_layer_that_departs():
    assert "All outputs are within" in command("verify", MODEL).stdout
    # In FP16 the two rows of `close` become equal, and their difference is lost.
    close = np.ones((8, 8), np.float32) + np.float32(1e-4) * np.arange(8, dtype=np.float32)[:, None] % np.float32(2e-4)
    path = model(
        "g (float[1,8] x) => (float[1,8] y) "
        "{ [first] a = MatMul(x, same) [second] b = MatMul(a, close) [third] y = MatMul(b, same) }",
        same=np.eye(8, dtype=np.float32),
        close=close,
    )
    np.save("x.npy", np.array([[1, -1] * 4], np.float32))
    assert "is\nerror: second |" in command("verify", path, "--fp16", "--inputs=x.npy", status=1).stderr
    command("verify", path, "--fp16", "--inputs=x.npy", "--layerPrecisions=second:fp32")


def test_loaded_inputs_keep_overflowing_layers_in_fp32():
    graph = "g (float[1,8] x) => (float[1,8] y) { [grow] a = MatMul(x, up) [shrink] y = MatMul(a, down) }"
    path = model(graph, up=1000 * np.eye(8, dtype=np.float32), down=np.eye(8, dtype=np.float32) / 1000)
    np.save("x.npy", np.full((1, 8), 500, np.float32))
    assert re.search("Keeping (grow|shrink) in FP32", build(path, "--fp16", "--loadInputs=x:x.npy").stderr)
    assert "Keeping" not in build(path, "--fp16").stderr


def test_calibration_writes_a_cache_that_gives_the_same_engine():
    Path("data").mkdir()
    np.save("data/0.npy", IMAGES[:2]), np.save("data/1.npy", IMAGES[2:])
    assert (
        "layers quantized" in build(MODEL, "--int8", "--calibData=data", "--calib=ranges", "--timingCacheFile=t").stdout
    )
    calibrated = Path("m.engine").read_bytes()
    build(MODEL, "--int8", "--calib=ranges", "--timingCacheFile=t")
    assert Path("m.engine").read_bytes() == calibrated
    assert "for timing only" in build(MODEL, "--best", "--calibData=random").stderr


def test_a_caffe_network_with_chosen_outputs():
    out = command(f"--deploy={CAFFE}", "--output=pool,prob", "--batch=3", *QUICK).stdout
    assert re.findall(r"Output binding for (\w+) with dimensions (\w+)", out) == [
        ("pool", "3x2x1x1"),
        ("prob", "3x2x1x1"),
    ]


def test_a_caffe_network_matches_opencv():
    sampler = ROOT / "crates/import/tests/caffe"
    command(
        f"--deploy={sampler}/deploy.prototxt",
        f"--model={sampler}/weights.caffemodel",
        "--saveEngine=m.engine",
        "--buildOnly",
    )
    command("run", "m.engine", f"--inputs={sampler}/data.pb", "--outputs=out.npz")
    for name in ("rest", "prob"):
        expected = onnx.numpy_helper.to_array(onnx.load_tensor(sampler / f"{name}.pb"))
        np.testing.assert_allclose(np.load("out.npz")[name], expected, 1e-4, 1e-6)


def test_names_from_a_model_stay_text():
    proto, name = onnx.load(MODEL), "</script><img src=x onerror=alert(1)>\x1b[2J/../x"
    proto.graph.name = proto.graph.node[0].name = proto.graph.node[0].input[0] = proto.graph.input[0].name = name
    onnx.save(proto, "model.onnx")
    build("model.onnx", "--metadata=owner:a=b")
    assert "\x1b" not in command("inspect", "m.engine").stdout
    described = json.loads(command("inspect", "m.engine", "--json").stdout)
    assert (described["name"], described["metadata"]) == (name, {"owner": "a=b"})
    command("inspect", "m.engine", "--html=page.html")
    assert "<img" not in Path("page.html").read_text()
    command("--loadEngine=m.engine", "--dumpRawBindingsToFile", *QUICK)
    assert len(list(Path().glob("*.raw"))) == 2


def test_doctor_covers_each_part():
    assert re.findall(r"^([A-Z]\w+)  ", command("doctor").stdout, re.M) == ["CPU", "Driver", "GPU", "NVRTC", "Cache"]


def test_nvrtc_is_found_in_an_environment_that_is_not_activated(monkeypatch):
    for name in "TENSORKILN_NVRTC", "VIRTUAL_ENV", "PATH":
        monkeypatch.delenv(name, raising=False)
    execute(
        sys.executable, "-m", "tensorkiln", f"--onnx={MODEL}", "--target=sm_90", "--saveEngine=e", "--skipInference"
    )
    assert "sm_90" in command("inspect", "e").stdout
