"""The memory of this process."""

import re
from pathlib import Path


def own_memory(field: str) -> int:
    """Bytes: "VmRSS" are resident now, "VmHWM" were at the peak, and "RssFile" come from files."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024
