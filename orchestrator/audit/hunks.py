"""The lines of a unified diff, made only as far as they are read."""

import difflib
from collections.abc import Iterator

MAX_COMPARED = 1000
"""Lines between the first difference and the last. Matching is quadratic, so more are compared a block at a time."""
CONTEXT = 3


def unified(old: list[str], new: list[str]) -> Iterator[str]:
    """Each round skips what is equal, then matches one block from each side."""
    at_old = at_new = 0
    while old[at_old:] != new[at_new:]:
        pairs = enumerate(zip(old[at_old:], new[at_new:], strict=False))
        equal = next((n for n, (a, b) in pairs if a != b), min(len(old) - at_old, len(new) - at_new))
        at_old, at_new = (at + max(equal - CONTEXT, 0) for at in (at_old, at_new))
        left, right = old[at_old : at_old + MAX_COMPARED], new[at_new : at_new + MAX_COMPARED]
        groups = list(difflib.SequenceMatcher(None, left, right).get_grouped_opcodes(CONTEXT))
        if len(groups) > 1 and MAX_COMPARED in (len(left), len(right)):
            groups.pop()  # It may only be where the blocks were cut.
        for group in groups:
            (_, i, _, j, _), (_, _, i_end, _, j_end) = group[0], group[-1]
            yield f"@@ -{at_old + i + (i_end > i)},{i_end - i} +{at_new + j + (j_end > j)},{j_end - j} @@\n"
            for tag, i1, i2, j1, j2 in group:
                yield from ((" " if tag == "equal" else "-") + line for line in left[i1:i2])
                yield from ("+" + line for line in right[j1:j2] if tag != "equal")
        at_old, at_new = at_old + groups[-1][-1][2], at_new + groups[-1][-1][4]
