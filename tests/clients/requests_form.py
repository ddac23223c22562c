"""Posts files as a form with requests: URL FILE..."""

import os
import sys
from pathlib import Path

import requests

url, *names = sys.argv[1:]
requests.post(
    url,
    headers={"Authorization": f"Bearer {os.environ['BATCHVAULT_TOKEN']}"},
    data={"owner": "张"},
    files=[("file", (name, Path(name).read_bytes())) for name in names],
    timeout=60,
).raise_for_status()
