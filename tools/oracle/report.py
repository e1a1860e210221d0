"""The reasons for which we may reject what Arm NN accepts, and the page that documents them."""

import math
from collections.abc import Mapping
from pathlib import Path

import jinja2

from nnworkloads import Code, Finding
from tools.oracle.differential import Tally
from tools.oracle.workload import Workload
from tools.sysroot import CHECKOUT

PAGE = CHECKOUT / "docs" / "armnn-differences.md"

# A rejection with any other code fails the comparison until someone has judged it and explained it here.
REASONS = {
    "Output shapes": (
        "Arm NN checks the output's rank or its number of elements, or nothing. We work out its shape.",
        (Code.OUTPUT_SHAPE,),
    ),
    "Operands that do not fit together": (
        "Arm NN seldom compares inputs with one another or with the parameters: channels with weights, biases with "
        "filters, windows with the input, or the operands of a broadcast.",
        (Code.SHAPE_MISMATCH, Code.BROADCAST, Code.GROUPS, Code.WINDOW, Code.DIVISIBILITY, Code.ELEMENT_COUNT),
    ),
    "Positions outside the tensor": (
        "Arm NN's sums wrap at 32 bits, and it reads neither constant indices nor most axes.",
        (Code.OUT_OF_BOUNDS, Code.AXIS),
    ),
    "Parameters without a meaning": (
        "Arm NN passes zero strides, negative sizes, NaN, lists of the wrong length and flags that contradict.",
        (Code.PARAMETER, Code.PARAMETER_LENGTH),
    ),
    "Ranks and ports": (
        "Arm NN leaves some ranks and port counts open, and takes a scalar and `[1]` for the same thing.",
        (Code.RANK, Code.INPUT_COUNT, Code.OUTPUT_COUNT),
    ),
    "Types": (
        "Arm NN leaves the types of some ports open, although its backends refuse or misread them.",
        (Code.DATA_TYPE, Code.TYPE_MISMATCH),
    ),
    "Quantisation": (
        "Arm NN takes any scale and zero point, any number of scales, and a bias on any scale.",
        (Code.SCALE, Code.ZERO_POINT, Code.PER_AXIS, Code.BIAS_SCALE),
    ),
    "Sizes": (
        "Arm NN counts elements in 32 bits, which wrap, and takes empty tensors where a value must be chosen.",
        (Code.TOO_LARGE, Code.EMPTY),
    ),
    "Options that Arm NN lacks": (
        "Arm NN's descriptor has no member for the option, so it accepts a workload that computes something else.",
        (Code.NOT_IN_ARMNN,),
    ),
}
DOCUMENTED = {code for _, codes in REASONS.values() for code in codes}


def complaints(tally: Tally) -> list[str]:
    """What is wrong on our side, with the shortest examples first."""
    found = [f"Only we accept {workload}\n  Arm NN {' '.join(answer)}" for workload, answer in tally.only_we_accept]
    found += [f"We find an error in the valid {workload}\n{fault}" for workload, fault in tally.false_errors]
    found += [
        f"Only we reject {workload}, for a reason that is not documented\n{faults[0]}"
        for workload, faults in tally.only_we_reject
        if faults[0].code not in DOCUMENTED
    ]
    return sorted(found, key=len)


def _obscurity(example: tuple[Workload, Finding]) -> tuple[bool, bool, int]:
    """The clearest example is a short error on ordinary tensors."""
    workload, fault = example
    is_odd = not workload.outputs or any(math.prod(info.shape) < 2 for info in workload.inputs + workload.outputs)
    return fault.severity != "error", is_odd, len(str(workload))


def page(tallies: Mapping[str, Tally], command: str) -> str:
    rejections = [(workload, faults[0]) for tally in tallies.values() for workload, faults in tally.only_we_reject]
    reasons = []
    for title, (text, codes) in REASONS.items():
        matching = [(workload, fault) for workload, fault in rejections if fault.code in codes]
        examples = {}
        for workload, fault in sorted(matching, key=_obscurity):
            examples.setdefault(fault.code, (workload, fault))
        shown = [examples[code] for code in codes if code in examples]
        reasons.append({"title": title, "text": text, "count": len(matching), "examples": shown})
    source = Path(__file__).with_name("page.md.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    totals = {
        "workloads": sum(tally.total for tally in tallies.values()),
        "both_accept": sum(tally.both_accept for tally in tallies.values()),
        "both_reject": sum(tally.both_reject for tally in tallies.values()),
        "crashes": sum(tally.crashes for tally in tallies.values()),
        "only_we_accept": sum(len(tally.only_we_accept) for tally in tallies.values()),
        "only_we_reject": len(rejections),
        "limits": sum(fault.severity == "limit" for _, fault in rejections),
    }
    figures = {name: f"{total:,}" for name, total in totals.items()}
    return template.render(tallies=tallies, reasons=reasons, command=command, **figures)
