"""What a user can say about web logs."""

from dataclasses import dataclass
from typing import Annotated

from shoalkit.errors import InputError

MAX_DEPTH = 100


@dataclass
class LogOptions:
    bin: Annotated[
        str | None, "A curve's time step, such as 10min; by default it fits the log."
    ] = None
    depth: Annotated[int, "Parts of a URL path that name a service; 0 keeps them all."] = 2
    min_requests: Annotated[int, "Services with fewer requests are set aside."] = 20
    time_column: Annotated[str | None, "Column or JSON key (a.b if nested) of the time."] = None
    service_column: Annotated[str | None, "Column or JSON key of the service or URL."] = None
    cost_column: Annotated[str | None, "Column or JSON key of a request's cost."] = None
    time_format: Annotated[str | None, "How to read times, such as '%d/%m/%Y %H:%M'."] = None
    text_encoding: Annotated[str, "Character set of a text table."] = "utf-8"

    def __post_init__(self) -> None:
        if not 0 <= self.depth <= MAX_DEPTH:
            raise InputError(f"--depth must be from 0 to {MAX_DEPTH}, not {self.depth}")
