"""What a user can say about web logs, and about the servers to plan for."""

from dataclasses import asdict, dataclass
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
    time_column: Annotated[str | None, "Column or JSON key (a.b) of the time, or DATE,TIME."] = None
    service_column: Annotated[str | None, "Column or JSON key of the service or URL."] = None
    cost_column: Annotated[str | None, "Column or JSON key of a request's cost."] = None
    time_format: Annotated[str | None, "How to read times, such as '%d/%m/%Y %H:%M'."] = None
    text_encoding: Annotated[str, "Character set of a text table."] = "utf-8"

    def __post_init__(self) -> None:
        if not 0 <= self.depth <= MAX_DEPTH:
            message = f"--depth must be from 0 to {MAX_DEPTH}, not {self.depth}"
            raise InputError(message, setting="depth")


@dataclass
class PlanOptions:
    servers: Annotated[str | None, "Place the services: a count, or a table of speed and load."] = (
        None
    )
    utilization: Annotated[
        float | None, "Scale speeds so that the busiest hour takes this share; 0.7 for a count."
    ] = None
    deadline: Annotated[str | None, "Response time that counts as served, such as 2s."] = None
    replay: Annotated[list[str] | None, "Judge the plan on this other log."] = None
    holdout: Annotated[
        float | None, "Without --replay, judge on this last share of the requests; a third."
    ] = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and self.servers is None:
                raise InputError(f"--{name} needs --servers", setting=name)
        if self.holdout is not None and (self.replay or not 0 <= self.holdout < 1):
            message = "--holdout is a share from 0 to below 1, and cannot go with --replay"
            raise InputError(message, setting="holdout")
        if self.utilization is not None and not 0 < self.utilization <= 1:
            message = f"--utilization is a share above 0 and up to 1, not {self.utilization}"
            raise InputError(message, setting="utilization")
