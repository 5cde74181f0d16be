"""Many tasks each await a slow step and a quick one, over and over. It prints the true totals."""

import asyncio
import collections
import sys
import time

totals = collections.Counter()


async def slow():
    await asyncio.sleep(0.3)


async def quick():
    await asyncio.sleep(0.1)


async def request(delay):
    await asyncio.sleep(delay)
    for _ in range(6):
        for step in (slow, quick):
            start = time.monotonic()
            await step()
            totals[step.__name__] += time.monotonic() - start


async def main(count):
    await asyncio.gather(*(request(0.4 * n / count) for n in range(count)))


asyncio.run(main(int(sys.argv[1])))
for name, seconds in totals.items():
    print(name, int(seconds * 1e6))
