"""The memory budget of work that must be held whole in one process."""

from dataclasses import dataclass
from functools import cached_property

from shoalkit.errors import InputError
from shoalkit.resources import memory_bytes

IDLE_BYTES = 400 * 10**6  # Python with our libraries and kernels loaded, rounded up


@dataclass
class Budget:
    limit: int | str | None = None  # None stands for what the job was given

    @cached_property
    def spare(self) -> int:
        """Bytes for data. Small inputs still run under a limit that Python alone would exceed."""
        total = memory_bytes(self.limit)
        return max(total - IDLE_BYTES, total // 4)

    def check(self, needed: float, what: str, advice: str = "raise --memory") -> None:
        if needed > self.spare:
            raise InputError(
                f"{what}, which needs {needed / 1e6:,.0f} MB, but the memory limit of "
                f"{memory_bytes(self.limit) / 1e6:,.0f} MB leaves {self.spare / 1e6:,.0f} MB "
                f"for data; {advice}"
            )
