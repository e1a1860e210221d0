"""Files and arrays as people really have them."""

import io
import json
import os
import threading
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import parser
from PIL import Image

import nnworkloads as nw
from nnworkloads.conformance.reporting.known import KnownFailures
from tests.cli.running import as_json, cli, identity, saved
from tests.core.graphs import chain, floats, ramp

ONNX = parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> main (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }'
).SerializeToString()
MODELS = pytest.mark.parametrize("data", [nw.to_tflite(chain(2, 3)), ONNX], ids=["tflite", "onnx"])
BACKENDS = pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
X = ramp(2, 3)


def negates(source):
    return nw.compile(nw.load(source)).run(X)["y"].tolist() == (-X).tolist()


@MODELS
@pytest.mark.parametrize("name", ["M.TFLITE", "m.Onnx", "model", "mon modèle (1).bin", "模型/m.tflite.download"])
def test_a_model_is_known_by_its_content(data, name):
    Path(name).parent.mkdir(exist_ok=True)
    assert negates(saved(data, name))


@MODELS
def test_a_model_may_come_through_a_pipe(data):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=(data,)).start()
    assert negates("pipe")


def test_a_model_may_have_files_appended():
    with zipfile.ZipFile(saved(chain(2, 3)), "a") as archive:  # As TFLite's metadata writer does.
        archive.writestr("labels.txt", "cat\ndog\n")
    assert negates(archive.filename)


@BACKENDS
@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(X),
        X.astype(">f4"),
        np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        X.repeat(2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(np.float64),
        np.asfortranarray(X.astype(">f8")),
    ],
    ids=["fortran", "big-endian", "read-only", "unaligned", "strided", "reversed", "float64", "all at once"],
)
def test_an_array_may_be_laid_out_in_any_way(array, backend):
    np.save("x.npy", array)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Nothing is lost here.
        results = [
            nw.compile(chain(2, 3), [backend]).run(array)["y"].tolist(),
            as_json("run", saved(chain(2, 3)), "--input", "x.npy", "--backends", backend)["outputs"]["y"]["values"],
        ]
    assert results == [(-X).tolist()] * 2


def test_rounding_to_float32_is_told():
    np.save("x.npy", np.array([0.1, 0.2]))
    with pytest.warns(UserWarning, match="rounded from float64 to float32"):
        nw.compile(chain(2)).run(np.load("x.npy"))
    assert "rounded from float64" in cli("run", saved(chain(2)), "--input", "x.npy").stderr


@pytest.mark.parametrize(
    ("info", "array", "message"),
    [
        (floats(1), np.array([1e300]), "values that do not fit"),
        (floats(1), np.array([1j]), "but is complex128"),
        (nw.TensorInfo((1,), "int32"), np.array([2**31]), "values that do not fit"),
        (nw.TensorInfo((1,), "int32"), np.array([0.5]), "but is float64"),
        (nw.TensorInfo((1,), "int8", scale=0.5), np.array([200], np.uint8), "pass the stored int8 values"),
    ],
)
def test_a_conversion_that_changes_the_meaning_is_refused(info, array, message):
    with pytest.raises(nw.InvalidArgumentError, match=message):
        nw.compile(identity(info)).run(array)


@pytest.mark.parametrize(
    ("mode", "colour", "info", "options", "pixel"),
    [
        ("RGB", (255, 0, 51), floats(1, 2, 5, 3), [], [1, 0, 0.2]),
        ("RGB", (255, 0, 51), floats(1, 3, 2, 5), ["--range", "-1..1"], [1, -1, -0.6]),
        ("L", 51, floats(2, 5, 3), [], [0.2] * 3),
        ("RGBA", (0, 0, 0, 0), floats(1, 2, 5, 3), [], [1] * 3),
        ("I;16", 13107, floats(1, 2, 5), [], [0.2]),
        ("RGB", (255, 0, 51), nw.TensorInfo((1, 2, 5, 3), "int8", scale=0.5), [], [127, -128, -77]),
        ("L", 255, nw.TensorInfo((1, 2, 5, 1), "uint8", scale=0.5, zero_point=3), ["--range", "0..10"], [23]),
    ],
)
def test_pictures_are_fitted(mode, colour, info, options, pixel):
    Image.new(mode, (7, 9), colour).save("picture", "PNG")
    result = cli("run", saved(identity(info)), "--input", "picture", *options, "--json")
    values = np.array(json.loads(result.stdout)["outputs"]["y"]["values"])
    pixels = np.moveaxis(values, 1, -1) if info.shape[1] == 3 else values
    np.testing.assert_allclose(pixels.reshape(10, -1), [pixel] * 10, atol=1e-6)
    assert "resized from 7×9 to 5×2" in result.stderr


