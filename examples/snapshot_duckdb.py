"""Aggregates a snapshot with DuckDB, and saves its largest image: snapshot_duckdb.py SNAPSHOT OUT"""

import sys
from pathlib import Path

import duckdb


def main() -> None:
    snapshot, out = Path(sys.argv[1]), Path(sys.argv[2])
    duckdb.read_parquet(str(snapshot / "files.parquet")).create_view("files")

    totals = duckdb.execute("""
        SELECT batch_attributes ->> 'policy' AS policy, content_type, count(*), sum(size)
        FROM files GROUP BY ALL ORDER BY ALL""")
    for row in totals.fetchall():
        print(*row, sep="\t")

    # A file's bytes lie unaltered in its pack.
    images = duckdb.execute("""
        SELECT pack, "offset", size FROM files
        WHERE content_type LIKE 'image/%' ORDER BY size DESC LIMIT 1""")
    for pack, offset, size in images.fetchall():
        with (snapshot / pack).open("rb") as file:
            file.seek(offset)
            out.write_bytes(file.read(size))


if __name__ == "__main__":
    main()
