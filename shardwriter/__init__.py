"""Pack audio, phonemes and codec codes into WebDataset shards."""

import lazy_loader

# So that the commands start without torch. `__init__.pyi` lists the names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
