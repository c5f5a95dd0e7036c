"""Adding a row limit to a plain query. The text gains one clause and is otherwise left as it is."""

from sqlglot import exp

from orchestrator.config.sql import LimitSyntax
from orchestrator.policy.sql import lexing
from orchestrator.policy.sql.parsing import Statement, understood
from orchestrator.policy.sql.statements import effects


def limited(text: str, rows: int, syntax: LimitSyntax) -> str | None:
    """None if it is not one plain query, has its own limit, or gives one row."""
    readings = understood(text)
    if not readings or any(len(reading.statements) != 1 for reading in readings):
        return None
    statements = [reading.statements[0] for reading in readings]
    if not all(map(_is_open, statements)) or all(map(_gives_one_row, statements)):
        return None
    if any(effect.risk != "L1" for effect in effects(text)):
        return None
    places = {_place(statement, syntax) for statement in statements}
    if None in places or (len(places) > 1 and syntax == "top"):
        return None
    at = max(place or 0 for place in places)
    clause = {"limit": f"LIMIT {rows}", "top": f"TOP {rows}", "fetch": f"FETCH FIRST {rows} ROWS ONLY"}[syntax]
    space = " " if len(places) == 1 else "\n"  # To one of the engines, the line ends in a comment.
    return text[:at] + space + clause + " " * text[at : at + 1].isalnum() + text[at:]


def _is_open(statement: Statement) -> bool:
    tree = statement.tree
    if statement.explained or not isinstance(tree, exp.Select | exp.SetOperation):
        return False
    words = {token.text for _, token in lexing.outermost(statement.tokens)}
    closing = any(tree.args.get(key) for key in ("limit", "locks", "options", "settings", "format", "for_"))
    return not (closing or words & {"limit", "fetch", "for", "rownum"})


def _gives_one_row(statement: Statement) -> bool:
    tree = statement.tree
    if not isinstance(tree, exp.Select):
        return False
    if not tree.args.get("from_"):
        return True
    columns = (column.unalias() for column in tree.expressions)
    totals = (exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max)
    return not tree.args.get("group") and all(isinstance(each, totals) and not each.expressions for each in columns)


def _place(statement: Statement, syntax: LimitSyntax) -> int | None:
    tokens, tree = statement.tokens, statement.tree
    outer = {token.text: at for at, token in lexing.outermost(tokens)}
    skips = tree is not None and tree.args.get("offset") and "offset" in outer
    if syntax == "top":
        if skips or not isinstance(tree, exp.Select) or "select" not in outer:
            return None
        at = outer["select"]
        return tokens[at + (tokens[at + 1].text in ("distinct", "all"))].end
    if skips and syntax == "limit":
        return None if tokens[-1].text in ("row", "rows") else tokens[outer["offset"] - 1].end
    return tokens[-1].end
