"""What every operation stands on: a driver, and the ways to read a call's result."""

from typing import Any, Self, TypeVar

from trunkline import records
from trunkline.client import calls
from trunkline.client.drivers import Columns, columns_of
from trunkline.client.drivers.sources import AsyncSource, driver_for_async

R = TypeVar("R", bound=records.Record)


class AsyncBase:
    def __init__(self, source: AsyncSource) -> None:
        self._driver = driver_for_async(source)

    async def close(self) -> None:
        """Close the connections that this client opened. A borrowed one is left as it is."""
        await self._driver.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _rows(self, select: str, function: str, **arguments: Any) -> list[Any]:
        return await self._driver.run(*calls.build(select, function, arguments))

    async def _value(self, function: str, select: str = calls.VALUE, **arguments: Any) -> Any:
        return (await self._driver.run(*calls.build(select, function, arguments)))[0][0]

    async def _records(self, record: type[R], function: str, **arguments: Any) -> list[R]:
        call = calls.build(calls.select_record(record), function, arguments, columns_of(record))
        return calls.read_records(record, await self._driver.run(*call))

    async def _typed_rows(self, columns: Columns, function: str, **arguments: Any) -> list[Any]:
        return await self._driver.run(*calls.build(calls.ROWS, function, arguments, columns))
