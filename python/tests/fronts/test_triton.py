"""The Triton backend, in the real server."""

import queue
import uuid
from concurrent.futures import ThreadPoolExecutor

import decoders
import numpy as np
import pytest
import stand_in
import tritonclient.utils.shared_memory as shared_memory
from conftest import BUILD, IMAGES, MODEL, execute, model, random
from triton_server import Server
from tritonclient.utils import InferenceServerException

import tensorkiln

WEIGHT = random(8, 8)
PRODUCT = "g(float[n,8] x) => (float[n,8] y, float[n] total) { y = MatMul(x, w) total = ReduceSum<keepdims=0>(y, one) }"
PATIENT = "max_batch_size: 16 dynamic_batching { preferred_batch_size: [8] max_queue_delay_microseconds: 20000000 }"


def product(weight=WEIGHT):
    return model(PRODUCT, w=weight, one=np.array([1]))


def agree(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, equal_nan=False, strict=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORKILN_CACHE", str(folder / "cache"))
        patch.setenv("TENSORKILN_BACKEND", "cpu")
        starting = Server(folder, BUILD / "libtensorkiln.so")
    with starting as started:
        yield started


def together(server, name, requests):
    """Each request's result or error. A model with `PATIENT` gets eight rows as one batch."""
    client = server.client()
    answers = [queue.SimpleQueue() for _ in requests]
    for arrays, answer in zip(requests, answers, strict=True):
        client.raw.async_infer(name, client.inputs(arrays), lambda result, error, to=answer: to.put(error or result))
    return [answer.get(timeout=60) for answer in answers]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_configuration_is_completed_from_the_model(server, protocol):
    server.load("bare", product())
    config = server.client("http").raw.get_model_config("bare")
    assert config["max_batch_size"] == 4 and "dynamic_batching" in config
    assert [(output["name"], output["dims"]) for output in config["output"]] == [("y", [8]), ("total", [1])]
    result = server.client(protocol).infer("bare", {"x": WEIGHT[:3]})
    agree(result.as_numpy("y"), WEIGHT[:3] @ WEIGHT)
    agree(result.as_numpy("total"), (WEIGHT[:3] @ WEIGHT).sum(1, keepdims=True))


def test_a_first_axis_that_is_no_batch_is_not_taken_for_one(server):
    server.load("found", model("g(float[n,2] x) => (float[?,2] y) { y = Concat<axis=0>(x, x) }"))
    assert server.client("http").raw.get_model_config("found")["max_batch_size"] == 0
    agree(server.client().infer("found", {"x": WEIGHT[:, :2]}).as_numpy("y"), np.tile(WEIGHT[:, :2], (2, 1)))
    server.load("found", "model.onnx", "max_batch_size: 8")
    with pytest.raises(InferenceServerException, match="needs max_batch_size: 0"):
        server.client().infer("found", {"x": WEIGHT[:2, :2]})


def test_tensorrt_s_configuration_works_with_its_profiles(server):
    ranges = [{"image": [(rows, 1, 28, 28) for rows in three]} for three in ((1, 1, 1), (2, 4, 4))]
    engine = tensorkiln.build(MODEL, shapes=ranges)
    engine.save("shapes.plan")
    config = """platform: "tensorrt_plan" max_batch_size: 4
        input [{ name: "image" data_type: TYPE_FP32 dims: [1, 28, 28] }]
        output [{ name: "%s" data_type: TYPE_FP32 dims: [4] }]
        instance_group [{ count: 2 kind: KIND_MODEL profile: [%s] }]"""
    output = engine.outputs[0].name
    server.load("plan", "shapes.plan", config % (output, '"0", "1"'), backend=None)
    for rows in (1, 3):
        agree(server.client().infer("plan", {"image": IMAGES[:rows]}).as_numpy(output), engine(IMAGES[:rows]))
    server.load("plan", "shapes.plan", config % (output, '"1"'), backend=None)
    with pytest.raises(InferenceServerException, match="profile 1 starts at 2x1x28x28"):
        server.client().infer("plan", {"image": IMAGES[:1]})


def test_requests_are_joined_and_counted(server):
    server.load("joined", product(), PATIENT)
    parts = np.split(WEIGHT, [1, 4, 6])
    for x, result in zip(parts, together(server, "joined", [{"x": x} for x in parts]), strict=True):
        agree(result.as_numpy("y"), x @ WEIGHT)
    counts = server.statistics("joined")
    assert (counts["inference_count"], counts["execution_count"]) == (8, 1)
    times = counts["inference_stats"]
    assert times["success"]["count"] == 4
    assert 0 < times["compute_infer"]["ns"] + times["queue"]["ns"] < times["success"]["ns"] < 60e9


def test_a_request_that_fails_in_the_engine_fails_alone(server):
    graph = """g(float[n,8] x, int64[n,1] width) => (float[n,?] y) {
        rows = Shape<end=1>(x) widest = ReduceMax<keepdims=0>(width, zero) shape = Concat<axis=0>(rows, widest)
        y = Reshape(x, shape) }"""
    server.load("picky", model(graph, zero=np.array([0])), PATIENT)
    requests = [{"x": WEIGHT[[row]], "width": np.array([[9 if row == 5 else 8]])} for row in range(8)]
    answers = together(server, "picky", requests)
    assert isinstance(answers.pop(5), InferenceServerException)
    agree(np.concatenate([answer.as_numpy("y") for answer in answers]), np.delete(WEIGHT, 5, 0))
    times = server.statistics("picky")["inference_stats"]
    assert (times["success"]["count"], times["fail"]["count"]) == (7, 1)


def test_64_clients_with_bad_requests_and_a_reload_get_right_answers(server):
    config = "max_batch_size: 16 dynamic_batching {} instance_group [{ count: 2 kind: KIND_CPU }]"
    server.load("busy", product(), config)
    retrained = model(PRODUCT, "retrained.onnx", w=-WEIGHT, one=np.array([1]))

    def talk(number):
        client = server.client("http" if number % 2 else "grpc")
        for turn in range(12):
            x = np.random.default_rng([number, turn]).standard_normal((1 + turn % 3, 8), np.float32)
            if (number, turn) == (32, 4):
                server.load("busy", retrained, config)
            if (number + turn) % 5 == 0:
                with pytest.raises(InferenceServerException):
                    client.infer("busy", [{"x": x[:, :7]}, {"x": x.astype("d")}, {"z": x}][turn % 3])
            y = client.infer("busy", {"x": x}).as_numpy("y")
            agree(y, x @ WEIGHT * np.sign(np.vdot(y, x @ WEIGHT)))
        client.raw.close()

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(talk, range(64)))
    agree(server.client().infer("busy", {"x": WEIGHT}).as_numpy("y"), WEIGHT @ -WEIGHT)


