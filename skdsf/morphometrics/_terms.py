"""The variables and terms of a parsed formula."""

from typing import NamedTuple

type Term = tuple[str, ...]


class Variable(NamedTuple):
    """A column of the table, and the transform that the formula applies to it, if any."""

    column: str
    transform: str | None = None
    degree: int = 1

    @property
    def name(self) -> str:
        """The display name. C and I only declare a type, so they are omitted."""
        if self.transform in ("poly", "spline"):
            return f"{self.transform}({self.column}, {self.degree})"
        if self.transform in ("log", "sqrt"):
            return f"{self.transform}({self.column})"
        return self.column if self.degree == 1 else f"{self.column}^{self.degree}"

    @property
    def is_curve(self) -> bool:
        """Whether it is a number that expands to `degree` columns, and not to one."""
        return self.transform in ("poly", "spline") and self.degree > 1


class Formula(NamedTuple):
    """A formula's variables by their safe names, and its terms as tuples of those names."""

    variables: dict[str, Variable]
    terms: list[Term]

    @property
    def columns(self) -> list[str]:
        """The table columns that the formula uses."""
        return list(dict.fromkeys(variable.column for variable in self.variables.values()))

    def get_keys(self, column: str) -> list[str]:
        """Return the safe names of the variables that use `column`."""
        return [key for key, variable in self.variables.items() if variable.column == column]

    def get_columns(self, term: Term) -> list[str]:
        """Return the table columns that `term` uses."""
        return [self.variables[key].column for key in term]

    def format_term(self, term: Term) -> str:
        """Return a term's display name, such as ``sex:group``."""
        return ":".join(self.variables[key].name for key in term)

    def __str__(self) -> str:
        return " + ".join(map(self.format_term, self.terms))
