"""Reading the commands out of the files in deploy/."""

import re
import shlex

from tests.support import ROOT


def read_unit_command(unit_name, directory):
    """Return the arguments of ExecStart, with the unit's directories replaced by `directory`."""
    unit = (ROOT / "deploy" / unit_name).read_text().replace("\\\n", " ")
    (command,) = re.findall(r"^ExecStart=(.*)", unit, re.M)
    for pattern in ("%S", "${CREDENTIALS_DIRECTORY}", "/etc/streamverify"):
        command = command.replace(pattern, str(directory))
    return shlex.split(command)[1:]
