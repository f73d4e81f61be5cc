"""Running the installed command as a user would."""

import os
import shutil
import subprocess
import sysconfig

from common import assets

COMMAND = shutil.which("canonical-llama", path=sysconfig.get_path("scripts"))
ENVIRONMENT = {**os.environ, "CANONICAL_LLAMA_CACHE": str(assets.MODELS), "COLUMNS": "120"}


def run(*arguments, stdin=""):
    """Input goes as bytes, since Windows would change its line ends."""
    result = subprocess.run(
        [COMMAND, *map(str, arguments)],
        input=stdin.encode(),
        capture_output=True,
        env=ENVIRONMENT,
        timeout=300,
    )
    result.stdout, result.stderr = (
        output.decode().replace(os.linesep, "\n") for output in (result.stdout, result.stderr)
    )
    return result
