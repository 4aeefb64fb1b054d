"""Run the quick tests on the oldest version that the package declares of each dependency.

python -m recipes.oldest      builds an environment under runs/oldest; other arguments go to pytest
"""

import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def oldest() -> list[str]:
    """Each requirement that has a lower bound, held to that release."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [
        f"{requirement.name}=={bound.version}"
        for requirement in map(Requirement, declared)
        for bound in requirement.specifier
        if bound.operator == ">="
    ]


def main() -> None:
    folder = ROOT / "runs" / "oldest"
    python, pins = folder / "bin" / "python", oldest()
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = [python, "-m", "pip", "install", "-q"]
    # torch goes in first, so that no other package chooses a build of it.
    subprocess.run([*install, *(pin for pin in pins if pin.startswith("torch"))], check=True)
    subprocess.run([*install, *pins, "-e", ROOT, "pytest-xdist", "hypothesis"], check=True)
    tests = subprocess.run([python, "-m", "pytest", "-m", "not slow", *sys.argv[1:]], cwd=ROOT)
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
