"""Builds, encodes and decodes many small objects."""

import json

for _ in range(30):
    rows = [{"id": n, "name": f"row {n}", "tags": [n / 2, n]} for n in range(50_000)]
    rows = json.loads(json.dumps(rows))
