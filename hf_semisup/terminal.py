"""Progress bars that show on a terminal, and stay out of log files."""

import shutil
import sys
from typing import Any

from tqdm.auto import tqdm


def progress_bar(*args: Any, is_hidden: bool = False, **options: Any) -> Any:
    """Takes tqdm's arguments. `accelerate launch` pipes standard error, so standard output tells of a terminal too."""
    is_shown = not is_hidden and (sys.stdout.isatty() or sys.stderr.isatty() or "ipykernel" in sys.modules)
    width = None if "ipykernel" in sys.modules else shutil.get_terminal_size().columns - 1
    return tqdm(*args, disable=not is_shown, leave=False, ncols=width, **options)
