"""Under Wine 8, asyncio's default loop can miss a wake-up from another thread, and Zarr then hangs."""

import asyncio

asyncio.set_event_loop_policy(asyncio.WindowsSelectorEventLoopPolicy())
