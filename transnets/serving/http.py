"""The HTTP interface, as a FastAPI application."""

import asyncio
import gc
import secrets
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from importlib.metadata import version
from ipaddress import ip_address
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram, generate_latest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from transnets.errors import UserError, printable
from transnets.progress import say
from transnets.serving.live import Answer, Busy, LiveModel
from transnets.serving.recommender import Prediction, Recommender
from transnets.stored import Damaged

MOST_BYTES = 1 << 20  # in a request's body
OPEN = {"/healthz", "/docs", "/openapi.json"}  # they tell nothing of the data, so they need no token
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 1, 2.5)

Whole = BeforeValidator(
    lambda value: int(value) if isinstance(value, float) and value.is_integer() else value
)
Id = Annotated[str, Field(min_length=1, max_length=1000), Whole]
Ids = Annotated[list[Id], Field(max_length=10_000)]
Value = Annotated[str, Field(max_length=200)]
Text = Annotated[str, Field(max_length=50_000)]
Filter = Value | Annotated[list[Value], Field(max_length=200)] | dict[Literal["min", "max"], float]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Review(Body):
    item_id: Id
    rating: float | None = None
    text: Text | None = None
    time: datetime | None = None


class ListRequest(Body):
    k: int = Field(10, ge=1, le=1000)
    candidates: Ids | None = None
    exclude: Ids | None = None
    where: dict[Value, Filter] | None = Field(None, max_length=20, description="Filters on the catalogue")


class Asker(Body):
    user_id: Id | None = None
    history: list[Id | Review] | None = Field(
        None, max_length=1000, description="Items just seen or reviewed, oldest first"
    )

    @model_validator(mode="after")
    def _someone(self) -> Self:
        if self.user_id is None and self.history is None:
            raise ValueError("give user_id or history")
        return self

    def events(self) -> Any:
        if not self.history or all(isinstance(event, str) for event in self.history):
            return self.history
        reviews = (Review(item_id=event) if isinstance(event, str) else event for event in self.history)
        schema = pa.schema(
            {"item_id": "string", "rating": "double", "text": "string", "time": pa.timestamp("s", "UTC")}
        )
        return pa.Table.from_pylist([dict(review) for review in reviews], schema)


class RecommendRequest(ListRequest, Asker):
    by: Literal["choice", "rating"] | None = None
    repeats: bool = False
    why: bool = False

    @model_validator(mode="after")
    def _brief(self) -> Self:
        if self.why and self.k > 100:
            raise ValueError("k can be at most 100 with why")
        return self


class SimilarRequest(ListRequest):
    item_id: Id


class SearchRequest(ListRequest):
    text: Text


class PredictRequest(Asker):
    item_id: Id | Ids


class ExplainRequest(Asker):
    item_id: Id
    k: int = Field(3, ge=1, le=100)


class Item(BaseModel, extra="allow"):
    item_id: str
    score: float | None = Field(description="Orders one list. It is null for a candidate that is unknown.")


class ItemList(BaseModel):
    items: list[Item]
    model: str = Field(description="The version of the model that answered")


def recommend(model: Recommender, requests: Sequence[RecommendRequest]) -> list[Any]:
    """They differ only in their users."""
    first, users = requests[0], [(request.user_id or "").strip() for request in requests]
    options = {name: getattr(first, name) for name in (*ListRequest.model_fields, "by", "repeats", "why")}
    lists: dict[str, list[Any]] = {user: [] for user in users}
    for row in model.recommend(pa.array(list(lists)), history=first.events(), **options).to_pylist():
        lists[row.pop("user_id")].append(row)
    return [{"items": lists[user]} for user in users]


def similar(model: Recommender, requests: Sequence[SimilarRequest]) -> list[Any]:
    options = dict(requests[0])
    return [
        {"items": model.similar(options.pop("item_id"), **options).drop_columns("similar_to").to_pylist()}
    ]


def search(model: Recommender, requests: Sequence[SearchRequest]) -> list[Any]:
    options = dict(requests[0])
    return [{"items": model.search(options.pop("text"), **options).drop_columns("text").to_pylist()}]


def predict(model: Recommender, requests: Sequence[PredictRequest]) -> list[Any]:
    found = model.predict(requests[0].user_id or "", requests[0].item_id, history=requests[0].events())
    return [
        found._asdict()
        if isinstance(found, Prediction)
        else {"items": found.drop_columns("user_id").to_pylist()}
    ]


