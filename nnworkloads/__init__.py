"""Arm NN-style workload validation and backend dispatch. The public names are listed in __init__.pyi."""

from lazy_loader import attach_stub

# A converter that validates a few operators then pays for their families alone.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
