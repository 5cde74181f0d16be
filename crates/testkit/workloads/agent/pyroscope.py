"""Treats a request's series as Pyroscope's distributor does: each by itself.

Its settings are:

    burst       how many bytes of expanded series it takes from one request
    errors      for a service's name, the Connect code with which its series fail
    sequential  whether to stop at the first failure and call it number 0, as before 2.2
"""

import gzip
from pathlib import Path

from decode import Json

STATUSES = {"invalid_argument": 400, "resource_exhausted": 429}


def expanded_size(profile: Json) -> int:
    """At least what it takes as pprof, with names of its own."""
    if "file" in profile:
        return len(gzip.decompress(Path(profile["file"]).read_bytes()))
    locations = [at for sample in profile["samples"] for at in sample["locations"]]
    strings = {text for at in locations for line in at["lines"] for text in line[:2]}
    return len(locations) + sum(len(text) for text in strings)


def push(profiles: list[Json], settings: Json) -> tuple[list[Json], Json]:
    """Returns the series that are kept, and the answer."""
    kept, errors, codes = [], [], []
    room = settings.get("burst", 2 << 20)
    for index, profile in enumerate(profiles):
        labels = profile["labels"]
        service = labels.get("service.name", labels.get("service_name"))
        code = settings.get("errors", {}).get(service)
        room -= expanded_size(profile)
        code = "resource_exhausted" if room < 0 else code
        if not code:
            kept.append(profile)
            continue
        index = 0 if settings.get("sequential") else index
        errors.append(f"push series with index {index} and id x failed: {code}: no")
        codes.append(code)
        if settings.get("sequential"):
            return kept, {"status": 500, "body": errors[0]}
    if not errors:
        return kept, {"status": 200}
    count = f"{len(errors)} errors: " if len(errors) > 1 else ""
    return kept, {
        "status": min(STATUSES.get(code, 500) for code in codes),
        "body": f"failed to make a GRPC request: {count}{'; '.join(errors)}",
        "headers": {"content-type": "text/plain"},
    }
