import json
from pathlib import Path

DIRECTORY = Path(__file__).parent


def load_cases(name):
    return [json.loads(line) for line in (DIRECTORY / f"{name}.jsonl").read_bytes().splitlines()]
