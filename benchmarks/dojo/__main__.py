"""Runs `measure` in an environment that has `agentdojo`, which the first run installs under .bench/."""

import subprocess
import sys

from benchmarks import environments

if __name__ == "__main__":
    command = [environments.python("agentdojo"), "-m", "benchmarks.dojo.measure", *sys.argv[1:]]
    sys.exit(subprocess.call(command, cwd=environments.ROOT, env=environments.VARIABLES))
