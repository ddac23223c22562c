"""Stores a folder as a batch and downloads it again: client.py FOLDER OUT"""

import hashlib
import json
import os
import sys
import tarfile
from pathlib import Path

import requests

SERVER = os.environ.get("BATCHVAULT_URL", "http://127.0.0.1:8080")
BATCH = f"{SERVER}/v1/collections/claims/batches/CL-2026-0042"


def checked(response: requests.Response) -> requests.Response:
    if not response.ok:
        sys.exit(response.json()["detail"])
    return response


def upload(session: requests.Session, folder: Path) -> int:
    """Returns the version. requests builds the form in memory, so send large videos by tus."""
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    manifest = {
        "attributes": {"policy": "P-1881"},
        "files": {name: {"sha256": hashlib.sha256(content).hexdigest()} for name, content in files.items()},
    }
    parts = [("file", (name, content)) for name, content in files.items()]
    batch = checked(session.post(BATCH, data={"manifest": json.dumps(manifest)}, files=parts)).json()
    return int(batch["version"])


def download(session: requests.Session, version: int, out: Path) -> None:
    response = checked(session.get(f"{BATCH}/archive?format=tar&version={version}", stream=True))
    with tarfile.open(fileobj=response.raw, mode="r|") as archive:
        # The server's entries are plain files with relative names.
        archive.extractall(out)


def main() -> None:
    with requests.Session() as session:
        session.headers["Authorization"] = f"Bearer {os.environ['BATCHVAULT_TOKEN']}"
        download(session, upload(session, Path(sys.argv[1])), Path(sys.argv[2]))


if __name__ == "__main__":
    main()
