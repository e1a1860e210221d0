import ctypes

import pytest

import nnworkloads as nw
from nnworkloads import Dim, ShapeInfo, ShapeType


class CShapeInfo(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("num_dim", ctypes.c_uint32),
        ("dim", ctypes.c_uint32 * 8),
        ("dim_min", ctypes.c_uint32 * 8),
        ("dim_max", ctypes.c_uint32 * 8),
        ("dim_name", ctypes.c_char * 16 * 8),
    )


@pytest.mark.parametrize(
    ("shape", "view"),
    [
        (None, ShapeInfo()),
        ((1, 3), ShapeInfo(ShapeType.STATIC, 2, (1, 3), (1, 3), (1, 3))),
        (("N", 3), ShapeInfo(ShapeType.BATCH, 2, (0, 3), (0, 3), (0, 3), ("N", ""))),
        ((3, Dim(min=2)), ShapeInfo(ShapeType.BATCH, 2, (3, 0), (3, 2), (3, 0))),
        ((Dim.from_model("a.0", 1, 8),), ShapeInfo(ShapeType.BATCH, 1, (0,), (1,), (8,), ("a.0",))),
    ],
)
def test_both_directions(shape, view):
    info = nw.TensorInfo(shape, "float32")
    assert ShapeInfo.of(shape) == ShapeInfo.of(info) == ShapeInfo.of(view.shape) == view
    assert nw.TensorInfo(view.shape, "float32") == info
    assert ShapeInfo.from_bytes(view.to_bytes()) == view


def test_the_bytes_are_the_c_struct():
    data = ShapeInfo.of((Dim("N", 1, 8), 3, 720)).to_bytes()
    struct = CShapeInfo.from_buffer_copy(data)
    assert len(data) == ctypes.sizeof(CShapeInfo)
    assert (struct.type, struct.num_dim, struct.dim_name[0].value) == (2, 3, b"N")
    assert (struct.dim[:4], struct.dim_min[:3], struct.dim_max[:3]) == ([0, 3, 720, 0], [1, 3, 720], [8, 3, 720])


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((1,) * 9, "up to 8"), (("a", "b"), "2 dynamic dims"), ((), "scalar"), ((2, 0), "size of 0"), ((2**32,), "32")],
)
def test_what_odp_cannot_express_is_refused(shape, cause):
    with pytest.raises(nw.InvalidArgumentError, match=f"ODP cannot express the shape .*{cause}"):
        ShapeInfo.of(shape)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ShapeInfo(ShapeType.STATIC, 1, [0]), "1 dynamic"),
        (lambda: ShapeInfo(ShapeType.BATCH, 1, [4]), "0 dynamic"),
        (lambda: ShapeInfo(ShapeType.STATIC, 1, [4], [1], [4]), "must equal"),
        (lambda: ShapeInfo(ShapeType.BATCH, 1, [0], [5], [4]), "above"),
        (lambda: ShapeInfo(ShapeType.STATIC, 2, [4]), "entries"),
        (lambda: ShapeInfo(7), "ShapeType"),
        (lambda: ShapeInfo.from_bytes(b"short"), "232 bytes"),
        (lambda: ShapeInfo.of(["a_name_of_16_chr"]).to_bytes(), "up to 15 bytes"),
    ],
)
def test_a_bad_view_is_refused(make, cause):
    with pytest.raises(nw.InvalidArgumentError, match=cause):
        make()
