"""How a result shows itself in a notebook and at the prompt."""

import html
from pathlib import Path
from typing import Any

_LONGEST_TEXT = 80
"""Characters: longer texts are notes, which were logged when they arose."""


class Result:
    """What a function of the API returns. Its dataclass needs `repr=False` to keep this `repr`."""

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        raise NotImplementedError

    def _headline(self) -> dict[str, object]:
        """The few attributes to show, by name."""
        return {
            name: value
            for name, value in self.to_dict().items()
            if isinstance(value, int | float | str) and len(str(value)) <= _LONGEST_TEXT
        }

    def __repr__(self) -> str:
        facts = ", ".join(f"{name}={value!r}" for name, value in self._shown().items())
        return f"{type(self).__name__}({facts})"

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{name}</th><td>{html.escape(_for_people(value))}</td></tr>"
            for name, value in self._shown().items()
        )
        return f"<table><caption>{type(self).__name__}</caption>{rows}</table>"

    def _shown(self) -> dict[str, object]:
        shown: dict[str, object] = {}
        for name, value in self._headline().items():
            if isinstance(value, float):
                shown[name] = float(f"{value:.4g}")
            elif isinstance(value, Path):
                shown[name] = str(value)
            elif value is not None:
                shown[name] = value
        return shown


def _for_people(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_for_people(each)}" for name, each in value.items())
    return f"{value:,}" if type(value) is int else str(value)
