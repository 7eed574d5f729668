"""A site's settings: our defaults, then the user's Dask configuration, a site file and options."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import dask
import distributed  # noqa: F401  (registers the settings that a site file may name)
import yaml

from shoalkit.cluster_configs.allocation import Allocation
from shoalkit.cluster_configs.systems import SYSTEMS
from shoalkit.errors import InputError
from shoalkit.resources import memory_bytes, parse_seconds
from shoalkit.words import unknown_key
from shoalkit.yaml_files import read_yaml

LAUNCHERS = SYSTEMS | {"allocation": Allocation}  # the kinds whose workers start from a script
KINDS = ("local", *LAUNCHERS)

# Our option names, and the names that dask-jobqueue has retired.
ALIASES = {
    "prologue": "job-script-prologue",
    "scratch": "local-directory",
    "log-dir": "log-directory",
    "env-extra": "job-script-prologue",
    "extra": "worker-extra-args",
    "header-skip": "job-directives-skip",
    "job-extra": "job-extra-directives",
    "project": "account",
}
# Importing dask-jobqueue puts these into the Dask configuration; they are not the user's choice.
JOBQUEUE_DEFAULTS = {"name": "dask-worker", "worker-command": "distributed.cli.dask_worker"}
SCHEDULER_OPTIONS = ("host", "port", "interface", "contact_address", "dashboard_address")


@dataclass(frozen=True)
class Site:
    """Where workers run: one of KINDS, and its checked settings."""

    kind: str
    settings: dict[str, Any]  # by dask-jobqueue's names; sizes in bytes and times in seconds
    dask_config: dict[str, Any]  # the site file's other Dask settings, by dotted name
    chosen: set[str] = field(default_factory=set, compare=False)  # the keys that are not defaults
    # Each node's settings, if they differ.
    shares: list[dict[str, Any]] = field(default_factory=list)

    def for_slot(self, slot: int) -> Site:
        """The site as the run's job number `slot`, from 0, and its replacements see it."""
        return replace(self, settings=self.shares[slot]) if self.shares else self

    def __getitem__(self, key: str) -> Any:
        return self.settings.get(key)


def load_site(cluster: str | Path, **options: Any) -> Site:
    """Merge and check the settings for one of KINDS or for a site file."""
    kind, section, config = (str(cluster), {}, {}) if cluster in KINDS else _read(Path(cluster))
    names = LAUNCHERS[kind].sections if kind in LAUNCHERS else (kind,)
    defaults: dict[str, Any] = {}
    for name in names:
        text = files(__package__).joinpath(f"{name}.yaml").read_text()
        defaults |= yaml.safe_load(text)["jobqueue"][name]
    layers = [("the defaults", defaults)]
    for name in names:
        own = dask.config.get(f"jobqueue.{name}", None) or {}
        if kind == "local":  # dask-jobqueue's section of this name has job keys too
            own = {key: own[key] for key in own if key in defaults}
        own = {key: own[key] for key in own if own[key] != JOBQUEUE_DEFAULTS.get(key)}
        layers.append((f"your Dask configuration (jobqueue.{name})", own))
    if kind in LAUNCHERS:
        layers.append(
            (f"your environment's {kind} variables", LAUNCHERS[kind].environment_settings())
        )
    layers += [(str(cluster), section), ("the options", options)]

    settings: dict[str, Any] = dict.fromkeys(defaults)
    chosen = set()
    checks = _CHECKS | {"walltime": lambda value: _walltime(value, LAUNCHERS[kind].walltime_unit)}
    for source, layer in layers:
        for written, value in layer.items():
            key = str(written).replace("_", "-")
            key = ALIASES.get(key, key)
            if value in (None, [], {}):
                continue
            if key not in defaults:
                raise InputError(f"{source}: {unknown_key(written, defaults, f'a {kind} cluster')}")
            try:
                settings[key] = checks.get(key, _text)(value)
            except ValueError as error:
                raise InputError(f"{source}: {written}: {error}") from None
            if layer is not defaults:
                chosen.add(key)
    return Site(kind, settings, config, chosen)