def test_shared_memory_goes_in_and_out(server):
    server.load("shared", product(), "max_batch_size: 8")
    client, key = server.client(), f"/tensorkiln-{uuid.uuid4()}"
    region = shared_memory.create_shared_memory_region("both", key, 1024)
    try:
        # At an odd offset, the input cannot be read in place.
        shared_memory.set_shared_memory_region(region, [WEIGHT], offset=3)
        client.raw.register_system_shared_memory("both", key, 1024)
        x, y = client.module.InferInput("x", [8, 8], "FP32"), client.module.InferRequestedOutput("y")
        x.set_shared_memory("both", WEIGHT.nbytes, offset=3)
        y.set_shared_memory("both", WEIGHT.nbytes, offset=512)
        client.raw.infer("shared", [x], outputs=[y])
        agree(shared_memory.get_contents_as_numpy(region, np.float32, [8, 8], offset=512).copy(), WEIGHT @ WEIGHT)
        y.set_shared_memory("both", 16, offset=512)
        with pytest.raises(InferenceServerException, match="shared memory size"):
            client.raw.infer("shared", [x], outputs=[y])
    finally:
        client.raw.unregister_system_shared_memory()
        shared_memory.destroy_shared_memory_region(region)


@pytest.mark.parametrize("strategy", ["direct {}", "oldest { max_candidate_sequences: 4 }"])
def test_each_sequence_has_its_own_state(server, strategy):
    graph = """g(float[n,8] x, float[n,8] past, float[n,1] start) => (float[n,8] y, float[n,8] present) {
        present = Add(x, past) y = Add(present, start) }"""
    config = """max_batch_size: 4 sequence_batching { %s
        control_input [{ name: "start" control [{ kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 100] }] }]
        state [{ input_name: "past" output_name: "present" data_type: TYPE_FP32 dims: [8] }] }"""
    server.load(name := strategy.split()[0], model(graph), config % strategy)
    client = server.client()
    for _ in range(2):
        for step in range(3):
            for sequence in (1, 2, 3):
                ends = {"sequence_start": step == 0, "sequence_end": step == 2}
                result = client.infer(name, {"x": WEIGHT[[sequence]]}, sequence_id=sequence, **ends)
                agree(result.as_numpy("y"), WEIGHT[[sequence]] * (step + 1) + 100 * (step == 0))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('input [{ name: "x" data_type: TYPE_FP16 dims: [8] }]', "is TYPE_FP32, but is declared as"),
        ('max_batch_size: 2 input [{ name: "x" data_type: TYPE_FP32 dims: [1, 8] }]', "dims leave out the batch"),
        ('output [{ name: "z" data_type: TYPE_FP32 dims: [8] }]', "has no output"),
        ('parameters { key: "precision_mode" value { string_value: "half" } }', "none of FP32"),
        ('default_model_filename: "other.onnx"', "holds none of"),
    ],
)
def test_a_wrong_configuration_is_named(server, config, message):
    with pytest.raises(InferenceServerException, match=message):
        server.load("wrong", product(), config)


