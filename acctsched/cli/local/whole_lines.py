"""A worker imports this so that `print` writes whole lines, which its processes cannot mix up."""

import io
import sys

if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(line_buffering=True, write_through=False)
