"""Whether a WHERE lets every row through."""

from sqlglot import exp


def selects_all(condition: exp.Expr) -> bool:
    """True if it holds for any row without nulls, or does not depend on the row and is not plainly false."""
    node = condition.unnest()
    if isinstance(node, exp.Or):
        parts = list(node.flatten())
        negated = {part.this.unnest() for part in parts if isinstance(part, exp.Not)}
        return any(map(selects_all, parts)) or not negated.isdisjoint(parts)
    if isinstance(node, exp.And):
        return all(map(selects_all, node.flatten()))
    if isinstance(node, exp.EQ | exp.GTE | exp.LTE | exp.NullSafeEQ) and node.left == node.right:
        return not node.find(exp.Placeholder)
    if isinstance(node, exp.Like | exp.ILike) and node.expression.is_string and not node.args.get("negate"):
        return set(node.expression.name) == {"%"}
    return not node.find(exp.Column, exp.Placeholder, exp.Parameter, exp.Query) and _constant(node)


def _constant(node: exp.Expr) -> bool:
    from sqlglot.optimizer.simplify import simplify

    if node.find(exp.Func) or sum(1 for _ in node.walk()) > 20:  # Folding arithmetic can take without limit.
        return True
    value = simplify(node.copy())
    return value not in (exp.false(), exp.null(), exp.Literal.number(0))
