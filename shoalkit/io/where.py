"""`--where`: a condition on rows. Python only parses the text; Arrow's kernels evaluate it."""

import ast
import re
from collections.abc import Sequence
from copy import copy
from functools import reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoalkit.errors import InputError
from shoalkit.io.tables.cells import BOOLEAN, BadCell, Batch, matches
from shoalkit.io.tables.columns import Finder
from shoalkit.words import as_str, shortened

MAX_LENGTH = 100_000  # characters; room for a list of some thousands of run numbers
TOKEN = re.compile(
    r"""("[^"]*"|'[^']*')|`([^`]*)`|(&&?|\|\|?|~|!(?!=))"""
    r"|(?<![\w.])([^\W\d][\w.]*(?:\[\d+\])*)(\s*\()?"
)
SIGNS = {"&": "and", "|": "or", "~": "not", "!": "not"}
WORDS = {word.lower(): word for word in ("and", "or", "not", "in", "True", "False")}

# Arrow's function for each operator and function.
OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"},
    **{ast.Pow: "power", ast.And: "and_kleene", ast.Or: "or_kleene"},
    **{ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal"},
    **{ast.Gt: "greater", ast.GtE: "greater_equal"},
}
FUNCTIONS = {name: name for name in ("abs", "sqrt", "exp", "log10", "sin", "cos", "tan", "floor")}
FUNCTIONS["log"] = "ln"
DATE_PARTS = {"year": (0, 4), "month": (5, 7), "day": (8, 10), "hour": (11, 13)}  # in ISO text
ISO_DATE = r"\d{4}-\d\d(?:-\d\d(?:[ T]\d\d.*)?)?"


