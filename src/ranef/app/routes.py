"""The requests that the page makes."""

import time
from importlib import resources
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Request
from fastapi.responses import FileResponse, Response

from ranef import datasets
from ranef.app.desk import Desk
from ranef.app.guards import MAX_UPLOAD
from ranef.app.records import Analysis, Change, Choices, Drawing, Id, Kept, Question, Reading, Title
from ranef.app.slots import read_slots
from ranef.app.store import find, new_id
from ranef.errors import RanefError
from ranef.runtime.files import replacing

router = APIRouter(prefix="/api")
Answer = dict[str, Any]
DOWNLOAD = "application/octet-stream"


async def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


Ours = Annotated[Desk, Depends(_desk)]


@router.post("/session")
def session(request: Request) -> Answer:
    examples = {name: datasets.describe(name) for name in datasets.names()}
    return {"token": request.app.state.keys.token, "examples": examples, "limit": MAX_UPLOAD}


@router.get("/work")
def work(desk: Ours) -> list[Answer]:
    return [
        {
            "id": key,
            "analysis": job.analysis,
            "label": job.label,
            "task": job.task,
            "share": job.share,
            "seconds": time.monotonic() - job.started,
        }
        for key, job in list(desk.jobs.items())
    ]


@router.delete("/work/{ticket}")
def cancel(desk: Ours, ticket: str) -> None:
    if job := desk.jobs.get(ticket):
        job.cancelled.set()


@router.post("/slots")
def slots(formula: Annotated[str, Body(embed=True)]) -> Answer:
    return read_slots(formula)


@router.post("/warm")
def warm(desk: Ours, family: Annotated[str, Body()], bayes: Annotated[bool, Body()]) -> None:
    desk.prepare("model", "warm", family, bayes)


@router.get("/analyses")
def analyses(desk: Ours) -> list[Answer]:
    return desk.store.listing()


@router.post("/analyses")
async def upload(desk: Ours, request: Request, name: str) -> Answer:
    with desk.store.creating(name) as (key, path), replacing(path) as stream:
        async for chunk in request.stream():
            stream.write(chunk)
    return {"id": key}


@router.post("/examples/{name}")
def example(desk: Ours, name: str) -> Answer:
    datasets.describe(name)  # refuses any other name
    with desk.store.creating(f"{name}.csv") as (key, path), replacing(path) as stream:
        stream.write(resources.files(datasets).joinpath(f"{name}.csv").read_bytes())
    return {"id": key}


@router.get("/analyses/{key}")
def analysis(desk: Ours, key: str) -> Analysis:
    return desk.store.read(key)


@router.patch("/analyses/{key}")
def change(desk: Ours, key: str, wanted: Change) -> None:
    with desk.store.changing(key) as own:
        own.name, own.draft = wanted.name or own.name, wanted.draft or own.draft


@router.delete("/analyses/{key}")
def delete(desk: Ours, key: str) -> None:
    desk.cancel_all(key)
    desk.store.delete(key)


@router.get("/analyses/{key}/data")
def data(desk: Ours, key: str) -> FileResponse:
    return FileResponse(desk.store.data(key), media_type=DOWNLOAD)


@router.get("/analyses/{key}/sheets")
def sheets(desk: Ours, key: str) -> Answer:
    return desk.do("table", key, "Reading the file", "sheets", desk.store.data(key))._asdict()


@router.post("/analyses/{key}/preview")
def preview(desk: Ours, key: str, reading: Reading) -> Answer:
    return desk.do(
        "table", key, "Reading the file", "preview", desk.store.data(key), reading
    )._asdict()


@router.post("/analyses/{key}/priors")
def priors(desk: Ours, key: str, choices: Choices) -> Answer:
    return desk.do(
        "table", key, "Finding the priors", "priors", desk.store.data(key), choices
    )._asdict()


