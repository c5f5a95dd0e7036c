"""Which columns of a query's result come from sensitive ones, through aliases, expressions, subqueries and unions.

Scopes are not told apart: a name that is sensitive anywhere in the SQL is sensitive everywhere in it.
"""

from collections.abc import Iterable

from sqlglot import exp

from orchestrator.policy import verbs
from orchestrator.policy.sql.parsing import Statement, understood
from orchestrator.policy.sql.sensitive import Names
from orchestrator.policy.verbs import vocabulary

MAX_ROUNDS = 8
"""Of following names from one alias to the next. Past it, every column is masked."""

_REVEAL_NOTHING = (exp.Count, exp.Exists, exp.Length, exp.Is, exp.Where, exp.Order, exp.Group, exp.Having)
_KEEP_NAMES = vocabulary("row_to_json to_json to_jsonb json_agg jsonb_agg")
_UNNAMED = vocabulary("?column? case array row text varchar")
_ABOUT_PEOPLE = vocabulary(
    """user account customer member employee person people patient client admin login auth session card payment key
    token secret credential staff shadow authid"""
)


class Columns:
    def __init__(self, texts: Iterable[str], names: Names) -> None:
        self.names = names
        self.derived: dict[str, str] = {}
        """Names that the SQL gives to sensitive data."""
        self.everything = ""
        """Set where sensitive data cannot be followed to its column."""
        self.selected = ""
        """Set if a column of the result is known to be sensitive."""
        self.mentioned = False
        self._shapes: list[list[str]] = []
        self._listed: set[str] = set()
        self._unnamed: dict[str, str] = {}
        self._rows: set[str] = set()
        self._known: dict[str, str] = {}
        for statement in (each for text in texts for reading in understood(text) for each in reading.statements):
            if statement.tree is not None and not statement.explained:
                self._follow(statement, statement.tree)

    def kind(self, name: str) -> str:
        """Of a column that the result gives this name."""
        if name not in self._known:
            self._known[name] = self._kind(name) if len(name) < 1000 else ""
        return self._known[name]

    def _kind(self, name: str) -> str:
        lower = name.lower()
        if lower in self._listed or lower in self.derived:
            return self._source(name)
        if lower in self._unnamed:
            return self._unnamed[lower]
        if "(" in name or "|" in name:
            if not (self.selected or self.derived):
                return ""
            # Most engines name an expression by its text.
            parts = "".join(char if char.isalnum() or char == "_" else " " for char in name).split()
            hides = lower.startswith(("count(", "length(")) and lower.count("(") == 1
            return "" if hides else next(filter(None, map(self._source, parts)), "")
        return self._source(name)

    def kinds(self, header: list[str]) -> list[str]:
        """Of each column of a row with these names. Some servers sort them, so a listed name outranks its place."""
        placed = self.by_place(len(header)) or [""] * len(header)
        return [
            self.everything or self.kind(name) or ("" if name.lower() in self._listed else kind)
            for name, kind in zip(header, placed, strict=True)
        ]

    def fits(self, width: int) -> bool:
        return not self._shapes or self.by_place(width) is not None

    def by_place(self, width: int) -> list[str] | None:
        """Of each column of a row with no names, if the SQL lists that many."""
        if self.everything:
            return [self.everything] * width
        shapes = [shape for shape in self._shapes if len(shape) == width]
        return [max(kinds) for kinds in zip(*shapes, strict=True)] if shapes else None

    @property
    def unnamed_risk(self) -> str:
        """For text in rows that neither the server nor the SQL names the columns of."""
        return self.selected or ("unnamed-column" if not self._shapes and _about_people(self.names.tables) else "")

    def _source(self, name: str) -> str:
        return self.derived.get(name.lower()) or self.names.kind(name)

    def _follow(self, statement: Statement, tree: exp.Expr) -> None:
        self._rows = {table.alias_or_name.lower() for table in tree.find_all(exp.Table, exp.Subquery)}
        self.mentioned |= any(self.names.kind(column.name) for column in tree.find_all(exp.Column))
        for column in tree.find_all(exp.Column):
            if isinstance(column.parent, exp.Select) and not column.is_star and self._is_whole_row(column):
                self._derive(column.name, "column")
        naming = list(tree.find_all(exp.Alias, exp.TableAlias, exp.SetOperation, exp.Pivot))
        for _ in range(MAX_ROUNDS):
            before = len(self.derived), self.everything
            for node in naming:
                self._name(node)
            if before == (len(self.derived), self.everything):
                break
        else:
            self.everything = "column"
        outputs = _outputs(tree)
        kinds = self._kinds_of(tree)
        self.selected = self.selected or self.everything or max(kinds, default="")
        self._listed.update(each.alias_or_name.lower() for each in outputs if isinstance(each, exp.Alias | exp.Column))
        if outputs and not any(each.is_star for each in outputs):
            self._shapes.append(kinds)
        if kind := max(
            (self._carried(each) for each in outputs if not isinstance(each, exp.Alias | exp.Column)), default=""
        ):
            called = (a.text for a, b in zip(statement.tokens, statement.tokens[1:], strict=False) if b.text == "(")
            self._unnamed |= dict.fromkeys({"", *_UNNAMED, *called} - {"count", "length"}, kind)

    def _kinds_of(self, query: exp.Expr) -> list[str]:
        branches = [[*map(self._carried, _outputs(branch))] for branch in _branches(query)]
        return [max(each[at] for each in branches if at < len(each)) for at in range(len(branches[0]))]

    def _name(self, node: exp.Expr) -> None:
        if isinstance(node, exp.Alias):
            self._derive(node.alias, self._carried(node.this))
        elif isinstance(node, exp.Pivot):
            self.everything = self.everything or self._carried(node)
        elif isinstance(node, exp.SetOperation):
            if not isinstance(node.parent, exp.SetOperation):
                self._unite(node)
        elif isinstance(node, exp.TableAlias) and node.parent is not None:
            self._rename([column.name for column in node.columns], node, node.parent)

    def _unite(self, union: exp.SetOperation) -> None:
        branches, kinds = [_outputs(branch) for branch in _branches(union)], self._kinds_of(union)
        starred = [any(each.is_star for each in branch) for branch in branches]
        if any(starred) and (max(kinds, default="") or not all(starred)):
            hidden = (branch for branch, star in zip(_branches(union), starred, strict=True) if star)
            if max(kinds, default="") or any(map(self._has_people, hidden)):
                self.everything = "column"
        for output, kind in zip(branches[0], kinds, strict=True):
            self._derive(output.alias_or_name, kind)

    def _rename(self, names: list[str], alias: exp.TableAlias, owner: exp.Expr) -> None:
        """`AS t(a, b)` names columns by their place."""
        source = owner.this if isinstance(owner, exp.CTE | exp.Subquery | exp.Lateral | exp.Table) else owner
        if isinstance(source, exp.Query) and not any(each.is_star for each in _outputs(source)):
            kinds = self._kinds_of(source)
        elif isinstance(source, exp.Query | exp.Identifier):
            kinds = ["column" if names and self._has_people(owner) else ""] * len(names)
        else:  # A function of other columns, such as `unnest` or `json_each`.
            names = names or [alias.name, "value"]
            kinds = [self._carried(source) if source else ""] * len(names)
        for name, kind in zip(names, kinds, strict=False):
            self._derive(name, kind)

    def _has_people(self, node: exp.Expr) -> bool:
        return _about_people(table.name for table in node.find_all(exp.Table)) or bool(self._carried(node))

    def _derive(self, name: str, kind: str) -> None:
        if kind and name:
            self.derived.setdefault(name.lower(), kind)

    def _carried(self, expression: exp.Expr) -> str:
        """The kind of sensitive data that an expression's value can hold."""
        if isinstance(expression, exp.Alias):
            return self._carried(expression.this) or self.names.kind(expression.alias)
        if expression.is_star and not isinstance(expression, exp.Subquery):
            return ""
        for node in expression.walk(prune=lambda node: isinstance(node, _REVEAL_NOTHING)):
            if isinstance(node, exp.Column | exp.Dot | exp.JSONPathKey) and (kind := self._source(node.name)):
                return kind
            if isinstance(node, exp.Column) and self._is_whole_row(node):
                return "column"
            if isinstance(node, exp.Columns):  # DuckDB's COLUMNS('pattern').
                return "column"
        return ""

    def _is_whole_row(self, column: exp.Column) -> bool:
        """As in PostgreSQL's `SELECT u::text FROM users u`. As JSON, its columns keep their names."""
        named = column.is_star or (not column.table and column.name.lower() in self._rows)
        parent = column.parent
        as_json = isinstance(parent, exp.JSONArrayAgg) or (parent is not None and parent.name.lower() in _KEEP_NAMES)
        return named and not as_json and _about_people(self.names.tables)


def _about_people(tables: Iterable[str]) -> bool:
    """Where columns cannot be told apart, the table's name is all there is to go by."""
    return any(word.removesuffix("s") in _ABOUT_PEOPLE for table in tables for word in verbs.words(table))


def _branches(query: exp.Expr) -> list[exp.Expr]:
    found, pending = [], [query]
    while pending:
        node = pending.pop().unnest()
        if isinstance(node, exp.SetOperation):
            pending += node.right, node.left
        else:
            found.append(node)
    return found


def _outputs(query: exp.Expr) -> list[exp.Expr]:
    first = _branches(query)[0]
    source = first if isinstance(first, exp.Select) else first.args.get("returning")
    return list(source.expressions) if source else []
