"""`tianshou-ext` with all products in float32, as on a processor that has no bfloat16."""

import sys
from unittest.mock import patch

from tianshou_ext.cli import main

if __name__ == "__main__":
    with patch("tianshou_ext.core.backend.WIDE", None):
        sys.exit(main())
