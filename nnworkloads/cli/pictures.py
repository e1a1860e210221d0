"""Fits a picture to a model's input."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

import nnworkloads as nw
from nnworkloads.cli.common import note
from nnworkloads.shapes.proofs import nearest

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = {2: ["HW"], 3: ["HWC", "CHW", "NHW"], 4: ["NHWC", "NCHW"]}


def read_picture(
    data: bytes, path: Path, graph: nw.Graph, tensor: nw.Tensor, value_range: tuple[float, float] | None
) -> nw.Array:
    """The picture in the input's layout, size and type. Each change to it is noted."""
    try:
        opened = Image.open(io.BytesIO(data))
        if getattr(opened, "is_animated", False):
            note(f"{path} has several frames, and the first is taken")
        picture = ImageOps.exif_transpose(opened)
    except UnidentifiedImageError:
        raise nw.FormatError(f"cannot read {path}: it is not a .npy file, a .npz file or a picture") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise nw.FormatError(f"cannot read the picture {path}: {error}") from None
    layout = _layout(tensor)
    axes = dict(zip(layout, tensor.info.shape))
    picture = _in_mode(picture, _MODES[int(axes.get("C", 1))], path)
    size = _fitted(graph, axes["W"], picture.width), _fitted(graph, axes["H"], picture.height)
    if size != picture.size:
        note(f"{path} is resized from {picture.width}×{picture.height} to {size[0]}×{size[1]}")
        picture = picture.resize(size, Image.Resampling.BILINEAR)
    pixels = np.asarray(picture).reshape(1, size[1], size[0], -1)
    order = ["NHWC".index(axis) for axis in sorted("NHWC", key=layout.find)]
    arranged = pixels.transpose(order)
    return _values(arranged.reshape(arranged.shape[-len(layout) :]), tensor, value_range)


def _layout(tensor: nw.Tensor) -> str:
    for layout in _LAYOUTS.get(tensor.info.rank, []):
        axes = dict(zip(layout, tensor.info.shape))
        is_single = axes.get("N", 1) == 1 or isinstance(axes["N"], nw.Dim)
        if is_single and axes.get("C", 1) in _MODES and 1 not in (axes["H"], axes["W"]):
            return layout
    raise nw.InvalidArgumentError(f"input {tensor.name!r} is {tensor.info}, which does not hold one picture")


def _in_mode(picture: Image.Image, mode: str, path: Path) -> Image.Image:
    if picture.mode.startswith("I;16"):  # Pillow would clip these values, not scale them.
        note(f"{path} is reduced from 16 to 8 bits")
        picture = Image.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
    elif picture.mode in ("I", "F"):
        raise nw.InvalidArgumentError(f"{path} has 32-bit pixels of no known range; save them as a .npy file")
    if mode != "RGBA":
        picture = picture.convert("RGBA")
        if np.asarray(picture)[..., 3].min() < 255:
            note(f"{path} is laid over white, as the model takes no transparency")
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if mode == "L" and np.ptp(np.asarray(picture.convert("RGB")), axis=2).any():
        note(f"{path} is turned to grey")
    return picture.convert(mode)


def _fitted(graph: nw.Graph, dim: nw.Size, size: int) -> int:
    """The nearest size that the model takes on this axis."""
    if isinstance(dim, int):
        return dim
    key, size = str(dim.key), min(max(size, dim.min), dim.max or size + dim.min)
    conditions = [condition for condition in nw.check(graph).conditions if list(condition.symbols) == [key]]
    if all(condition.holds({key: size}) for condition in conditions):
        return size
    return min(nearest(conditions, {key: size}, key), key=lambda other: abs(other - size), default=size)


def _values(pixels: nw.Array, tensor: nw.Tensor, value_range: tuple[float, float] | None) -> nw.Array:
    info, dtype = tensor.info, tensor.info.dtype
    if dtype not in nw.FLOATS | nw.QUANTIZED | nw.INTEGERS:
        raise nw.InvalidArgumentError(f"input {tensor.name!r} is {info}, which does not hold a picture")
    if value_range is None and (dtype.numpy.itemsize == 1 or dtype in nw.INTEGERS):
        lowest = dtype.range[0] if dtype.numpy.itemsize == 1 else 0
        return (pixels.astype(np.int32) + lowest).astype(dtype.numpy)
    if value_range is None:
        note(f"pixels become values in 0..1 for input {tensor.name!r}; --range sets another range")
    low, high = value_range or (0, 1)
    real = low + pixels * ((high - low) / 255)
    if dtype in nw.FLOATS:
        return real.astype(dtype.numpy)
    stored = np.rint(real / info.scale) + info.zero_point
    clipped = np.clip(stored, *dtype.range)
    if np.abs(stored - clipped).max() > 1:
        note(f"input {tensor.name!r} cannot hold all of {low:g}..{high:g}, so some pixels are clipped")
    return clipped.astype(dtype.numpy)  # type: ignore[no-any-return]
