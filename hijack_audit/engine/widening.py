"""Plain forward passes of a bf16 model on a CPU that would have to emulate bf16."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from hijack_audit.engine.devices import has_fast_bf16
from hijack_audit.engine.fast import matmul_cpu


class WideProducts(TorchFunctionMode):
    """In this context such a model's linear layers take the fast decoder's product. It passes no gradient."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear and not kwargs:
            x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
            emulated = x.is_cpu and x.dtype == torch.bfloat16 and not has_fast_bf16(x.device)
            if emulated and weight.is_contiguous() and matmul_cpu.suits(*weight.shape):
                bias = None if bias is None else bias.detach().float()
                rows = matmul_cpu.multiply(x.reshape(-1, x.shape[-1]), weight.detach(), bias)
                return rows.view(*x.shape[:-1], -1)
        return function(*args, **kwargs or {})
