"""`--cluster ADDRESS`: whether a scheduler is there, and whether it and its workers can do our jobs."""

import asyncio
import pkgutil
from concurrent.futures import ThreadPoolExecutor

from distributed import Client, Security
from distributed.core import rpc

import carving
from carving.errors import CarveError

ANSWER_SECONDS = 10
VERSION = "carving:__version__"  # read by a function that any Python has


def check_answers(address: str) -> None:
    """Dask's own client waits for ever on a port that is open and silent."""

    async def kind() -> str:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
            return str((await server.identity())["type"])

    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's thread already has a loop
            found = thread.submit(asyncio.run, asyncio.wait_for(kind(), ANSWER_SECONDS)).result()
        cause = f"that is a {found.lower()}" if found in ("Worker", "Nanny") else None
    except TimeoutError:
        cause = f"no reply in {ANSWER_SECONDS} seconds"
    except Exception as error:  # what listens there may be anything
        cause = str(error).partition("\n")[0][:200].rstrip(".") or type(error).__name__
    if cause:
        raise CarveError(
            f"No Dask scheduler answers at {address} ({cause}). Check the address and, if the scheduler has "
            "TLS, that it starts with tls:// and that Dask's configuration names the certificates."
        )


def check_scheduler(client: Client) -> None:
    try:
        found = client.run_on_scheduler(pkgutil.resolve_name, VERSION)
    except (ImportError, AttributeError):
        found = None
    _check_version("The scheduler", found)


def check_workers(client: Client, addresses: list[str]) -> None:
    for address, found in client.run(
        pkgutil.resolve_name, VERSION, workers=addresses, on_error="return"
    ).items():
        if not isinstance(found, OSError):  # it has gone again
            _check_version(f"The worker {address}", found)


def _check_version(who: str, found: object) -> None:
    if found != carving.__version__:
        has = f"deep-carving {found}" if isinstance(found, str) else "no deep-carving"
        raise CarveError(
            f"{who} has {has}, and this command has {carving.__version__}. Start the scheduler and its "
            "workers from the same installation as the command."
        )
