"""The web application. Its worker runs in the same process."""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from jobs import create_worker
from models import Order, OrderPlaced, invoices, url_of, webhooks
from trunkline import AsyncClient


class NewOrder(BaseModel):
    reference: str = Field(pattern=r"^[A-Za-z0-9_-]{1,50}$")
    customer: str = Field(pattern=r"^[\w.+-]+@[\w.-]+$", max_length=200)
    cents: int = Field(ge=0, lt=2**31)


def create_app() -> FastAPI:
    dsn = os.environ["TRUNKLINE_DSN"]
    engine = create_async_engine(url_of(dsn))
    sessions = async_sessionmaker(engine)
    worker = create_worker(dsn, sessions)

    @asynccontextmanager
    async def lifespan(app: FastAPI):
        async with worker:
            yield
        await engine.dispose()

    app = FastAPI(lifespan=lifespan)
    app.state.engine, app.state.worker = engine, worker

    @app.post("/orders", status_code=201)
    async def place_order(new: NewOrder) -> NewOrder:
        placed = OrderPlaced(**new.model_dump())
        try:
            async with sessions.begin() as session:  # the order and both messages, or none
                session.add(Order(**new.model_dump()))
                client = AsyncClient(session)
                await client.send(invoices, placed)
                await client.send(webhooks, placed, key=new.customer)  # in order for each customer
        except IntegrityError:
            raise HTTPException(409, "An order has that reference already.") from None
        return new

    @app.get("/orders/{reference}")
    async def show_order(reference: str) -> dict[str, bool]:
        async with sessions() as session:
            if not (order := await session.get(Order, reference)):
                raise HTTPException(404)
            return {"invoiced": bool(order.invoiced_at), "announced": bool(order.announced_at)}

    return app
