"""Stands in for Cinder's storage."""

import sys
import types
from pathlib import Path
from typing import Any

import cinder.tests

# The fake driver imports from this package, whose own code would turn the lab's threads into green ones.
unit = types.ModuleType("cinder.tests.unit")
unit.__path__ = [str(Path(cinder.tests.__file__).with_name("unit"))]
sys.modules[unit.__name__] = unit

from cinder.tests.fake_driver import FakeLoggingVolumeDriver  # noqa: E402


class Diskless(FakeLoggingVolumeDriver):
    """Cinder's fake driver, which here also takes an image without converting it."""

    def clone_image(self, *_args: Any, **_kwargs: Any) -> tuple[None, bool]:
        return None, True
