"""What a user can say about an input. The commands and `open_data` take the same names."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from shoalkit.errors import InputError

MAX_COLUMNS = 100_000  # parsing text this wide takes 2 GB
MAX_LINE = 2**24  # bytes; room for MAX_COLUMNS numbers at any precision

_JETS = [f"jet_{i}_{part}" for i in range(1, 5) for part in ("pt", "eta", "phi", "b_tag")]
_LEPTONS = [f"lepton_{i}_{part}" for i in (1, 2) for part in ("pt", "eta", "phi")]
_ENERGY = ["missing_energy_magnitude", "missing_energy_phi"]

# The columns of the UCI files, which have no header.
PRESETS = {
    "higgs": [
        *("label", "lepton_pt", "lepton_eta", "lepton_phi", *_ENERGY, *_JETS),
        *("m_jj", "m_jjj", "m_lv", "m_jlv", "m_bb", "m_wbb", "m_wwbb"),
    ],
    "susy": [
        *("label", *_LEPTONS, *_ENERGY, "met_rel", "axial_met", "m_r", "m_tr_2", "r", "mt2"),
        *("s_r", "m_delta_r", "dphi_r_b", "cos_theta_r1"),
    ],
}

Names = list[str] | None


def _numbers(marks: Names) -> list[float]:
    found = []
    for mark in marks or ():
        with suppress(ValueError):
            found.append(float(mark))
    return found


def check_width(what: str, columns: int, limit: int = MAX_COLUMNS) -> None:
    if columns > limit:
        raise InputError(f"{what} has {columns:,} columns; the limit is {limit:,}")


@dataclass
class ColumnOptions:
    """What to cluster. A column is given by its name or by its position from 0."""

    label: Annotated[str | None, "Column of true classes: scored against, not clustered."] = None
    id: Annotated[str | None, "Column that names each row; kept beside the labels."] = None
    weight: Annotated[str | None, "Column of row weights."] = None
    columns: Annotated[Names, "Cluster only these columns: a,b,c or 2:10."] = None
    drop: Annotated[Names, "Leave these columns out."] = None
    var: Annotated[Names, "Variable, tree, sheet or array to read, where there are several."] = None
    feature_dim: Annotated[Names, "Dimension of each cell's features: time, or lat,lon."] = None
    where: Annotated[str | None, "Cluster only rows that pass: 'met > 30 and abs(eta) < 2'."] = None
    anomalies: Annotated[
        Literal["mean", "month", "dayofyear"] | None, "Subtract each place's mean for that period."
    ] = None
    area_weights: Annotated[bool, "Weigh a grid's cells by the cosine of their latitude."] = False
    encode: Annotated[bool, "Use categories, booleans and dates too, and scale all."] = False
    categorical: Annotated[Names, "With --encode: columns to treat as categories."] = None
    max_categories: Annotated[int, "With --encode: categories a column keeps apart."] = 16
    allow_missing: Annotated[bool, "Go on even if most rows have a missing value."] = False
    preset: Annotated[Literal["higgs", "susy"] | None, "Column names of a known file."] = None


@dataclass
class ReadOptions(ColumnOptions):
    """The above, and what settles a text table whose dialect cannot be told from its start."""

    header: Annotated[bool | None, "Whether the first row holds names."] = None
    delimiter: Annotated[str | None, "One character, 'tab' or 'space'."] = None
    decimal: Annotated[Literal[".", ","] | None, "The decimal mark."] = None
    ragged: Annotated[bool, "Rows differ in length; short ones end in missing values."] = False
    skip_rows: Annotated[int, "Lines to pass over at the top of each file."] = 0
    na: Annotated[Names, "Another way in which missing values are written."] = None
    not_na: Annotated[Names, "A number that is real, though it looks like such a mark."] = None
    dates: Annotated[Literal["day-first", "month-first"] | None, "How to read 01/02/2024."] = None
    text_encoding: Annotated[str, "Character set of a text table."] = "utf-8"
    dtype: Annotated[Literal["float32", "float64"] | None, "Precision of the features."] = None

    def but(self, changes: dict[str, Any]) -> ReadOptions:
        return replace(self, **changes)

    @property
    def cut(self) -> Any:
        """The `where.Cut` that rows must pass, if any."""
        if self.where is None or self.where.strip().lower() == "true":
            return None
        from shoalkit.io.where import Cut

        return Cut(self.where)

    def marks(self) -> dict[str, list[str]]:
        """What was said about missing values, which a result keeps for the data that follows."""
        return {"na": self.na or [], "not_na": self.not_na or []}

    def with_marks(self, fitted: dict[str, list[str]]) -> ReadOptions:
        """A fit's marks as well, unless these options say the opposite of one."""
        said, own = set(_numbers([*(self.na or ()), *(self.not_na or ())])), self.marks()
        more = {key: [m for m in fitted[key] if said.isdisjoint(_numbers([m]))] for key in own}
        return self.but({key: list(dict.fromkeys(own[key] + more[key])) for key in own})

    def __post_init__(self) -> None:
        # From Python, a position may be an integer and a list may be a single name.
        for name in ("label", "id", "weight"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, str(value))
        for name in ("columns", "drop", "var", "feature_dim", "categorical", "na", "not_na"):
            if (value := getattr(self, name)) is not None:
                items = [value] if isinstance(value, str | int | float) else value
                setattr(self, name, [str(item) for item in items])
        if self.feature_dim:
            self.feature_dim = [part for item in self.feature_dim for part in item.split(",")]
        if len(_numbers(self.not_na)) < len(self.not_na or ()):
            raise InputError("--not-na takes a number", "not_na")
        if both := set(_numbers(self.na)).intersection(_numbers(self.not_na)):
            raise InputError(f"{both.pop():g} is given to both --na and --not-na")
        if self.delimiter is not None:
            words = {"tab": "\t", "\\t": "\t", "space": " "}
            self.delimiter = words.get(self.delimiter, self.delimiter)
            if len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n':
                raise InputError(
                    "--delimiter takes one ASCII character, 'tab' or 'space'", "delimiter"
                )
        for name, choices in {
            "preset": PRESETS,
            "anomalies": ("mean", "month", "dayofyear"),
            "decimal": (".", ","),
            "dates": ("day-first", "month-first"),
            "dtype": ("float32", "float64"),
        }.items():
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"--{name} takes {' or '.join(map(repr, choices))}", name)
        if self.skip_rows < 0 or self.max_categories < 1:
            raise InputError("--skip-rows cannot be negative, nor --max-categories below 1")
        if self.categorical and not self.encode:
            raise InputError("--categorical has no effect without --encode", "categorical")
        if not isinstance(self.where, str | None):
            raise InputError("--where takes a condition as text, such as 'x > 0'", "where")
        if self.preset:
            self.label, self.dtype = self.label or "0", self.dtype or "float32"
