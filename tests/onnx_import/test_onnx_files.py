"""Files that are stored in unusual ways, damaged, or hostile."""

import io
import itertools

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError

import nnworkloads as nw
from nnworkloads.formats.onnx.wire import LARGE, split_weights
from tests.onnx_import.tiny import floats, load, model

W = floats(3)


def adding():
    return model("g (float[3] x, float[3] w) => (y) { y = Add(x, w) }", w=W)


def stored_at(tmp_path, location, offset=4):
    """A model in a folder. Its weights are in `data.bin`, both there and beside the folder."""
    (folder := tmp_path / "model").mkdir()
    for place in (folder, tmp_path):
        (place / "data.bin").write_bytes(b"head" + W.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "data.bin")
    proto = adding()
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location, offset)
    proto.graph.initializer[0].ClearField("raw_data")
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def test_external_data_is_read_for_an_input_with_an_initializer(tmp_path):
    path = stored_at(tmp_path, "data.bin")
    np.testing.assert_array_equal(nw.compile(nw.load(path)).run({"x": W})["y"], 2 * W)
    with pytest.raises(nw.FormatError, match="by its path"):
        nw.load(path.read_bytes())


@pytest.mark.parametrize("location", ["../data.bin", "..\\data.bin", "link.bin", "{}/data.bin"])
def test_external_data_must_be_in_the_folder(tmp_path, location):
    with pytest.raises(nw.FormatError, match="outside the model's folder"):
        nw.load(stored_at(tmp_path, location.format(tmp_path)))


def test_a_model_and_its_data_may_be_links_into_one_folder(tmp_path):
    path = stored_at(tmp_path, "link.bin")
    path.symlink_to(path.rename(tmp_path / "blob"))
    np.testing.assert_array_equal(nw.compile(nw.load(path), ["CpuRef"]).run({"x": W})["y"], 2 * W)


def large():
    """A model with large weights in an initializer and in a Constant node, and the sum of them."""
    first, second = floats(LARGE // 4), floats(3, LARGE // 4)
    proto = model("g (float[1] x) => (y) { k = Constant() s = Add(w, k) y = Add(x, s) }", w=first)
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(second)))
    return proto.SerializeToString(), first + second


def test_large_weights_are_aligned_and_outlive_their_file(tmp_path):
    data, total = large()
    (path := tmp_path / "m.onnx").write_bytes(data)
    graph = nw.load(path)
    path.write_bytes(bytes(len(data)))
    assert all(t.info.value.flags.aligned and not t.info.value.flags.writeable for t in graph.layers[0].inputs)
    np.testing.assert_array_equal(nw.compile(graph, ["CpuRef"]).run(np.zeros(1, np.float32))["y"], total)


def test_setting_large_weights_aside_changes_nothing_that_protobuf_reads():
    def parsed(data, weights):
        try:
            proto = onnx.ModelProto.FromString(data)
        except DecodeError:
            return None
        for tensor in (*proto.graph.initializer, *(a.t for node in proto.graph.node for a in node.attribute)):
            if tensor.raw_data in weights:
                tensor.raw_data = weights[tensor.raw_data].tobytes()
        return proto.SerializeToString()

    data, _ = large()
    skeleton, weights = split_weights(io.BytesIO(data), len(data))
    assert len(skeleton) < 300 and len(weights) == 2
    start = data.index(floats(LARGE // 4).tobytes())
    for place, byte in itertools.product([*range(60), *range(start - 20, start)], (0, 0x4A, 0x7F, 0xFF)):
        mutant = data[:place] + bytes([byte]) + data[place + 1 :]
        assert parsed(*split_weights(io.BytesIO(mutant), len(data))) == parsed(mutant, {})


def test_external_data_must_be_whole(tmp_path):
    with pytest.raises(nw.FormatError, match="does not hold the 12 bytes"):
        nw.load(stored_at(tmp_path, "data.bin", offset=8))


@pytest.mark.parametrize(("size", "message"), [(4, "takes 16 bytes"), (-3, "negative"), (2**60, "too large")])
def test_a_tensor_must_fit_its_data(size, message):
    proto = adding()
    proto.graph.initializer[0].dims[0] = size
    with pytest.raises(nw.FormatError, match=f'initializer "w".*{message}'):
        load(proto)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Relu(y) y = Relu(a)", "cycle"),
        ("y = Relu(a) a = Relu(x)", "unsorted"),
        ("y = Relu(b)", '"b", which nothing defines'),
        ("a = Relu(x)", 'the output "y"'),
        ("y = Relu(x) y = Abs(x)", "twice"),
    ],
)
def test_broken_wiring(body, message):
    with pytest.raises(nw.FormatError, match=message):
        load(model(f"g (float[3] x) => (y) {{ {body} }}"))


def test_calls_cannot_recur_or_multiply_without_end(monkeypatch):
    def function(name, called):
        return f'<domain: "local", opset_import: ["" : 17]> {name} (v) => (r) {{ t = {called}(v) r = {called}(t) }} '

    main = "g (float[3] x) => (y) { y = local.F0(x) } "
    with pytest.raises(nw.FormatError, match="nesting"):
        load(model(main + function("F0", "local.F0")))
    monkeypatch.setattr(nw.CAPS, "layers", 1000)
    chain = [function(f"F{n}", f"local.F{n + 1}") for n in range(25)]
    with pytest.raises(nw.FormatError, match="too many nodes"):
        load(model("".join([main, *chain, function("F25", "Identity")])))


def test_a_file_that_is_cut_short():
    with pytest.raises(nw.FormatError, match="cut short"):
        nw.load(adding().SerializeToString()[:30])


@pytest.mark.parametrize("size", ["n", "3"])
@pytest.mark.parametrize(
    "step",
    [
        "s$ = Shape(@) $ = Tile(@, s$)",
        "c$ = Unsqueeze(@, one) m$ = Mul(c$, @) $ = Reshape(m$, last)",
        "$ = Tile(@, huge)",
    ],
)
def test_sizes_cannot_grow_without_end(size, step):
    steps = " ".join(step.replace("@", f"v{n}").replace("$", f"v{n + 1}") for n in range(70))
    with pytest.raises(nw.FormatError, match="expression is too large"):
        load(model(f"g (float[{size}] v0) => (v70) {{ {steps} }}", one=[1], last=[-1], huge=[2**62]))


def test_ranks_and_cases_are_capped(monkeypatch):
    monkeypatch.setattr(nw.CAPS, "nesting", 4)
    with pytest.raises(nw.FormatError, match="rank"):
        load(model("g (float[1] x) => (y) { y = Reshape(w, ones) }", w=floats(1), ones=[1] * 100))
    with pytest.raises(nw.FormatError, match="too many cases"):
        load(model("g (float[a, b, c, d] x) => (y) { y = Squeeze(x) }"))


def test_an_empty_tensor_cannot_hide_absurd_axes():
    graph = load(model(f"g (float[{2**62}, 0, 4] x) => (y) {{ y = Abs(x) }}"))
    for use in (nw.compile, nw.random_inputs):
        with pytest.raises(nw.FormatError, match="tensor bytes"):
            use(graph)


def test_a_variadic_input_cannot_be_left_out():
    (error,) = nw.check(load(model("g (float[1] x) => (y) { y = Concat<axis = 0>(x, , x) }"))).errors
    assert error.code == "input-count"