def _read(path: Path) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """A site file's kind, its section, and its other Dask settings."""
    try:
        root = read_yaml(path.expanduser())
    except OSError as error:
        raise InputError(
            f"the cluster {str(path)!r} is not one of {', '.join(KINDS)}, a scheduler's address "
            f"or a site file ({error.strerror})"
        ) from None
    try:
        tree: Any = root and yaml.SafeLoader("").construct_document(root)  # resolves merge keys
        texts: Any = root and yaml.BaseLoader("").construct_document(root)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    sections = tree.pop("jobqueue", None) if isinstance(tree, dict) else None
    if not isinstance(sections, dict) or len(sections) != 1:
        raise InputError(f"{path} needs 'jobqueue:' and under it just one of {', '.join(KINDS)}")
    [(kind, section)] = sections.items()
    if kind not in KINDS:
        raise InputError(f"{path}: {unknown_key(kind, KINDS, 'jobqueue')}")
    if not isinstance(section := section or {}, dict):
        raise InputError(f"{path}: jobqueue.{kind} must hold 'key: value' lines")
    # YAML would read 12:00:00 as a number in base 60, and the account 0123 as one in base 8.
    for key in ("walltime", "account", "project", "queue"):
        if isinstance(section.get(key), int | float):
            section[key] = texts["jobqueue"][kind].get(key, section[key])
    return kind, section, dict(_flatten(tree, dask.config.merge(*dask.config.defaults), path))


def _flatten(
    tree: Mapping[str, Any], known: Mapping[str, Any], path: Path, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    for written, value in tree.items():
        key = str(written).replace("_", "-")
        if key not in known:
            raise InputError(f"{path}: {unknown_key(written, known, prefix[:-1] or 'Dask')}")
        if isinstance(value, dict) and known[key] and not key.endswith("environ"):
            yield from _flatten(value, known[key], path, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _text(value: Any) -> str:
    if not isinstance(value, str | int | float | Path) or not str(value).isprintable():
        raise ValueError(f"{value!r} is not one line of text")
    return str(value)


def _name(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z][\w.-]*", _text(value), re.ASCII):
        raise ValueError(f"{value!r} must be a letter, then letters, digits, '.', '_' or '-'")
    return value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _whole(least: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if not str(value).isdecimal() or int(value) < least:
            raise ValueError(f"{value!r} is not a whole number of at least {least}")
        return int(value)

    return check


def _memory(value: Any) -> int:
    # To a batch system 16G is 16 GiB; Dask would read it as 16 GB, and ask for 15G.
    return memory_bytes(re.sub(r"(?i)(?<=[\d ])([kmgt])$", r"\1iB", _text(value).strip()))


def _duration(value: Any) -> float:
    if not (seconds := parse_seconds(_text(value))):
        raise ValueError(f"{value!r} is not a length of time such as '90s', '30min' or '2h'")
    return seconds


def _walltime(value: Any, unit: int) -> int:
    """Seconds in a time limit such as '1-12:00' or '2h'. A bare number counts `unit` seconds."""
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is ambiguous; write it in quotes, like '02:00:00'")
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text := value.strip()):
        days, parts = match[1], [int(part) for part in match[2].split(":")]
        if days:
            parts += [0] * (3 - len(parts))
        elif len(parts) == 1:
            parts[0] *= unit
        seconds = 86400 * int(days or 0) + sum(p * 60**i for i, p in enumerate(reversed(parts)))
        if seconds:
            return seconds
    try:
        return max(1, round(_duration(text)))
    except ValueError:
        raise ValueError(f"{text!r} is not like '02:00:00' or '2h'") from None


def _scheduler_options(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("must hold 'key: value' lines")
    options = {str(key).replace("-", "_"): value[key] for key in value}
    for key in options.keys() - SCHEDULER_OPTIONS:
        raise ValueError(unknown_key(key, SCHEDULER_OPTIONS, "the scheduler"))
    return options


_CHECKS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["cores", "processes", "jobs", "job-cpu"], _whole(1)),
    **dict.fromkeys(["wait", "death-timeout"], _duration),
    **dict.fromkeys(
        ["worker-extra-args", "job-extra-directives", "job-directives-skip"],
        lambda value: [_text(item) for item in _listed(value)],
    ),
    "job-script-prologue": lambda value: [str(line) for line in _listed(value)],
    "memory": _memory,
    "name": _name,
    "replacements": _whole(0),
    "scheduler-options": _scheduler_options,
}
