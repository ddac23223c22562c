"""Teaches schemathesis the media type of tus, leads it to things that exist, and keeps it from asking for two things
that look like faults."""

import itertools
import os

import requests
import schemathesis

schemathesis.serializer.alias("application/offset+octet-stream", "application/octet-stream")

calls = itertools.count()


def existing(route, collection):
    """Makes what a route is about, and returns the parameters of its path."""

    def call(method, path, headers=None, **options):
        url = f"{os.environ['BATCHVAULT_URL']}/v1/collections/{collection}/{path}"
        headers = {"Authorization": f"Bearer {os.environ['BATCHVAULT_TOKEN']}", **(headers or {})}
        response = requests.request(method, url, headers=headers, timeout=60, **options)
        response.raise_for_status()
        return response

    call("PUT", "batches/b/files/a.txt", data="text")
    found = {"collection": collection, "batch": "b", "name": "a.txt", "kind": "ocr"}
    if "/annotations/" in route:
        call("PUT", "batches/b/annotations/ocr/a.txt", json={"text": "read"})
    elif "/trash/" in route:
        call("DELETE", "batches/b")
        found["id"] = call("GET", "trash").json()["items"][0]["id"]
    elif "/uploads/" in route:
        created = call("POST", "uploads", {"Tus-Resumable": "1.0.0", "Upload-Length": "100"})
        found["id"] = created.headers["Location"].rsplit("/", 1)[1]
    return found


@schemathesis.hook
def before_call(_context, case, _options):
    number = next(calls)
    if number % 2 and ("{batch}" in case.path or "{id}" in case.path):
        # Each gets a new collection, since generated requests give the known ones a policy.
        found = existing(case.path, f"stocked-{number}")
        case.path_parameters = {name: found[name] for name in case.path_parameters}
    # A tiny quota makes every upload a 507, and a tiny rate makes a snapshot take hours.
    for key in ["quota_bytes", "bytes_per_second"]:
        if isinstance(case.body, dict) and isinstance(case.body.get(key), int) and case.body[key] >= 0:
            case.body[key] = max(case.body[key], 10**9)
