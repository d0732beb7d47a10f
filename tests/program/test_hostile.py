import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.program import hostile


@pytest.mark.slow
def test_every_hostile_program_is_refused_under_a_cap_on_time_and_memory():
    output = subprocess.check_output([sys.executable, "-m", "tests.program.hostile"], cwd=Path(__file__).parents[2])
    kinds = {text: kind for text, kind, *_ in map(json.loads, output.splitlines())}
    assert [text for text, kind in kinds.items() if kind is None] == []
    assert {kinds[text] for text in hostile.programs(hostile.ENDLESS)} == {"LimitError"}
