"""The options that a launcher such as `uvx` or `docker run` takes for itself."""

from collections.abc import Collection

Options = list[tuple[str, str]]


def split(words: list[str], takes_value: Collection[str]) -> tuple[Options, list[str]]:
    """The options before the first operand, and the words from there on."""
    options: Options = []
    index = 0
    while index < len(words) and words[index].startswith("-"):
        word, index = words[index], index + 1
        if word == "--":
            break
        name, equals, value = word.partition("=")
        if not word.startswith("--") and name not in takes_value:
            # In a cluster such as -ie, the first letter that takes a value takes the rest of the word.
            at = next((at for at in range(1, len(word)) if f"-{word[at]}" in takes_value), None)
            if at is not None:
                name, value = f"-{word[at]}", word[at + 1 :]
                equals = value
        if name in takes_value and not equals and index < len(words):
            value, index = words[index], index + 1
        options.append((name, value))
    return options, words[index:]


def values(options: Options, *names: str) -> list[str]:
    return [value for name, value in options if name in names]
