"""Parsing of model formulas without evaluating them.

formulaic evaluates Python. So each variable is replaced by a generated safe name, and only those
names and the operators reach formulaic, which expands the terms and encodes the factors.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import formulaic
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator

from skdsf.morphometrics._terms import Formula, Variable
from skdsf.study import find_column

MAX_TERMS = 512  # enough to cross nine variables; a curve counts once for each degree
_MAX_FACTORS = 100_000  # in all the products of one expansion, before duplicates are merged
_MAX_TOKENS = 3000
_LIMIT_MESSAGE = (
    f"The formula is too large: it may expand to at most {MAX_TERMS} terms. Use + and : in place "
    "of * and ^, or lower the degrees."
)
_RESPONSE_PATTERN = re.compile(r"^\s*(shape)?\s*~")
_SYNTAX_HELP = (
    "A formula contains column names, the operators + - * : / and brackets, and C(column), "
    "I(column), I(column^2), log(column), sqrt(column), poly(column, 2) up to degree 5, or "
    "spline(column, 4) with up to 12 degrees of freedom."
)


def parse_formula(text: str, columns: Iterable[str]) -> Formula:
    """Return the terms of a formula such as ``"sex * group + age"`` over the given columns."""
    if not isinstance(text, str):
        raise TypeError(f'The formula must be text, such as "sex + age", not {text!r}.')
    columns = list(columns)
    keys: dict[Variable, str] = {}
    safe_tokens = []
    for token in _compile_token_pattern(columns).finditer(_RESPONSE_PATTERN.sub("", text)):
        if token["operator"]:
            safe_tokens.append(token["operator"])
        elif token["other"]:
            raise ValueError(
                f"The formula {text!r} cannot contain {token['other']!r}. {_SYNTAX_HELP}"
            )
        else:
            safe_tokens.append(keys.setdefault(_parse_variable(token, columns), f"v{len(keys)}"))
    if len(safe_tokens) > _MAX_TOKENS:
        raise ValueError(_LIMIT_MESSAGE)

    try:
        parser = DefaultFormulaParser(operator_resolver=_BoundedResolver())
        parsed = formulaic.Formula(" ".join(safe_tokens), _parser=parser)
    except formulaic.errors.FormulaicError, TypeError:  # TypeError: no term to the left of /
        raise ValueError(
            f"The formula {text!r} lacks a name, an operator or a bracket. {_SYNTAX_HELP}"
        ) from None
    terms = [tuple(factor.expr for factor in term.factors) for term in parsed if term.degree]
    if not terms:
        raise ValueError(f'The formula {text!r} has no terms. Give one such as "sex + age".')
    used_keys = {key for term in terms for key in term}
    if not used_keys <= set(keys.values()):  # formulaic parsed "a (b)" as a call
        raise ValueError(f"The formula {text!r} lacks an operator before a bracket. {_SYNTAX_HELP}")
    variables = {key: variable for variable, key in keys.items() if key in used_keys}
    degrees = {key: v.degree if v.is_curve else 1 for key, v in variables.items()}
    if sum(math.prod(degrees[key] for key in term) for term in terms) > MAX_TERMS:
        raise ValueError(_LIMIT_MESSAGE)
    return Formula(variables, terms)


class _BoundedResolver(DefaultOperatorResolver):
    """formulaic's operators, which raise before an expansion takes too long, at any depth."""

    n_factors = 0

    @property
    def operators(self) -> list[Operator]:
        operators = super().operators
        for operator in operators:
            if operator.symbol in ("*", ":", "/", "^", "**"):
                operator.to_terms = functools.partial(  # type: ignore[method-assign]
                    self._expand_terms, operator.symbol, operator.to_terms
                )
        return operators

    def _expand_terms(
        self, symbol: str, expand: Callable, left: Any, right: Any, **options: Any
    ) -> Any:
        n_left, n_right = (sum(len(term.factors) for term in side) for side in (left, right))
        if symbol in ("^", "**"):
            power = int(str(next(iter(right))))
            self.n_factors += power * n_left * len(left) ** (power - 1)
        else:
            self.n_factors += n_left * len(right) + n_right * len(left)
        if self.n_factors > _MAX_FACTORS:
            raise ValueError(_LIMIT_MESSAGE)
        return expand(left, right, **options)


def _compile_token_pattern(columns: list[str]) -> re.Pattern[str]:
    """Return the pattern of one token. Names in `columns` match without quotes."""
    longest_first = sorted(filter(str.strip, columns), key=len, reverse=True)
    column_pattern = "(?i:" + "|".join(map(re.escape, longest_first)) + r")(?![\w(])"
    name = rf"""{column_pattern}|`[^`]+`|"[^"]+"|'[^']+'|\w[\w.]*+(?!\()"""
    return re.compile(
        rf"(?P<name>{name})"
        rf"|(?P<transform>C|I|log|sqrt)\(\s*(?P<argument>{name})\s*\)"
        rf"|I\(\s*(?P<base>{name})\s*(?:\^|\*\*)\s*(?P<power>[2-5])\s*\)"
        rf"|poly\(\s*(?P<polynomial>{name})\s*,\s*(?P<degree>[1-5])\s*\)"
        rf"|spline\(\s*(?P<spline>{name})\s*,\s*(?:df\s*=\s*)?(?P<df>1[0-2]|[1-9])\s*\)"
        r"|(?P<operator>(?<=\))\s*(?:\^|\*\*)\s*[23](?!\w)|(?!\*\*)[-+*:/()])"
        r"|(?P<other>\S+)"
    )


def _parse_variable(token: re.Match[str], columns: list[str]) -> Variable:
    text = next(filter(None, token.group("name", "argument", "base", "polynomial", "spline")))
    name = text[1:-1] if text[0] in "`\"'" and text not in columns else text
    try:
        column = find_column(columns, name)
    except ValueError as error:
        raise ValueError(f"The formula cannot be parsed. {error}") from None
    if token["base"]:
        return Variable(column, "I", int(token["power"]))
    if token["polynomial"]:
        return Variable(column, "poly", int(token["degree"]))
    if token["spline"]:
        return Variable(column, "spline", int(token["df"]))
    return Variable(column, token["transform"])
