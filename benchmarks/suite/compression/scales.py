"""The sizes of the models, tensors and links that each device is measured with."""

from dataclasses import dataclass, replace

MIB = 1 << 20


@dataclass(frozen=True)
class Shape:
    """A GPT-2 and a rank's batch for it."""

    width: int
    layers: int
    words: int
    context: int
    rows: int

    def __str__(self) -> str:
        return (
            f"GPT-2 with {self.layers} layers of width {self.width} and {self.words:,} words, "
            f"{self.rows} x {self.context:,} tokens a rank"
        )


@dataclass(frozen=True)
class Scale:
    device: str
    gigabits: float  # A second, on the slow link.
    faster_gigabits: tuple[float, ...]
    model: Shape
    tensor_bytes: int  # The larger of a collective's input and output.
    step_repeats: int = 3
    call_repeats: int = 5
    close_repeats: int = 21  # For times that are expected to be within a few percent.
    loss_model: Shape = Shape(width=96, layers=2, words=256, context=32, rows=4)
    loss_steps: int = 300


GPU = Scale("cuda", 10, (25, 50, 100), Shape(768, 6, 50257, 1024, 4), 32 * MIB)
CPU = Scale("cpu", 1, (2.5, 5, 10, 25), Shape(384, 3, 8192, 64, 1), 8 * MIB)


def shrunk(scale: Scale) -> Scale:
    tiny = Shape(width=96, layers=2, words=256, context=16, rows=2)
    return replace(
        scale,
        faster_gigabits=(),
        model=tiny,
        tensor_bytes=MIB // 4,
        step_repeats=1,
        call_repeats=1,
        close_repeats=1,
        loss_model=tiny,
        loss_steps=4,
    )
