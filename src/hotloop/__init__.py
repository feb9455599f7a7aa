"""Measure, explain and fix what a compiler's back end did to an accelerator kernel.

The names in `__all__`, which `__init__.pyi` lists, are the public API. The modules below this one are not.
"""

import lazy_loader

# Each name is imported on first use, so that a command loads only what it runs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
