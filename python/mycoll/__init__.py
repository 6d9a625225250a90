"""Collective communication for PyTorch: `torch.distributed.init_process_group("mycoll")`.

torch finds the backend by itself. Importing this package is only needed where
TORCH_DEVICE_BACKEND_AUTOLOAD=0 keeps torch from looking.
"""

from mycoll import _registration

_registration.register()
