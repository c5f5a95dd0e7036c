"""A bound on the work of judging one call, during which other calls wait.

It counts work and not time, so the answer is the same on every machine.
"""

from dataclasses import dataclass

MAX_BYTES = 64 << 10
"""Of all the text parsed for one call. A model seldom writes a quarter of that at once."""
MAX_EXPANDED = 1 << 20
"""Characters in all the words and outputs, which variables and braces multiply."""
MAX_STEPS = 6000
"""A step is the work of one statement or word, counting loops and nested scripts. A line of a script is about 15."""
CHARACTERS_A_STEP = 64
"""For text that is searched and not parsed."""


class TooComplex(Exception):
    """A limit of size or nesting was passed. The message says which."""


@dataclass(slots=True)
class Budget:
    steps: int = 0
    parsed: int = 0
    expanded: int = 0

    @property
    def is_spent(self) -> bool:
        return self.steps > MAX_STEPS or self.parsed > MAX_BYTES or self.expanded > MAX_EXPANDED

    def spend(self, steps: int = 0, *, parsed: int = 0, expanded: int = 0) -> None:
        self.steps += steps
        self.parsed += parsed
        self.expanded += expanded
        if self.is_spent:
            raise TooComplex("the command is too long to check")
