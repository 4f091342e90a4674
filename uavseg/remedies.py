"""Rewords the remedies in messages for a pipeline or REST, which have no command-line options.

The library words a remedy as the command line takes it, such as `--set keep_borders=true`. A whole command in
backticks is left as it is, since it is meant for a shell wherever it is printed.
"""

import re
from collections.abc import Callable, Mapping

# Options that are shorthand for a setting.
_SHORTHANDS = {
    "--skip-bad": "--set skip_bad=true",
    "--format ": "--set format=",
    "--count '": "--set count='",
}
_COMMAND = re.compile(r"(`uavseg [^`]*`)")
_SETTING = re.compile(r"--set (\w+)=('[^']*'|\S*?)(?=[.,;:]?(?:[\s<]|$))")


def reword(text: str, setting: Callable[[str, str], str], options: Mapping[str, str]) -> str:
    """Return `text` in another interface's terms.

    `setting` words a key with its value, and `options` holds the words for options such as `--out`.
    """
    patterns = _SHORTHANDS | {rf"{option}\b": words for option, words in options.items()}
    pieces = _COMMAND.split(text)
    for position in range(0, len(pieces), 2):
        piece = pieces[position]
        for option, words in patterns.items():
            piece = re.sub(rf"(?<= ){option}", words, piece)
        pieces[position] = _SETTING.sub(lambda match: setting(match[1], match[2]), piece)
    return "".join(pieces)
