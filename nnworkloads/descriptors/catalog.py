"""Every descriptor and parameter type, gathered from the families."""

# ruff: noqa: F403
from nnworkloads.descriptors.activation import *
from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.conversion import *
from nnworkloads.descriptors.convolution import *
from nnworkloads.descriptors.creation import *
from nnworkloads.descriptors.detection import *
from nnworkloads.descriptors.dynamic_quantization import *
from nnworkloads.descriptors.elementwise import *
from nnworkloads.descriptors.indexing import *
from nnworkloads.descriptors.joining import *
from nnworkloads.descriptors.matmul import *
from nnworkloads.descriptors.normalization import *
from nnworkloads.descriptors.options import *
from nnworkloads.descriptors.plumbing import *
from nnworkloads.descriptors.pooling import *
from nnworkloads.descriptors.recurrent import *
from nnworkloads.descriptors.reduction import *
from nnworkloads.descriptors.reshaping import *
from nnworkloads.descriptors.resize import *
from nnworkloads.descriptors.sampling import *
from nnworkloads.descriptors.signal import *
from nnworkloads.descriptors.slicing import *
from nnworkloads.descriptors.stand_in import *
from nnworkloads.descriptors.windows import *


def all_descriptors() -> dict[str, type[QueueDescriptor]]:
    """Every operator by name, a vendor's own too."""
    found, pending = {}, [QueueDescriptor]
    for cls in pending:
        pending += cls.__subclasses__()
        if hasattr(cls, "rule") and cls.__name__.endswith("QueueDescriptor") and not cls.name.startswith("_"):
            found[cls.name] = cls
    return dict(sorted(found.items()))
