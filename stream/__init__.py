"""Stream speech datasets into training as length-bucketed batches."""

import lazy_loader

# So that the commands start without torch. `__init__.pyi` lists the names.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("hf")  # It needs an extra, so `import *` leaves it out.
