"""Another commit's source, to measure against."""

import subprocess
import sys
from pathlib import Path

from tests.support.processes import ROOT


def source_of(commit: str, directory: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x"], cwd=directory, input=archive.stdout, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", directory / "src"], check=True)
    return directory / "src"