def explain(model: Recommender, requests: Sequence[ExplainRequest]) -> list[Any]:
    request = requests[0]
    result: dict[str, Any] = {"reasons": [], "reviews": []}
    if model.predictor.ranks:
        reasons = model.reasons(request.user_id, request.item_id, request.k, history=request.events())
        result["reasons"] = reasons.drop_columns("item_id").to_pylist()
    if model.predictor.explains:
        reviews = model.explain(request.user_id or "", request.item_id, k=request.k)
        result["reviews"] = reviews.drop_columns(["user_id", "item_id"]).to_pylist()
    return [result]


class Gate:
    """Before the application: the token, the body's size, and the clock."""

    def __init__(self, app: ASGIApp, token: str | None, seconds: Histogram) -> None:
        self._app, self._seconds = app, seconds
        self._expected = token and f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, body, app = time.perf_counter(), b"", self._app
        given = dict(scope["headers"]).get(b"authorization", b"")
        if self._expected and scope["path"] not in OPEN and not secrets.compare_digest(given, self._expected):
            app = JSONResponse(
                {"detail": "Authorization needs Bearer and the token"}, 401, {"WWW-Authenticate": "Bearer"}
            )
        else:
            while len(body) <= MOST_BYTES:
                body += (message := await receive()).get("body", b"")
                if not message.get("more_body"):
                    break
            if len(body) > MOST_BYTES:
                app = JSONResponse({"detail": f"body is larger than {MOST_BYTES:,} bytes"}, 413)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                path = scope["path"] if "route" in scope else "other"
                self._seconds.labels(path, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        await app(scope, replay, timed)


def create_app(run: str, token: str | None = None, allow_model: str | None = None) -> FastAPI:
    """`run` is a run, a link to one, or a folder of runs. It is watched for a newer one."""
    live, registry = LiveModel(run, allow_model), CollectorRegistry()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(live.watch())
        yield
        watching.cancel()

    app = FastAPI(title="TransNets", version=version("transnets"), lifespan=lifespan, redoc_url=None)
    app.state.live = live
    seconds = Histogram(
        "transnets_request_seconds", "Time to answer", ["path", "status"], registry=registry, buckets=BUCKETS
    )
    Gauge("transnets_failed_loads", "Newer runs that could not be loaded", registry=registry).set_function(
        lambda: live.failed_loads
    )
    app.add_middleware(Gate, token=token, seconds=seconds)

    async def ask(answer: Answer, request: Body, alike: Any = None) -> Response:
        result, model = await live.ask(answer, request, alike)
        return JSONResponse(result | {"model": model})

    @app.post("/recommend", response_model=ItemList, summary="The best items for a user, or after a history")
    async def post_recommend(request: RecommendRequest) -> Response:
        plain = request.model_fields_set <= {"user_id", "k"}
        return await ask(recommend, request, request.k if plain else None)

    @app.post("/similar", response_model=ItemList, summary="The items most like one item")
    async def post_similar(request: SimilarRequest) -> Response:
        return await ask(similar, request)

    @app.post("/search", response_model=ItemList, summary="The items that best match a typed wish")
    async def post_search(request: SearchRequest) -> Response:
        return await ask(search, request)

    @app.post("/predict", summary="A user's rating of one item, or of several")
    async def post_predict(request: PredictRequest) -> Response:
        return await ask(predict, request)

    @app.post("/explain", summary="The user's items that lead to an item, and its most helpful reviews")
    async def post_explain(request: ExplainRequest) -> Response:
        return await ask(explain, request)

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok", "model": live.model.version}

    @app.get("/metrics", summary="For Prometheus")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(Busy)
    async def busy(*_: Any) -> Response:
        return JSONResponse({"detail": "too many requests are waiting"}, 503, {"Retry-After": "1"})

    @app.exception_handler(UserError)
    async def refused(_: Request, error: UserError) -> Response:
        return JSONResponse({"detail": str(error)}, 500 if isinstance(error, Damaged) else 422)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        """The input is not echoed: it may be large, or be no valid JSON."""
        faults = (
            f"{'.'.join(map(str, each['loc'][1:])) or 'body'}: {each['msg']}" for each in error.errors()[:5]
        )
        return JSONResponse({"detail": printable("; ".join(faults))[:1000]}, 422)

    return app


def serve(run: str, host: str, port: int, token: str | None, allow_model: str | None) -> None:
    if not token and not _is_loopback(host):
        raise UserError(
            f"--host {host} can be reached from other machines, so it needs a token: set TRANSNETS_TOKEN"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error}") from None
    with listener:
        app = create_app(run, token, allow_model)
        name = f"[{host}]" if ":" in host else host
        if not token:  # a web page must not reach it under a name of its own that leads to loopback
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", name])
        gc.freeze()  # or a full collection would stall the answers for a tenth of a second
        say(f"Serving {run} at http://{name}:{listener.getsockname()[1]}")
        uvicorn.Server(uvicorn.Config(app, access_log=False)).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
