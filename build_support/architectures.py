"""Chooses the GPU architectures to compile the kernels for."""

import re
from collections.abc import Collection

OLDEST_ARCHITECTURE = 70

# The names that torch accepts in TORCH_CUDA_ARCH_LIST.
NAMED_ARCHITECTURES = {
    "pascal": "6.0;6.1+PTX",
    "volta": "7.0+PTX",
    "turing": "7.5+PTX",
    "ampere": "8.0;8.6+PTX",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0;10.3;12.0;12.1+PTX",
}


def choose(wish: str, supported: Collection[int], present: Collection[int] = ()) -> list[str]:
    """CMake's names for the architectures in `wish`, a TORCH_CUDA_ARCH_LIST.

    Those that mycoll or the toolkit cannot build for are left out, because containers set long
    lists meant for other software.

    An empty wish serves every GPU. If some are `present`, they get machine code, and the driver
    compiles the oldest architecture's PTX for any other. Otherwise, and for "all", the oldest of
    each generation gets machine code, which runs on the rest of it, and there is PTX for
    generations to come.
    """
    usable = sorted(code for code in supported if code >= OLDEST_ARCHITECTURE)
    if not wish.strip() and present and set(present) <= set(usable):
        return [f"{code}-real" for code in sorted(present)] + [f"{usable[0]}-virtual"]
    if wish.strip().lower() in ("", "all"):
        oldest = sorted({code // 10: code for code in reversed(usable)}.values())
        return [f"{code}-real" for code in oldest] + [f"{oldest[-1]}-virtual"]

    chosen: list[str] = []
    for word in _words(wish):
        match = re.fullmatch(r"(\d+)\.(\d)[af]?(\+ptx)?", word)
        if not match:
            raise ValueError(f"TORCH_CUDA_ARCH_LIST has {word!r}; write it like '8.0;9.0+PTX'")
        code = int(match[1] + match[2])
        if code in usable:
            chosen += [f"{code}-real", f"{code}-virtual"] if match[3] else [f"{code}-real"]
    if not chosen:
        names = ", ".join(f"{code // 10}.{code % 10}" for code in usable)
        raise ValueError(f"TORCH_CUDA_ARCH_LIST is {wish!r}, but must include one of {names}")
    return list(dict.fromkeys(chosen))


def _words(wish: str) -> list[str]:
    text = wish.lower()
    for name, architectures in NAMED_ARCHITECTURES.items():
        text = re.sub(rf"\b{name}\b(\+ptx)?", architectures.lower(), text)
    return re.findall(r"[^\s;,]+", text)
