"""Makes a virtual environment with the project's dependencies and a Paddle.

A Paddle that the environment or the calling Python already has is used as it is.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CPU_PADDLE = "paddlepaddle==3.3.1"

_FIND_PADDLE = """
import importlib.util, os
spec = importlib.util.find_spec("paddle")
print(os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else "")
"""
_SITE_PACKAGES = "import sysconfig; print(sysconfig.get_path('purelib'))"
# pip carries a TOML parser for the Pythons that have none.
_REQUIREMENTS = """
import sys
try:
    import tomllib
except ImportError:
    from pip._vendor import tomli as tomllib
project = tomllib.loads(open(sys.argv[1]).read())["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[2:]]
print("\\n".join(sum(extras, project["dependencies"])))
"""


def _ask(python: str | Path, script: str, *arguments: str | Path) -> str:
    return subprocess.check_output([python, "-c", script, *arguments], text=True).strip()


def prepare(folder: Path, extras: list[str], paddle: str | None = None) -> None:
    python = folder / "bin" / "python"
    if not python.exists():
        print(f"creating {folder}", flush=True)
        venv.create(folder, with_pip=True, symlinks=True)
    requirements = _ask(python, _REQUIREMENTS, ROOT / "pyproject.toml", *extras).splitlines()
    if paddle:
        requirements.append(paddle)
    elif not _ask(python, _FIND_PADDLE):
        if site_with_paddle := _ask(sys.executable, _FIND_PADDLE):
            print(f"using the Paddle in {site_with_paddle}", flush=True)
            link = Path(_ask(python, _SITE_PACKAGES)) / "existing-paddle.pth"
            link.write_text(site_with_paddle + "\n")
        else:
            requirements.append(CPU_PADDLE)
    print(f"installing {', '.join(requirements)}", flush=True)
    options = ["--quiet", "--disable-pip-version-check"]
    subprocess.run([python, "-m", "pip", "install", *options, *requirements], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--extra", action="append", default=[], help="from pyproject.toml")
    parser.add_argument("--paddle", help="a requirement to install, whatever is there")
    arguments = parser.parse_args()
    try:
        prepare(arguments.folder, arguments.extra, arguments.paddle)
    except subprocess.CalledProcessError as error:
        sys.exit(
            f"could not prepare {arguments.folder}: a step exited with status {error.returncode}"
        )
