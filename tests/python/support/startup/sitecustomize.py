"""For every Python that the tests start: collecting garbage slows `import torch` by a third."""

import gc

gc.set_threshold(200_000)
