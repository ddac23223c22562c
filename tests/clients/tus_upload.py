"""Uploads a file with tuspy and prints the upload's URL: ENDPOINT FILE [URL to go on with].

Without a URL it dies half way, in the middle of a request.
"""

import os
import sys

import requests
from tusclient.client import TusClient

endpoint, path, *resumed = sys.argv[1:]
client = TusClient(endpoint, headers={"Authorization": f"Bearer {os.environ['BATCHVAULT_TOKEN']}"})
uploader = client.uploader(path, chunk_size=1_000_000, url=resumed[0] if resumed else None, metadata={"name": path})
if resumed:
    print(uploader.offset)
    uploader.upload()
    sys.exit()

uploader.upload(stop_at=2_000_000)
print(uploader.url, flush=True)
send = requests.patch


def send_half_and_die(url, data, **options):
    def half():
        yield data[: len(data) // 2]
        os._exit(0)

    return send(url, data=half(), **options)


requests.patch = send_half_and_die
uploader.upload()
sys.exit("the upload was not cut off")
