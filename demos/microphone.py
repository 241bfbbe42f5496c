"""Enrol by talking, then watch the dashboard name you: python demos/microphone.py NAME...

The profiles go into a temporary store, which is deleted at the end.
"""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

with tempfile.TemporaryDirectory() as directory, suppress(KeyboardInterrupt):

    def run_command(*arguments):
        store = ("--store", Path(directory, "demo.db"))
        if code := subprocess.call([sys.executable, "-m", "streamverify", *arguments, *store]):
            sys.exit(code)

    for name in sys.argv[1:] or ["you"]:
        input(f"Press Enter to enrol {name}, then talk for about half a minute. ")
        run_command("enroll", name)
    print("Now talk, alone or with others. Ctrl-C stops.")
    run_command("listen")
