"""Pooling, and the geometry of a sliding window."""

import math
from typing import Any

import nnworkloads as nw
from nnworkloads.conformance.cases.data import INFINITIES, Values
from nnworkloads.conformance.cases.series import USUAL_REALS, generator
from nnworkloads.conformance.cases.sketch import Sketch

_AXES = (("depth", "z", "front", "back"), ("height", "y", "top", "bottom"), ("width", "x", "left", "right"))
LAYOUTS = {"NHWC": 1, "NCHW": 0.25}


def arranged(layout: str, batch: int, sizes: list[int], channels: int) -> list[int]:
    return [batch, channels, *sizes] if layout[1] == "C" else [batch, *sizes, channels]


def batch_size(draw: Sketch) -> int:
    return draw.pick("batch", (1, 2, 3, 5, 9), (10, 5, 3, 0.7, 0.3))


def sliding(
    draw: Sketch, rank: int, *, dilation: float, most_taps: int = 7, inside: bool = False
) -> tuple[dict[str, Any], list[int], list[int]]:
    """A window's parameters, its taps, and the input's sizes. With `inside`, no window covers only padding."""
    padding = draw.pick("padding", ("valid", "same", "explicit", "same_lower"), (3, 5, 3, 0.4))
    is_square, is_dilated = draw.flag("square", 0.4), draw.flag("dilated", dilation)
    long = draw.pick("long side", (None, "width", "height"), (3, 2, 1))
    parameters: dict[str, Any] = {"padding": padding}
    taps: list[int] = []
    sizes, step, gap = [], 1, 1
    for name, letter, *ends in _AXES[-rank:]:
        if taps and is_square:
            taps.append(taps[0])
        else:
            taps.append(min(draw.pick(f"window {name}", (1, 2, 3, 4, 5, 7, 9), (4, 3, 8, 1, 2, 1, 0.3)), most_taps))
            step = draw.pick(f"stride {name}", (1, 2, 3, 4), (8, 6, 2, 1))
            gap = draw.pick(f"dilation {name}", (1, 2, 3, 6), (3, 6, 3, 1)) if is_dilated else 1
        span = (taps[-1] - 1) * gap + 1
        pads = [draw.integer(f"pad {end}", 0, min(span - inside, 4)) if padding == "explicit" else 0 for end in ends]
        parameters |= {f"stride_{letter}": step, f"dilation_{letter}": gap}
        parameters |= {f"pad_{end}": pad for end, pad in zip(ends, pads)}
        least = 1 if padding.startswith("same") else max(span - sum(pads), 1)
        least = max(least, gap) if inside else least
        most = (40 if draw.budget() <= 20_000 else 300) if name == long and rank == 2 else span + 2 * step + 1
        sizes.append(draw.size(name, max(most, least + 3), least))
    return parameters, taps, sizes


def channel_count(draw: Sketch, label: str, most: int) -> int:
    return draw.size(label, max(min(most, 520), 5))


def pool(draw: Sketch, kind: str, layout: str, x: nw.Tensor | None = None) -> nw.Tensor:
    rank = len(layout) - 2
    parameters, taps, sizes = sliding(draw, rank, dilation=0.08, most_taps=9 if rank == 2 else 3, inside=True)
    if x is not None:
        parameters = {"padding": "same", **{key: parameters[key] for key in ("stride_x", "stride_y")}}
    elif draw.flag("whole input", 0.15):
        taps = sizes = [draw.size(f"whole {axis[0]}", 33 if rank == 2 else 7) for axis in _AXES[-rank:]]
        stride = draw.pick("whole stride", (1, 0), (3, 1))
        parameters = {f"stride_{axis[1]}": stride for axis in _AXES[-rank:]}
    elif parameters["padding"] in ("valid", "explicit") and parameters["dilation_x"] * parameters["dilation_y"] == 1:
        parameters["output_shape_rounding"] = draw.pick("rounding", ("floor", "ceiling"), (3, 1))
    if kind != "max":
        parameters["padding_method"] = draw.pick("padding method", ("exclude", "ignore_value"), (3, 1))
    if x is None:
        batch = batch_size(draw)
        channels = channel_count(draw, "channels", max(draw.budget(), 2000) // (batch * math.prod(sizes)))
        x = draw.tensor("x", arranged(layout, batch, sizes, channels), Values(specials=INFINITIES))
    parameters |= {f"pool_{axis[0]}": count for axis, count in zip(_AXES[-rank:], taps)}
    descriptor = nw.Pooling2dQueueDescriptor if rank == 2 else nw.Pooling3dQueueDescriptor
    activation = nw.FusedActivation.NONE if draw.dtype in nw.INTEGERS else draw.activation()
    op = descriptor(pool_type=kind, data_layout=layout, fused_activation=activation, **parameters)  # type: ignore[arg-type]
    return draw.either(op, x)


def variants(kinds: str, layouts: dict[str, float]) -> dict[str, float]:
    kinds_weights = {kind: 0.25 if kind == "l2" else 1 for kind in kinds.split()}
    return {f"{kind}-{layout}": a * b for kind, a in kinds_weights.items() for layout, b in layouts.items()}


_LAYOUTS_3D = {"NDHWC": 1, "NCDHW": 0.5}


@generator(nw.Pooling2dQueueDescriptor, USUAL_REALS, variants("average l2", LAYOUTS), weight=4)
@generator(nw.Pooling2dQueueDescriptor, USUAL_REALS | nw.INTEGERS, variants("max", LAYOUTS), weight=3)
@generator(nw.Pooling3dQueueDescriptor, USUAL_REALS, variants("average l2", _LAYOUTS_3D), weight=0.5)
@generator(nw.Pooling3dQueueDescriptor, USUAL_REALS | nw.INTEGERS, variants("max", _LAYOUTS_3D), weight=0.5)
def _pooling(draw: Sketch) -> None:
    kind, layout = draw.variant.split("-")
    pool(draw, kind, layout)
