"""Mirrors a collection's attributes into SQLite, from the feed: mirror.py COLLECTION DATABASE [--once]"""

import os
import sqlite3
import sys
from typing import Any
from urllib.parse import quote

import requests

SERVER = os.environ.get("BATCHVAULT_URL", "http://127.0.0.1:8080")
SCHEMA = """
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS batches (batch TEXT PRIMARY KEY, version INTEGER, attributes TEXT);
    CREATE TABLE IF NOT EXISTS place (epoch TEXT, last_seq INTEGER);
"""


def copy(database: sqlite3.Connection, session: requests.Session, collection: str, batch: str) -> None:
    """Takes the batch as it is now, whatever the change was. So a repeat does no harm, and a redaction arrives too."""
    answer = session.get(f"{collection}/batches/{quote(batch, safe='')}", params={"limit": 1}, timeout=60)
    database.execute("DELETE FROM batches WHERE batch = ?", [batch])
    if answer.status_code != 404:
        answer.raise_for_status()
        # SQLite takes the answer apart, since Python would round a long number.
        row = "?1, json_extract(?2, '$.version'), json_extract(?2, '$.attributes')"
        database.execute(f"INSERT INTO batches VALUES ({row})", [batch, answer.content.decode()])


def step(database: sqlite3.Connection, session: requests.Session, collection: str, wait: int) -> bool:
    """Applies one page of the feed, and tells whether there may be more."""
    epoch, after = database.execute("SELECT * FROM place").fetchone() or (None, 0)
    query: dict[str, Any] = {"after": after, "epoch": epoch, "wait": wait, "limit": 1000}
    answer = session.get(f"{collection}/changes", params=query, timeout=wait + 60)
    # The rows and the place change in one transaction, so a crash loses nothing.
    with database:
        database.execute("DELETE FROM place")
        if answer.status_code == 409:
            print("the archive has been restored; starting again", file=sys.stderr)
            database.execute("DELETE FROM batches")
            return True
        answer.raise_for_status()
        page = answer.json()
        for batch in {item["batch"] for item in page["items"]} - {None}:
            copy(database, session, collection, batch)
        database.execute("INSERT INTO place VALUES (?, ?)", [page["epoch"], page["last_seq"]])
    return bool(page["items"])


def main(collection: str, path: str, *flags: str) -> None:
    follows = "--once" not in flags
    database = sqlite3.connect(path)
    database.executescript(SCHEMA)
    session = requests.Session()
    session.headers["Authorization"] = f"Bearer {os.environ['BATCHVAULT_TOKEN']}"
    while step(database, session, f"{SERVER}/v1/collections/{collection}", wait=30 if follows else 0) or follows:
        pass


if __name__ == "__main__":
    main(*sys.argv[1:])
