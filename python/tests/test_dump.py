"""--dumpPasses and TENSORKILN_DUMP."""

from pathlib import Path

from conftest import command, model, random
from stand_in import needs_nvrtc

TAPPED = """g (float[4, 8] x) => (float[4, 8] p, float[4, 8] y) {
    [product] p = MatMul(x, w)
    [bias] y = Add(p, b)
}"""


def build(*flags, status=0):
    path = model(TAPPED, w=random(8, 8), b=random(8))
    return command(f"--onnx={path}", "--skipInference", *flags, status=status)


def test_each_pass_is_dumped_with_its_refusals(monkeypatch):
    build("--dumpPasses=by_flag")
    (folder,) = Path("by_flag").iterdir()
    files = sorted(folder.iterdir())
    assert files[0].name == "00-stored.txt"
    assert 'kernel 0 "product"' in files[-1].read_text()
    (fold,) = folder.glob("*-fold_affine.txt")
    assert 'declined "bias": something else reads the product\'s result' in fold.read_text()

    monkeypatch.setenv("TENSORKILN_DUMP", "by_variable")
    build()
    assert Path("by_variable", folder.name, fold.name).read_text() == fold.read_text()


@needs_nvrtc
def test_generated_source_is_dumped_with_its_layer():
    build("--dumpPasses=dump", "--target=sm_80")
    (source,) = Path("dump/kernels").glob("000-MatMul-*.cu")
    assert source.read_text().startswith('// Layer "product"\n// Tactic Tiled')
    assert Path("dump/kernels/tiled.cuh").exists()


def test_a_dump_that_cannot_be_written_is_an_error():
    Path("taken").write_text("a file")
    assert "cannot write the dump to taken" in build("--dumpPasses=taken", status=1).stderr
