"""Plain records about hosts, ranks and links, which the doctor's checks take as input."""

from dataclasses import dataclass, field

Pair = tuple[int, int]  # Two ranks, the lower first.


@dataclass(frozen=True)
class Build:
    torch_version: str
    has_cuda: bool
    has_verbs: bool
    simd: str


@dataclass(frozen=True)
class Settings:
    host_id: str = ""
    allows_p2p: bool = True
    too_far_for_p2p: tuple[str, ...] = ()  # The kinds of path that are beyond NCCL_P2P_LEVEL.
    allows_ib: bool = True
    ib_disabled_by: str = ""  # The variable and its value, unless `allows_ib`.
    warnings: list[str] = field(default_factory=list)  # About variables that have no effect.


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    bus_id: str  # As in sysfs: "0000:3b:00.0".
    has_mps: bool = False
    peers: list[str] = field(default_factory=list)  # Bus ids to which the driver offers P2P.
    # The path to each other GPU, by its bus id, such as "NVLink at 360 GB/s".
    kinds: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Driver:
    cards: int  # NVIDIA's GPUs on the PCI bus.
    gpus: list[Gpu]  # The GPUs that torch can use.
    # The newest CUDA version that the driver supports. None if there is no driver.
    cuda: tuple[int, int] | None
    torch_cuda: tuple[int, int] | None
    start_error: str | None = None
    visible_devices: str | None = None


@dataclass(frozen=True)
class RdmaPort:
    name: str
    gigabits: float
    is_roce: bool


@dataclass(frozen=True)
class Rdma:
    states: dict[str, str]  # The state of every port in sysfs, such as {"mlx5_0:1": "DOWN"}.
    usable: list[RdmaPort]
    refusals: str  # The engine's reasons for rejecting ports. Empty if it rejected none.


@dataclass(frozen=True)
class GpuDirect:
    has_dma_buf: bool
    has_peermem: bool


@dataclass(frozen=True)
class GpuStorage:
    kinds: list[str]  # The storage that cuFile reads straight into a GPU, such as "NVMe".
    refusal: str = ""  # Why cuFile does not work at all.


@dataclass(frozen=True)
class Limits:
    locked_bytes: int | None  # None if there is no limit.
    open_files: int  # The hard limit, to which the engine raises the soft one.


@dataclass(frozen=True)
class Interface:
    name: str
    is_loopback: bool


@dataclass(frozen=True)
class Placement:
    """The host and GPU of a rank, and the transports that it may use."""

    host: str  # Equal for the ranks of one host.
    host_name: str
    gpu: Gpu | None = None
    allows_p2p: bool = True
    has_rdma: bool = False
    too_far_for_p2p: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reading:
    """What one rank measured on its link to a peer."""

    peer: int
    transport: str
    latency: float  # Seconds, one way.
    bandwidth: float  # Bytes a second, towards the peer.
    is_intact: bool  # Whether the peer's data arrived unchanged.


@dataclass(frozen=True)
class Link:
    """The measurements of a link, combined from the readings of its two ends."""

    ranks: Pair
    device: str
    transport: str
    kind: str  # Links are only compared with those of the same kind.
    latency: float
    bandwidth: float  # In the slower direction.
    is_intact: bool = True
