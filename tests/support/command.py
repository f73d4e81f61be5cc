"""Running the installed command as a user would."""

import os
import shutil
import subprocess
import sysconfig

from common import assets

COMMAND = shutil.which("canonical-llama", path=sysconfig.get_path("scripts"))
ENVIRONMENT = {**os.environ, "CANONICAL_LLAMA_CACHE": str(assets.MODELS), "COLUMNS": "120"}


def run(*arguments, stdin=""):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", env=ENVIRONMENT, timeout=300
    )
