"""A server's options. They are checked before anything heavy is imported or any port is opened."""

import ipaddress
from dataclasses import dataclass, field

from shardwriter.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`workers` is one a core if None, and with 0 batches are built in the server's own process."""

    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    no_auth: bool = False
    workers: int | None = None
    device: str | None = None
    max_streams: int = 64
    max_world_size: int = 4096

    def __post_init__(self) -> None:
        if self.token and self.no_auth:
            raise UsageError("Give --token-file or --no-auth, not both.")
        if not (self.token or self.no_auth or is_loopback(self.host)):
            raise UsageError(
                f"On --host {self.host!r}, other machines could read the data. "
                "Give --token-file FILE, or --no-auth if the network is trusted."
            )


def is_loopback(host: str) -> bool:
    """No name but localhost is trusted to resolve to this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
