"""Teaches schemathesis the media type of tus, and keeps it from asking for two things that look like faults."""

import schemathesis

schemathesis.serializer.alias("application/offset+octet-stream", "application/octet-stream")


@schemathesis.hook
def before_call(_context, case, _options):
    # A tiny quota makes every upload a 507, and a tiny rate makes a snapshot take hours.
    for key in ["quota_bytes", "bytes_per_second"]:
        if isinstance(case.body, dict) and isinstance(case.body.get(key), int) and case.body[key] >= 0:
            case.body[key] = max(case.body[key], 10**9)
