"""Linear models of face size and shape."""

import lazy_loader

# Exports are lazy, so that effect_map does not import formulaic.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
