import json
from pathlib import Path

import numpy as np
import pytest

import nnworkloads as nw
from tests.cli.running import as_json, cli, saved
from tests.core.graphs import ADD, chain, floats, ramp
from tests.tflite.raw import T, const, model, operator, pack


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


def test_a_target_report_covers_a_model_whose_shape_arithmetic_is_gone(models):
    target = as_json("check", models / "yunet_dynamic.onnx", "--target", "CpuAcc.armnn")["target"]
    running = [layer["layer"] for layer in target["layers"] if layer["status"] != "folded"]
    assert {name for part in target["partitions"] for name in part["layers"]} == set(running)
    assert target["sizes"] == {"batch": 1, "height": 128, "width": 128}


def test_a_target_report_and_its_page_look_into_branches(models):
    text = cli("check", models / "silero_vad.onnx", "--target", "CpuAcc.armnn", "--html", "page.html").stdout
    assert text.count("declined: UnidirectionalSequenceLstm") == 1
    assert text.count('/rnn/LSTM" (UnidirectionalSequenceLstm)') == 2
    assert Path("page.html").read_text(encoding="utf-8").count("<b>UnidirectionalSequenceLstm</b>") == 2


def test_made_up_inputs_suit_a_model_with_a_setting(models):
    np.save("audio.npy", np.zeros((3, 576), np.float32))
    notes = cli("run", models / "silero_vad.onnx", "--input", "input=audio.npy").stderr
    assert "with shape [2, 3, 128]" in notes
    assert "'sr' was not given, and is 16000" in notes
    refusal = cli(
        "run", models / "silero_vad.onnx", "--input", "input=audio.npy", "--input", "sr=8000", "--json", status=2
    )
    assert "--input state=FILE" in refusal.stderr


def test_a_layer_can_be_pinned():
    placement = as_json("run", saved(chain(2)), "--pin", "b=CpuRef")["placement"]
    assert [place["backend"] for place in placement] == ["CpuAcc.xnnpack", "CpuRef.numpy", "CpuAcc.xnnpack"]


def test_errors_are_json_too():
    assert "--bad" in as_json("check", "--bad", status=2)["error"]
    document = as_json("run", crop(), "--dim", "t0[0]=4", status=1)
    assert (document["verdict"], document["findings"][0]["code"]) == ("invalid", "out-of-bounds")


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
        (["--input", "x=[1, 2, 3]"], "but its shape is [3]"),
        (["--cap", "layer=1"], "did you mean 'layers'"),
        (["--dim", "y[0]=1"], "there is no dim"),
        (["--backends", "CpuAc"], "did you mean 'CpuAcc'"),
        (["--dim", "x[0]=a"], "NAME=SIZE"),
        (["--output", "."], "cannot write"),
    ],
)
def test_wrong_usage(arguments, message):
    np.save("wide.npy", ramp(3))
    np.save("ints.npy", np.zeros(2, np.int32))
    np.save("pickled.npy", np.array([{}, {}]))
    error = cli("run", saved(chain(2)), *arguments, status=2).stderr
    assert message in error
    assert "made-up" not in error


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
