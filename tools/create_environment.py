"""create_environment.py DIRECTORY PIP_ARGUMENT...

Creates a virtual environment that also sees this interpreter's packages, MLIR bindings included, and installs into it.
`venv --system-site-packages` would see only those of the base interpreter.
"""

import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path


def create_environment(directory, pip_arguments):
    venv.create(directory, with_pip=True, symlinks=True)
    site_directory = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    inherited = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    # Its name sorts last, so that this environment's own .pth files take precedence.
    (site_directory / "~inherited.pth").write_text(
        "".join(f"import site; site.addsitedir({path!r})\n" for path in inherited)
    )
    return subprocess.run([directory / "bin" / "python", "-m", "pip", "install", "--quiet", *pip_arguments]).returncode


if __name__ == "__main__":
    sys.exit(create_environment(Path(sys.argv[1]).absolute(), sys.argv[2:]))