@pytest.mark.parametrize(
    ("mode", "colour", "channels", "words"),
    [("RGB", (9, 99, 0), 1, "turned to grey"), ("RGBA", (0, 0, 0, 9), 3, "over white"), ("I;16", 9, 1, "16 to 8 bits")],
)
def test_what_a_picture_loses_is_told(mode, colour, channels, words):
    Image.new(mode, (5, 2), colour).save("a.png")
    assert words in cli("run", saved(identity(floats(1, 2, 5, channels))), "--input", "a.png").stderr


@pytest.mark.parametrize(("mode", "name"), [("1", "a.bmp"), ("P", "a.gif"), ("LA", "a.png"), ("CMYK", "a.tif")])
def test_a_picture_may_have_any_mode(mode, name):
    Image.new("RGB", (5, 2), "white").convert(mode).save(name)
    values = as_json("run", saved(identity(floats(2, 5, 3))), "--input", name)["outputs"]["y"]["values"]
    assert np.unique(values).tolist() == [1]


def test_a_photo_is_turned_upright_and_sets_dynamic_sizes():
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (8, 6)).save("IMG 1.JPG", exif=exif)
    outputs = as_json("run", saved(chain(1, "h", "w", 3)), "--input", "IMG 1.JPG")["outputs"]
    assert outputs["y"]["shape"] == [1, 8, 6, 3]


def test_a_damaged_picture_is_refused():
    Image.effect_noise((64, 64), 9).save(content := io.BytesIO(), "PNG")
    picture = saved(content.getvalue()[:999], "a.png")
    assert "truncated" in cli("run", saved(chain(1, 2, 5)), "--input", picture, status=2).stderr


TABLE = 'format = 1\nname = "Né"\n[[rule]]\noperators = ["ElementwiseUnary"]\n'
KNOWN = 'format = 1\n[[failure]]\ncases = "Abs/*"\nreason = """né\nhere"""\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_toml_may_have_a_bom_and_any_line_ends(encoding, newline):
    for name, text in (("npu", TABLE), ("known", KNOWN)):
        Path(name).write_text(text, encoding, newline=newline)
    assert nw.check_target(chain(2), "npu").summary == "Né takes 3 of 3 layers"
    assert KnownFailures.load(Path("known")).entries[0].reason == "né\nhere"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_toml_in_another_encoding_is_named(encoding):
    with pytest.raises(nw.FormatError, match=r"line \d is not UTF-8"):
        nw.SupportTable.load(saved(TABLE.encode(encoding)))


@pytest.mark.parametrize(
    "words", ["check pointer", "check model --target pointer", "run model --input pointer", "diff pointer pointer"]
)
def test_a_git_lfs_pointer_is_recognised(words):
    saved(LFS_POINTER, "pointer"), saved(chain(2), "model")
    assert "git lfs pull" in cli(*words.split(), status=2).stderr


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda data: nw.compile(nw.load(data), ["CpuAcc.xnnpak"]), "CpuAcc.xnnpack"),
        (lambda data: nw.check_target(nw.load(data), "GpuAc"), "GpuAcc"),
        (lambda data: nw.compile(nw.load(data)).run({"X": X}), "x"),
        (lambda data: nw.load(data, {"x[0": 2}), "x[0]"),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(call, meant):
    with pytest.raises(nw.InvalidArgumentError) as refusal:
        call(nw.to_tflite(chain("n", 3)))
    assert f"did you mean {meant!r}?" in str(refusal.value)
