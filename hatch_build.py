"""Builds a wheel that installs one name, so that a user's own `models.py` never clashes with ours.

The checkout's folders and commands go under `robustlab/_src/`, and imports of them get that
prefix. An editable install uses the checkout as it is.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Nest(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._copies = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        root, nested = Path(self.root), self.config["nested"]
        ours = re.compile(rf"^(\s*from )(?=({'|'.join(nested)})[. ])", re.MULTILINE)
        for name in [*nested, "robustlab"]:
            prefix = Path() if name == "robustlab" else Path("robustlab/_src")
            for file in [*root.glob(f"{name}.py"), *root.glob(f"{name}/**/*")]:
                if file.is_dir() or "__pycache__" in file.parts:
                    continue
                target, contents = prefix / file.relative_to(root), file.read_bytes()
                if file.suffix == ".py":
                    contents = ours.sub(r"\1robustlab._src.", contents.decode()).encode()
                self._add(build_data, target, contents)
        self._add(build_data, Path("robustlab/_src/__init__.py"), b'"""Private."""\n')

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._copies.cleanup()

    def _add(self, build_data: dict[str, Any], target: Path, contents: bytes) -> None:
        copy = Path(self._copies.name) / target
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(contents)
        build_data["force_include"][str(copy)] = target.as_posix()
