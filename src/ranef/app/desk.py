"""The analyses, the workers, and the jobs that are under way."""

from contextlib import suppress
from threading import Thread
from typing import Literal

from ranef.app.store import Store, new_id
from ranef.app.workers import Done, Job, Worker
from ranef.errors import RanefError

Role = Literal["table", "model", "report"]
"""A worker each, so that neither a preview nor a fit waits for a report."""


class Desk:
    def __init__(self, store: Store) -> None:
        self.store, self.jobs = store, dict[str, Job]()
        self._workers = {role: Worker() for role in ("table", "model", "report")}
        self.prepare("table", "warm_reading")
        self.prepare("model", "warm", "gaussian", False)
        self.prepare("report", "import_plots")

    def do(self, role: Role, key: str, label: str, task: str, *arguments: object) -> Done:
        """Messages name the user's own file, and no place on the server."""
        path, name = self.store.data(key), self.store.read(key).file_name
        self.jobs[ticket := new_id()] = job = Job(label, key)
        try:
            return self._workers[role].run(job, task, *arguments)
        except RanefError as error:
            root = repr(str(self.store.root))[1:-1]
            error.args = (str(error).replace(repr(str(path)), repr(name)).replace(root, "..."),)
            raise
        finally:
            del self.jobs[ticket]

    def prepare(self, role: Role, task: str, *arguments: object) -> None:
        """In the background, while the user is still choosing."""

        def work() -> None:
            with suppress(RanefError):
                self._workers[role].run(Job(task), task, *arguments)

        Thread(target=work, daemon=True).start()

    def cancel_all(self, key: str | None = None) -> None:
        for job in list(self.jobs.values()):
            if key in (None, job.analysis):
                job.cancelled.set()

    def close(self) -> None:
        self.cancel_all()
        for worker in self._workers.values():
            worker.close()
