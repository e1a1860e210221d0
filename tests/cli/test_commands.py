import json
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import nnworkloads as nw
from nnworkloads.cli import main
from tests.core.graphs import ADD, chain, floats, ramp
from tests.tflite.raw import T, const, model, operator, pack


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def saved(content, name="modèle 1.BIN"):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(nw.to_tflite(content) if isinstance(content, nw.Graph) else content)
    return name


def identity(info):
    builder = nw.GraphBuilder()
    return saved(
        builder.build({"y": builder.add(nw.ReshapeQueueDescriptor(target_shape=info.shape), builder.input("x", info))})
    )


def crop(name="t0"):
    x, y = T((-1,)), T((8,))
    file = model(([operator("SLICE", [x, const([0]), const([8])], [y])], [x], [y]))
    file.subgraphs[0].tensors[0].name, file.subgraphs[0].tensors[3].name = name, name + "'"
    return saved(pack(file))


def test_backends_says_why_and_how():
    listed = {entry["id"]: entry for entry in as_json("backends")}
    assert (listed["CpuRef.numpy"]["available"], listed["CpuRef.numpy"]["reason"]) == (True, None)
    assert not listed["CpuAcc.armnn"]["available"]
    assert "python3-pyarmnn" in listed["CpuAcc.armnn"]["reason"]


@pytest.mark.parametrize(
    ("dim", "verdict", "status"),
    [([], "conditional", 0), (["--dim", "t0[0]=8.."], "valid", 0), (["--dim", "t0[0]=1..9"], "invalid", 1)],
)
def test_check_gives_the_verdict(dim, verdict, status):
    assert as_json("check", crop(), *dim, status=status)["verdict"] == verdict
    assert verdict in cli("check", crop(), *dim, status=status).stdout.splitlines()


def test_limits_fail_for_the_armnn_target_only():
    name = saved(chain(1, 1, 1, 1, 1, 1))
    assert "beyond Arm NN's limits" in cli("check", name).stdout
    assert "Arm NN takes at most 5" in cli("check", name, "--target", "armnn", status=1).stdout


def test_a_boards_backend_is_a_target_on_a_laptop(models):
    target = as_json("check", models / "mobilenet_v2_uint8.tflite", "--target", "CpuAcc.armnn")["target"]
    assert (target["name"], target["accelerated_share"], len(target["partitions"])) == ("CpuAcc.armnn", 1, 1)


def test_names_stay_text_in_the_page(tmp_path):
    name = '</title><script>alert("x")</script><img src=x>'
    cli("check", crop(name), "--dim", f"{name}[0]=1..9", "--html", "page.html", status=1)
    tags, text = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "svg" in tags
    assert not tags & {"script", "img", "link"}
    assert name in text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"hello", "neither TFLite nor ONNX"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (nw.to_tflite(chain(2))[:200], "truncated"),
    ],
)
@pytest.mark.parametrize("command", ["check", "run", "bench"])
def test_a_file_that_is_no_model(command, content, message):
    result = cli(command, saved(content), "--json", status=2)
    assert message in json.loads(result.stdout)["error"]
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input", "wide.npy"], "must be float32[2], but its shape is [3]"),
        (["--input", "ints.npy"], "must be float32[2], but is int32[2]"),
        (["--input", "pickled.npy"], "cannot read pickled.npy"),
        (["--input", "absent.npy"], "No such file"),
        (["--input", "X=wide.npy"], "did you mean 'x'"),
        (["--backends", "CpuAc"], "did you mean 'CpuAcc'"),
        (["--dim", "x[0]=a"], "NAME=SIZE"),
        (["--output", "."], "cannot write"),
    ],
)
def test_wrong_usage(arguments, message):
    np.save("wide.npy", ramp(3))
    np.save("ints.npy", np.zeros(2, np.int32))
    np.save("pickled.npy", np.array([{}, {}]))
    assert message in cli("run", saved(chain(2)), *arguments, status=2).stderr


def test_an_unavailable_backend_is_a_failure():
    assert "pyarmnn" in cli("run", saved(chain(2)), "--backends", "CpuAcc.armnn", status=1).stderr


def test_run_takes_npy_and_npz_and_saves_outputs():
    builder = nw.GraphBuilder()
    name = saved(builder.build({"file": builder.add(ADD, *builder.inputs({"a=1": floats(2), "b": floats(2)}))}))
    np.save("x=1.npy", ramp(2))
    np.savez("both.npz", **{"a=1": ramp(2), "b": ramp(2)})
    for inputs in (["--input", "a=1=x=1.npy", "--input", "b=both.npz"], ["--input", "both.npz"]):
        assert as_json("run", name, *inputs, "--output", "out.npz")["outputs"]["file"]["values"] == [0, 2]
        assert np.load("out.npz")["file"].tolist() == [0, 2]
    assert "say which input" in cli("run", name, "--input", "x=1.npy", status=2).stderr


def test_random_input_is_seeded():
    first, again, other = (as_json("run", saved(chain("n", 4)), "--seed", seed)["outputs"] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("backend", ["CpuAcc.xnnpack", "CpuRef.numpy"])
def test_the_cat_is_class_286(models, backend):
    picture = models / "inputs/cat_224.bmp"
    text = cli("run", models / "mobilenet_v2_uint8.tflite", "--input", picture, "--backends", backend).stdout
    assert "largest: 286 " in text
    assert f"{backend} ran 66 of 66 layers" in text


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
    result = cli("run", identity(info), "--input", "picture", *options, "--json")
    values = np.array(json.loads(result.stdout)["outputs"]["y"]["values"])
    pixels = np.moveaxis(values, 1, -1) if info.shape[1] == 3 else values
    np.testing.assert_allclose(pixels.reshape(10, -1), [pixel] * 10, atol=1e-6)
    assert "resized from 7×9 to 5×2" in result.stderr


def test_bench_gives_percentiles_a_profile_and_a_trace(tmp_path):
    builder = nw.GraphBuilder()
    x = builder.input("x", floats(4))
    name = saved(builder.build(builder.add(ADD, builder.add(nw.SoftmaxQueueDescriptor(), x), x)))
    results = as_json("bench", name, "--runs", 5, "--profile", "layers", "--trace", "trace.json")["results"]
    assert [(r["backend"], r["runs"], len(r["profile"])) for r in results] == [
        ("CpuAcc.xnnpack", 5, 2),
        ("CpuRef.numpy", 5, 2),
    ]
    assert all(0 < r["ms"]["min"] <= r["ms"]["p50"] <= r["ms"]["p99"] for r in results)
    assert sum(event["ph"] == "X" for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == 20
    assert "p99 ms" in cli("bench", name, "--runs", 2, "--profile", "partitions").stdout


def test_new_backend_overwrites_nothing():
    assert "pyproject.toml" in as_json("new-backend", "my-npu")["files"]
    assert "already exists" in cli("new-backend", "my-npu", status=2).stderr
    assert "no name" in cli("new-backend", '../x"', status=2).stderr
