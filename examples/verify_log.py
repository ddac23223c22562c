"""Verifies an export of a log: python3 verify_log.py EXPORT [SEQ:HASH]"""

import hashlib
import json
import sys
from collections.abc import Iterable


def verify(lines: Iterable[str], checkpoint: str | None) -> str:
    """Returns the last entry as SEQ:HASH, or exits with the first fault."""
    seq = 0
    digest = bytes(32)
    unexplained: set[int] = set()
    for seq, line in enumerate(lines, start=1):
        entry = json.loads(line)
        digest = hashlib.sha256(digest + entry["record"].encode()).digest()
        if entry["seq"] != seq or entry["hash"] != digest.hex():
            sys.exit(f"entry {seq} was changed, dropped or reordered")
        record = json.loads(entry["record"])
        unexplained -= set(record.get("blanked", []))
        if entry["detail"] is None:
            unexplained.add(seq)
        elif hashlib.sha256(entry["detail"].encode()).hexdigest() != record["detail_sha256"]:
            sys.exit(f"the detail of entry {seq} was changed")
        if checkpoint == f"{seq}:{digest.hex()}":
            checkpoint = None
    if seq == 0:
        sys.exit("the export is empty")
    if unexplained:
        sys.exit(f"entry {min(unexplained)} has lost its detail, and no redaction accounts for that")
    if checkpoint:
        sys.exit(f"the log does not have the checkpoint {checkpoint}")
    return f"{seq}:{digest.hex()}"


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as export:
        print(verify(export, sys.argv[2] if len(sys.argv) > 2 else None))
