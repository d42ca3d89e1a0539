"""Runs one model on a thread of its own, for all the requests that are waiting."""

import asyncio
from collections.abc import Callable, Mapping, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import zip_longest
from typing import Generic, TypeVar

from dragoman.serve.refusals import Refusal

Result = TypeVar("Result")

_BATCH_ITEMS = 128


class _Job(Generic[Result]):
    """One request's inputs. It may be spread over several batches."""

    def __init__(self, items: Sequence[Sized], options: Mapping[str, object]):
        self.items, self.options = items, options
        self.size = sum(map(len, items))
        # Inputs of like length need the least padding.
        self.left = sorted(range(len(items)), key=lambda index: len(items[index]))
        self.results: dict[int, Result] = {}
        self.outcome: asyncio.Future[list[Result]] = asyncio.get_running_loop().create_future()


_Batch = list[tuple[_Job[Result], int]]


class Batcher(Generic[Result]):
    """A batch is whatever arrived during the last one, so a lone request never waits for company.

    Sizes are sums of `len` over inputs: characters, or samples.
    """

    def __init__(self, call: Callable[..., Sequence[Result]], batch_size: int, queue_size: int):
        self._call, self._batch_size, self._queue_size = call, batch_size, queue_size
        self._thread = ThreadPoolExecutor(1, "dragoman-model")
        self._jobs: list[_Job[Result]] = []
        self._working: asyncio.Task[None] | None = None

    async def run(self, items: Sequence[Sized], **options: object) -> list[Result]:
        """The results of `call(items, **options)`. Cancelling it drops the inputs not yet begun."""
        if not items:
            return []
        job = _Job[Result](items, options)
        if job.size + sum(each.size for each in self._jobs) > self._queue_size:
            raise Refusal(429, "the model's queue is full; try again shortly")
        self._jobs.append(job)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        try:
            return await job.outcome
        finally:
            self._jobs.remove(job)
            # A failure's traceback leads back to the job, and would keep its audio until a collection.
            job.items = []

    def close(self) -> None:
        self._thread.shutdown()

    async def _work(self) -> None:
        while batch := self._next_batch():
            await self._answer(batch)

    def _next_batch(self) -> _Batch[Result]:
        """Requests take turns, within a batch and between batches, so a long one holds no other up."""
        waiting = [job for job in self._jobs if not job.outcome.done()]
        alike = [job for job in waiting if job.options == waiting[0].options]
        turns = zip_longest(*([(job, index) for index in job.left[:_BATCH_ITEMS]] for job in alike))
        batch: _Batch[Result] = []
        room = self._batch_size
        for job, index in (entry for turn in turns for entry in turn if entry):
            room -= len(job.items[index])
            if batch and (room < 0 or len(batch) == _BATCH_ITEMS):
                break
            batch.append((job, index))
        served = {job for job, _ in batch}
        self._jobs.sort(key=served.__contains__)
        return batch

    async def _answer(self, batch: _Batch[Result]) -> None:
        jobs = list(dict.fromkeys(job for job, _ in batch))
        call = partial(self._call, [job.items[index] for job, index in batch], **jobs[0].options)
        try:
            results = await asyncio.get_running_loop().run_in_executor(self._thread, call)
            answers = list(zip(batch, results, strict=True))
        except Exception as error:
            for job in (each for each in jobs if not each.outcome.done()):
                if len(jobs) == 1:
                    job.outcome.set_exception(error)
                else:
                    # Only the request that is at fault should fail.
                    await self._answer([entry for entry in batch if entry[0] is job])
            return
        for (job, index), result in answers:
            job.results[index] = result
            job.left.remove(index)
            if not job.left and not job.outcome.done():
                job.outcome.set_result([job.results[each] for each in range(len(job.results))])