@router.post("/analyses/{key}/kaplan-meier")
def kaplan_meier(desk: Ours, key: str, choices: Choices) -> Answer:
    return desk.do(
        "report", key, "Drawing the curves", "kaplan_meier", desk.store.data(key), choices
    )._asdict()


@router.post("/analyses/{key}/models")
def run(desk: Ours, key: str, choices: Choices) -> Kept:
    """The model is kept even if the page has gone."""
    model, label = new_id(), "Sampling the model" if choices.bayes else "Fitting the model"
    found, warnings = desk.do(
        "model",
        key,
        label,
        "run",
        desk.store.data(key),
        choices,
        desk.store.folder(key) / f"{model}.ranef",
    )
    notes = found.pop("notes")
    with desk.store.changing(key) as own:
        names = (
            f"Model {number}" for number in range(len(own.models) + 1, 2 * len(own.models) + 2)
        )
        name = next(name for name in names if all(name != other.name for other in own.models))
        own.models.append(
            Kept(
                id=model,
                name=name,
                choices=choices,
                warnings=[w for w in warnings if w not in notes],
                **found,
            )
        )
    return own.models[-1]


@router.patch("/analyses/{key}/models/{model}")
def rename(desk: Ours, key: str, model: str, name: Annotated[Title, Body(embed=True)]) -> None:
    with desk.store.changing(key) as own:
        find(own, model).name = name


@router.delete("/analyses/{key}/models/{model}")
def forget(desk: Ours, key: str, model: str) -> None:
    with desk.store.changing(key) as own:
        own.models.remove(kept := find(own, model))
        own.compared = [other for other in own.compared if other != model]
    for suffix in (".ranef", ".html", ".docx"):
        desk.store.model_file(key, kept, suffix).unlink(missing_ok=True)


@router.post("/analyses/{key}/models/{model}/predict")
def predict(desk: Ours, key: str, model: str, question: Question) -> Answer:
    saved = desk.store.model_file(key, find(desk.store.read(key), model))
    done = desk.do("model", key, "Predicting", "predict", saved, question)
    with desk.store.changing(key) as own:
        find(own, model).question = question
    return done._asdict()


@router.post("/analyses/{key}/models/{model}/plot")
def plot(desk: Ours, key: str, model: str, drawing: Drawing) -> Answer:
    kept = find(desk.store.read(key), model)
    saved, path = desk.store.model_file(key, kept), desk.store.data(key)
    return desk.do("report", key, "Drawing", "plot", saved, drawing, kept, path)._asdict()


@router.post("/analyses/{key}/compare")
def compare(
    desk: Ours, key: str, models: Annotated[list[Id], Body(embed=True, max_length=20)]
) -> Answer:
    if len(chosen := [find(desk.store.read(key), own) for own in models]) < 2:
        raise RanefError("Choose at least two models to compare.")
    paths = [desk.store.model_file(key, own) for own in chosen]
    done = desk.do(
        "report", key, "Comparing the models", "compare", paths, [own.name for own in chosen]
    )
    with desk.store.changing(key) as analysis:
        analysis.compared = models if "tests" in done.value else []
    return done._asdict()


@router.get("/analyses/{key}/models/{model}/{kind}")
def download(
    desk: Ours, key: str, model: str, kind: Literal["html", "docx", "ranef", "py"]
) -> Response:
    analysis, store = desk.store.read(key), desk.store
    kept = find(analysis, model)
    if kind == "py":
        chosen = (
            [find(analysis, own) for own in analysis.compared]
            if model in analysis.compared
            else [kept]
        )
        models = [(store.model_file(key, own), own) for own in chosen]
        return Response(
            desk.do(
                "report", key, "Writing the script", "script", models, analysis.file_name
            ).value,
            media_type=DOWNLOAD,
        )
    if not (path := store.model_file(key, kept, f".{kind}")).is_file():
        desk.do(
            "report",
            key,
            "Writing the report",
            "report",
            store.model_file(key, kept),
            kept,
            analysis.file_name,
            path,
        )
    return FileResponse(path, media_type=DOWNLOAD)
