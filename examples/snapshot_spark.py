"""Aggregates a snapshot with PySpark, and reads every image on the workers: snapshot_spark.py SNAPSHOT

Every worker must see the snapshot under the same path.
"""

import hashlib
import sys
from pathlib import Path

from pyspark.sql import Row, SparkSession, functions


def main() -> None:
    snapshot = Path(sys.argv[1]).resolve()
    spark = SparkSession.builder.appName("batchvault").getOrCreate()
    files = spark.read.parquet(str(snapshot / "files.parquet"))

    policy = functions.get_json_object("batch_attributes", "$.policy").alias("policy")
    files.groupBy(policy, "content_type").agg(functions.count("*"), functions.sum("size")).show()

    def digest(image: Row) -> tuple[str, str, str]:
        with (snapshot / image.pack).open("rb") as pack:
            pack.seek(image.offset)
            return image.batch, image.name, hashlib.sha256(pack.read(image.size)).hexdigest()

    images = files.where(files.content_type.startswith("image/")).select("batch", "name", "pack", "offset", "size")
    for found in images.rdd.map(digest).take(20):
        print(*found, sep="\t")


if __name__ == "__main__":
    main()
