"""An object that lives in a process of its own, and answers calls in order."""

import atexit
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from operator import attrgetter
from typing import Any

import torch

from lit_rl.core.random_state import seed_random_state
from lit_rl.envs.opengl import forbid_drawing, mesa_is_running
from lit_rl.errors import RunError, SetupError

SECONDS_TO_CLOSE = 3

_open_pipes: set[Connection] = set()


class Worker:
    """Builds `make()` in a forked process, which so knows what the user's script has defined.

    Any failure becomes a `RunError` that begins with `name`, and ends the process. A `fresh` one runs a
    new interpreter, which has loaded no library yet and must be able to import `make`.
    """

    def __init__(
        self, name: str, make: Callable[[], Any], timeout: float | None = None, fresh: bool = False
    ) -> None:
        self.name, self.timeout = name, timeout
        self.pipe, theirs = multiprocessing.Pipe()
        _open_pipes.add(self.pipe)
        self.process = _fork(_serve_afresh if fresh else _serve, make, theirs, os.getpid())
        theirs.close()
        atexit.register(self.close)

    def send(self, method: str, *arguments: Any) -> None:
        """Calls a method, or reads an attribute. Each call owes one `receive`."""
        with suppress(OSError):  # `receive` says why, after any answers that came before
            self.pipe.send_bytes(pickle.dumps((method, arguments)))

    def seed(self, seed: int) -> None:
        """Seeds its global generators, which are otherwise the same in every forked process."""
        self.send("", seed)

    def receive(self) -> Any:
        try:
            if self.timeout is not None and not self.pipe.poll(self.timeout):
                self.process.kill()
                raise RunError(f"{self.name} hung: it gave no answer in {self.timeout:g} s.")
            answer = pickle.loads(self.pipe.recv_bytes())
        except EOFError, OSError:
            self.close()
            raise RunError(f"{self.name} died with exit code {self.process.exitcode}.") from None
        if isinstance(answer, SetupError):
            raise answer
        if isinstance(answer, RunError):
            raise type(answer)(f"{self.name} failed: {answer}")
        return answer

    def hang_up(self) -> None:
        _open_pipes.discard(self.pipe)
        self.pipe.close()

    def close(self, patience: float = SECONDS_TO_CLOSE) -> None:
        atexit.unregister(self.close)
        self.hang_up()
        self.process.join(patience)
        self.process.kill()
        self.process.join()


class InlineWorker:
    """A `Worker` without the process."""

    def __init__(self, name: str, make: Callable[[], Any], timeout: float | None = None) -> None:
        self.served = make()
        self.answers: deque[Any] = deque()

    def send(self, method: str, *arguments: Any) -> None:
        self.answers.append(_call(self.served, method, arguments))

    def seed(self, seed: int) -> None:
        """The global generators are the run's own."""

    def receive(self) -> Any:
        return self.answers.popleft()

    def hang_up(self) -> None:
        self.served.close()

    def close(self, patience: float = 0) -> None:
        pass


def close_all(workers: Iterable[Worker | InlineWorker]) -> None:
    """Side by side, so that hung workers cost one wait in all."""
    deadline = time.monotonic() + SECONDS_TO_CLOSE
    for worker in workers:
        worker.hang_up()
    for worker in workers:
        worker.close(max(deadline - time.monotonic(), 0))


def _fork(target: Callable[..., None], *arguments: Any) -> BaseProcess:
    """The child never collects the parent's garbage: a finaliser, such as an envpool's, would wait for
    ever on threads that were not forked, or remove files that are the parent's."""
    restore_collector = gc.enable if gc.isenabled() else gc.disable
    has_drawn = mesa_is_running()

    def run() -> None:
        gc.freeze()
        restore_collector()
        if has_drawn:
            forbid_drawing()
        target(*arguments)

    process = multiprocessing.get_context("fork").Process(target=run)
    gc.disable()
    try:
        process.start()
    finally:
        restore_collector()
    return process


def _call(served: Any, method: str, arguments: tuple[Any, ...]) -> Any:
    found = attrgetter(method)(served)
    return found(*arguments) if callable(found) else found


def _serve(make: Callable[[], Any], pipe: Connection, parent: int) -> None:
    _detach(parent)
    served = None
    try:
        served = make()
        while request := _next_request(pipe):
            method, arguments = request
            if method:
                pipe.send_bytes(pickle.dumps(_call(served, method, arguments)))
            else:
                seed_random_state(arguments[0] % 2**32)
    except Exception as error:
        is_ours = isinstance(error, SetupError | RunError)
        with suppress(OSError):
            pipe.send_bytes(pickle.dumps(error if is_ours else RunError(traceback.format_exc())))
    finally:
        if served is not None:
            served.close()


def _serve_afresh(make: Callable[[], Any], pipe: Connection, parent: int) -> None:
    """multiprocessing's own `spawn` would run the user's script again."""
    os.set_inheritable(pipe.fileno(), True)
    code = (
        f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; "
        f"import pickle; from {__name__} import Connection, _serve; "
        f"_serve(pickle.loads({pickle.dumps(make)!r}), Connection({pipe.fileno()}), {parent})"
    )
    os.execv(sys.executable, [sys.executable, "-c", code])


def _next_request(pipe: Connection) -> Any:
    with suppress(EOFError, OSError):
        return pickle.loads(pipe.recv_bytes())


def _detach(parent: int) -> None:
    # With these closed, the parent's death is the end of our pipe.
    for parent_pipe in _open_pipes:
        parent_pipe.close()
    # A terminal or Slurm signals the whole process group, and the parent needs us until it has saved.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    torch.set_num_threads(1)  # the parent's thread pool does not survive a fork
    threading.Thread(target=_end_after, args=(parent,), daemon=True).start()


def _end_after(parent: int) -> None:
    """An env that hangs would never notice that the pipe has ended."""
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(SECONDS_TO_CLOSE)
    os._exit(1)
