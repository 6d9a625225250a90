"""Makes garbage collection rare in every Python that the tests start.

At the default threshold, it slows `import torch` by a third.
"""

import gc

gc.set_threshold(200_000)