class Cut:
    """Says which rows pass. One whose answer depends on a missing value does not."""

    def __init__(self, text: str) -> None:
        self.text, self.columns = text, dict[str, str]()  # each name's column in the input
        self._worded = set[str]()
        try:
            if len(text) > MAX_LENGTH:
                raise self._refusal(f"is longer than {MAX_LENGTH:,} characters")
            self._tree = ast.parse(f"({TOKEN.sub(_as_python, text)}\n)", mode="eval").body
            self._truth(self._tree, None)  # with no rows, this checks it and finds its names
        except SyntaxError, RecursionError, MemoryError:
            raise self._refusal(
                "is not a condition such as \"met > 30 and kind == 'muon'\"; "
                "put a name with spaces or signs between backticks"
            ) from None

    def among(self, names: Sequence[str]) -> Self:
        """The cut for an input with these columns."""
        cut, finder = copy(self), Finder(names)
        cut.columns = {name: finder.one(name, "where") for name in self.columns}
        return cut

    @property
    def wanted(self) -> list[str]:
        return list(dict.fromkeys(self.columns.values()))

    @property
    def wanted_as_text(self) -> list[str]:
        return [self.columns[name] for name in self._worded]

    def __call__(self, batch: Batch) -> np.ndarray:
        passed = self._truth(self._tree, batch).fill_null(False)
        if isinstance(passed, pa.Scalar):
            return np.full(batch.rows, passed.as_py())
        return passed.to_numpy(zero_copy_only=False)

    def on_arrays(self, *arrays: np.ndarray) -> np.ndarray:
        """For the `wanted` columns as arrays that broadcast together."""
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        columns = {
            name: _arrow(np.broadcast_to(array, shape).ravel())
            for name, array in zip(self.wanted, arrays, strict=True)
        }
        return self(Batch(columns, int(np.prod(shape)), lambda _: "--where")).reshape(shape)

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"--where {shortened(self.text, 200)!r} {problem}", "where")

    def _truth(self, node: ast.expr, batch: Batch | None) -> Any:
        match node:
            case ast.BoolOp(op, values):
                return reduce(
                    lambda *pair: _call(op, *pair), (self._truth(v, batch) for v in values)
                )
            case ast.UnaryOp(ast.Not(), operand):
                return pc.invert(self._truth(operand, batch))
            case ast.Compare(left, ops, rights):
                triples = zip([left, *rights], ops, rights, strict=False)
                return reduce(pc.and_kleene, (self._compare(*each, batch) for each in triples))
            case ast.Constant(bool(value)):
                return pa.scalar(value)
            case ast.Call(ast.Name("missing" | "isnan"), [inner], []):
                if name := _name(inner):
                    rows, column = self._find(name, batch)
                    if not pa.types.is_floating(rows.columns[column].type):
                        return rows.words(column).is_null()
                return self._number(inner, batch).is_null()
        if not _name(node):
            raise self._refusal("has a number or a text where a condition must stand")
        return pc.not_equal(self._number(node, batch), 0)

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr, batch: Batch | None) -> Any:
        if isinstance(op, ast.In | ast.NotIn):
            if not (isinstance(right, ast.List | ast.Tuple | ast.Set) and right.elts):
                raise self._refusal("needs a list after 'in', such as [1, 2]")
            tests = (self._compare(left, ast.Eq(), item, batch) for item in right.elts)
            found = reduce(pc.or_kleene, tests)
            return found if isinstance(op, ast.In) else pc.invert(found)
        if type(op) not in OPERATORS:
            raise self._refusal("has a comparison other than ==, !=, <, <=, >, >= and 'in'")
        if (word := _literal(right)) is not None:
            return _call(op, *self._texts(left, op, word, batch))
        if (word := _literal(left)) is not None:
            return _call(op, *self._texts(right, op, word, batch)[::-1])
        sides = [self._number(left, batch), self._number(right, batch)]
        # As in NumPy, a number is rounded like the column, so that float32's 2.4 equals 2.4.
        arrays = [side.type for side in sides if isinstance(side, pa.Array)]
        return _call(op, *(s.cast(arrays[0], safe=False) if len(arrays) == 1 else s for s in sides))

    def _texts(self, node: ast.expr, op: ast.cmpop, word: str, batch: Batch | None) -> tuple:
        """A column and the text that it is compared with. A date stands for its whole period."""
        ordered = not isinstance(op, ast.Eq | ast.NotEq)
        cells, is_date = self._words(node, batch), re.fullmatch(rf"\d{{4}}|{ISO_DATE}", word)
        if is_date and ((ordered and word[4:]) or pc.all(matches(cells, ISO_DATE)).as_py()):
            return pc.utf8_slice_codeunits(self._dates(node, batch), 0, len(word)), _iso(word)
        if ordered and not is_date:
            raise self._refusal(f"orders by the text {word!r}; write dates as '2024-01-31'")
        return (self._dates(node, batch) if ordered else cells), word

    def _number(self, node: ast.expr, batch: Batch | None) -> Any:
        """Floats, with null where a value is missing or undefined."""
        if name := _name(node):
            return _numbers(*self._find(name, batch))
        match node:
            case ast.Constant(int(value)) if abs(value) > 2**53:
                raise self._refusal("has a number too long to compare exactly; put it in quotes")
            case ast.Constant(int(value) | float(value)):
                return pa.scalar(float(value))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                value = self._number(operand, batch)
                return pc.negate(value) if isinstance(op, ast.USub) else value
            case ast.BinOp(left, op, right) if type(op) in OPERATORS or isinstance(op, ast.Mod):
                a, b = (self._number(side, batch).cast(pa.float64()) for side in (left, right))
                if isinstance(op, ast.Mod):
                    return _defined(pc.subtract(a, pc.multiply(b, pc.floor(pc.divide(a, b)))))
                return _defined(_call(op, a, b))
            case ast.Call(ast.Name(name), [inner], []) if name in FUNCTIONS:
                return _defined(pc.call_function(FUNCTIONS[name], [self._number(inner, batch)]))
            case ast.Call(ast.Name(name), [inner], []) if name in DATE_PARTS:
                dates = pc.utf8_rpad(self._dates(inner, batch), 13, "0")
                return pc.utf8_slice_codeunits(dates, *DATE_PARTS[name]).cast(pa.float64())
        known = ", ".join([*FUNCTIONS, *DATE_PARTS, "missing"])
        raise self._refusal(f"can compute only with numbers, + - * / % ** and {known}")

    def _words(self, node: ast.expr, batch: Batch | None) -> pa.Array:
        if not (name := _name(node)):
            raise self._refusal("has a text or a date beside something that is not a column")
        if batch is None:
            self._worded.add(name)
        rows, column = self._find(name, batch)
        cells = rows.text(column)  # "NA" and "None" may be real values here
        return pc.if_else(pc.equal(cells, ""), None, pc.utf8_normalize(cells, "NFC"))

    def _dates(self, node: ast.expr, batch: Batch | None) -> pa.Array:
        """As ISO text, whose order is that of time in every calendar."""
        self._words(node, batch)
        rows, column = self._find(str(_name(node)), batch)
        cells = rows.words(column)
        if (row := pc.index(matches(cells, ISO_DATE), False).as_py()) >= 0:
            raise BadCell(rows, column, row, "is not a date such as 2024-01-31, as --where needs")
        return pc.replace_substring(cells, "T", " ")

    def _find(self, name: str, batch: Batch | None) -> tuple[Batch, str]:
        if batch is not None:
            return batch, self.columns[name]
        self.columns[name] = name
        return Batch({name: pa.array([], pa.float64())}, 0, str), name


def _as_python(token: re.Match[str]) -> str:
    """Names become calls, so that any column can be named, even one called `class`."""
    text, quoted, sign, word, bracket = token.groups("")
    if sign or word.lower() in WORDS:
        return f" {SIGNS[sign[0]] if sign else WORDS[word.lower()]} {bracket}"
    return text or (token[0] if bracket else f" column({quoted or word!r})")


def _name(node: ast.expr) -> str | None:
    match node:
        case ast.Call(ast.Name("column"), [ast.Constant(str(name))], []):
            return name
    return None


def _literal(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _iso(date: str) -> str:
    return date.replace("T", " ")


def _call(op: ast.AST, *values: Any) -> Any:
    return pc.call_function(OPERATORS[type(op)], list(values))


def _defined(values: Any) -> Any:
    return pc.if_else(pc.is_nan(values), None, values)


def _numbers(batch: Batch, name: str) -> pa.Array:
    kind = batch.columns[name].type
    text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    if text and pc.all(matches(words := batch.words(name), BOOLEAN)).as_py():
        return matches(words, "(?i)true|yes").cast(pa.float64())
    try:
        values = batch.numbers(name)
    except BadCell as error:
        problem = "is not a number; --where compares text with text in quotes"
        raise BadCell(batch, name, error.row, problem) from None
    return pa.array(values.astype("f4") if kind == pa.float32() else values, from_pandas=True)


def _arrow(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "OST":  # text, or dates in a calendar that Arrow does not have
        return pa.array(list(map(as_str, values.tolist())), pa.string())
    return pa.array(values, from_pandas=True)