def streamed(server, requests):
    """Each request's tokens and the reason for its end, or its error."""
    client, responses = server.client(), queue.SimpleQueue()
    client.raw.start_stream(lambda result, error: responses.put((result, error)))
    for number, request in enumerate(requests):
        types = {"temperature": np.float32, "seed": np.uint64}
        arrays = {name: np.array(value, types.get(name, np.int32), ndmin=2) for name, value in request.items()}
        client.raw.async_stream_infer("talker", client.inputs(arrays), request_id=str(number))
    tokens, ends, errors = [[] for _ in requests], {}, []
    while len(ends) + len(errors) < len(requests):
        result, error = responses.get(timeout=60)
        if error:
            errors.append(str(error))
            continue
        response = result.get_response()
        tokens[int(response.id)].append(result.as_numpy("output_ids").item())
        if "finish_reason" in response.parameters:
            ends[int(response.id)] = response.parameters["finish_reason"].string_param
    client.raw.stop_stream()
    return [(made, ends.get(number)) for number, made in enumerate(tokens)], errors


def test_a_decoder_streams_each_request_s_own_tokens(server):
    path = decoders.write("plain")
    decoder = tensorkiln.Decoder(tensorkiln.build(path))
    scheduler = "dynamic_batching { preferred_batch_size: [4] max_queue_delay_microseconds: 500000 }"
    server.load("talker", path, f"model_transaction_policy {{ decoupled: true }} max_batch_size: 4 {scheduler}")
    prompts, lengths = [[3, 1, 4], [1, 5], [10**6], [9, 2, 6, 5]], [6, 2, 3, 4]
    requests = [{"input_ids": ids, "request_output_len": n} for ids, n in zip(prompts, lengths, strict=True)]
    answers, errors = streamed(server, requests)
    assert len(errors) == 1 and "there is no token 1000000" in errors[0]
    for row in (0, 1, 3):
        assert answers[row] == (decoder.generate([prompts[row]], max_new_tokens=lengths[row])[0], "length")

    greedy = answers[0][0]
    sampling = {"temperature": 5.0, "seed": 7}
    answers, _ = streamed(server, [requests[0] | {"end_id": greedy[2]}, requests[0] | sampling])
    assert answers[0] == (greedy[: greedy.index(greedy[2]) + 1], "stop")
    assert greedy != answers[1][0] == decoder.generate(prompts[:1], max_new_tokens=6, **sampling)[0]
    assert server.statistics("talker")["batch_stats"][-1]["batch_size"] == 3


@stand_in.needs_nvrtc
def test_a_gpu_instance_gathers_and_scatters(tmp_path, monkeypatch):
    """The stand-in driver copies but does not compute, so the model is a pool that a GPU plan runs on the host."""
    stand_in.install(monkeypatch)
    # NVIDIA's runtime, which Triton links, does not start on the stand-in. So Triton is told that there is no GPU.
    (tmp_path / "no_gpu.c").write_text("int cudaGetDeviceCount(int *count) { *count = 0; return 100; }")
    execute("cc", "-shared", "-fPIC", "no_gpu.c", "-o", "no_gpu.so")
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "no_gpu.so"))
    graph = "g(float[n,1,1,1,1,8] x) => (float[n,1,1,1,1,7] y) { y = MaxPool<kernel_shape=[1,1,1,2]>(x) }"
    config = f"""{PATIENT} instance_group [{{ kind: KIND_MODEL }}]
        parameters {{ key: "trt_builder_optimization_level" value {{ string_value: "0" }} }}"""
    with Server(tmp_path, BUILD / "libtensorkiln.so") as server:
        server.load("copy", model(graph), config)
        parts = np.split(WEIGHT.reshape(8, 1, 1, 1, 1, 8), [1, 4, 6])
        for x, result in zip(parts, together(server, "copy", [{"x": x} for x in parts]), strict=True):
            agree(result.as_numpy("y"), np.maximum(x[..., 1:], x[..., :-1]))
    assert "sm_90 backend" in server.log.read_text()
