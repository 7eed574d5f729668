"""Keep a run's jobs in the queue: submit them, and replace those that end."""

import math
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shoalkit.cluster_configs.route import NO_ROUTE
from shoalkit.cluster_configs.runs import Run
from shoalkit.cluster_configs.script import job_script, lifetime
from shoalkit.cluster_configs.settings import Site
from shoalkit.cluster_configs.systems.base import CONFIRMING_REPLIES, BatchSystem
from shoalkit.errors import ClusterError

# Not tuned. They aim to react soon after a change, with few queries to the shared controller.
TICK_SECONDS = 0.25
MAX_POLL_SECONDS = 30.0  # the queue is asked only about jobs without workers, at growing intervals
MAX_BACK_OFF_SECONDS = 300.0
BACK_OFF_RESET_SECONDS = 600.0  # a job that served this long is replaced at once
MAX_FAILED_STARTS = 2  # jobs in a row that end without a worker; then the set-up is at fault
LOG_TAIL_LINES = 15

START_ADVICE = (
    "Compute nodes must see this Python (--prologue can load modules) and {shared} (set "
    "shared-temp-directory if they cannot), and have any --interface that you named. "
    "`shoalkit cluster check` tests a set-up."
)
BLOCKED_ADVICE = (
    "This site seems to block connections between its compute nodes and this host. Submit a job "
    "of your own that runs shoalkit with `--cluster allocation`. If you named an --interface or "
    "scheduler-options, try without them."
)
QUEUE_ADVICE = (
    "Jobs are still in the queue. Allow more time with --wait, or ask for less with --cores, "
    "--memory or --walltime, or try another --queue."
)


def back_off(losses: int) -> float:
    """Seconds before replacing a job, after `losses` early ends in a row."""
    return min(2.0 ** min(losses, 16) - 1, MAX_BACK_OFF_SECONDS)


@dataclass
class Slot:
    """One of the jobs that were asked for, through all its replacements."""

    job: str | None = None  # None while a submission is due
    number: int = 0
    state: str = "not submitted"
    connected: float | None = None  # when this job's first worker was seen
    last_seen: float = 0.0  # when it last had a worker
    unlisted: int = 0  # replies in a row from the queue that lacked it
    due: float = 0.0
    attempts: int = 0
    losses: int = 0
    failed_starts: int = 0
    given_up: bool = False


class JobSupervisor(threading.Thread):
    """Submits from its own thread, so that no signal comes between submitting and recording."""

    def __init__(
        self,
        site: Site,
        run: Run,
        system: BatchSystem,
        addresses: list[str],
        worker_names: Callable[[], list[str]],
    ) -> None:
        super().__init__(name="shoalkit-jobs", daemon=True)
        self.site, self.record, self.system = site, run, system
        self.addresses, self.worker_names = addresses, worker_names
        self.slots = [Slot() for _ in range(site["jobs"])]
        self.stopping = threading.Event()
        self.refusal: str | None = None  # why the very first job could not be submitted
        self.submitted = 0
        self.served = False  # whether any worker has ever connected
        self.unreachable = 0  # jobs that found no route to the scheduler
        self.last_ended: int | None = None
        half_life = lifetime(site["walltime"])[0] / 2 if site["walltime"] else math.inf
        self.steady = min(BACK_OFF_RESET_SECONDS, half_life)

    def run(self) -> None:
        before, since, polled, touched = None, 0.0, 0.0, 0.0
        while not self.stopping.is_set() and not self._hopeless():
            for index, slot in enumerate(self.slots):
                waiting = slot.job is None and not slot.given_up and time.monotonic() >= slot.due
                if waiting and not self.stopping.is_set():
                    self._submit(index, slot)
                if self.refusal:
                    return
            now, absent = time.monotonic(), self._without_workers()
            if (jobs := [(s.job, self._pending(s), s.unlisted) for s in absent]) != before:
                before, since = jobs, now
            if absent and now - polled >= min(1 + (now - since) / 5, MAX_POLL_SECONDS):
                polled = now
                with suppress(ClusterError):  # the controller may be busy; ask again later
                    self._poll(absent)
            if now - touched > MAX_POLL_SECONDS:
                touched = now
                with suppress(OSError):
                    self.record.save()  # tells other login nodes that we are alive
            self.stopping.wait(TICK_SECONDS)

    def stop(self) -> None:
        self.stopping.set()
        if self.is_alive():
            self.join()
        # Their nodes may be dead. After a plain request, PBS would ignore a forced one for minutes.
        if lost := [slot.job for slot in self._without_workers() if slot.job and slot.connected]:
            with suppress(ClusterError):
                if listed := self.system.states(lost).keys() & lost:
                    self.system.cancel(listed, force=True)

    def _blocked(self) -> bool:
        return not self.served and self.unreachable >= MAX_FAILED_STARTS

    def _hopeless(self) -> bool:
        # On a blocked site, jobs that are still pending would fail in the same way.
        return all(
            slot.given_up or (self._blocked() and (not slot.job or self._pending(slot)))
            for slot in self.slots
        )

    def _pending(self, slot: Slot) -> bool:
        return bool(re.match(self.system.pending, slot.state))

    def _log_tail(self, number: int) -> list[str]:
        with suppress(OSError), self.record.log(number).open(errors="replace") as text:
            return [f"  {line.rstrip()}" for line in deque(text, LOG_TAIL_LINES)]
        return []

    def summary(self) -> str:
        states = [slot.state for slot in self.slots]
        return ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))

    def explain(self) -> str:
        """Job states, the end of a log (of the last job to end, if it has one), and what to try."""
        if self.refusal:
            return (
                f"{self.refusal}\n`shoalkit cluster script` prints the job script. "
                "Where compute nodes may not submit, use `--cluster allocation` inside a job."
            )
        lines = [f"job {s.job}: {s.state}" if s.job else s.state for s in self.slots[:10]]
        for number in filter(None, [self.last_ended, *(slot.number for slot in self.slots)]):
            if tail := self._log_tail(number):
                lines += [f"The end of {self.record.log(number)}:", *tail]
                break
        if self.unreachable and not self.served:
            lines.append(BLOCKED_ADVICE)
        elif any(re.search(self.system.never_starts, slot.state) for slot in self.slots):
            lines.append(
                "The queue cannot run such a job; see --cores, --memory, --walltime, --queue and "
                "--account."
            )
        elif any(map(self._pending, self.slots)):
            lines.append(QUEUE_ADVICE)
        elif any(slot.connected is None for slot in self.slots):
            shared = Path(self.record.keys).parent
            lines.append(START_ADVICE.format(shared=shared))
        else:
            lines.append("Workers ran but were lost; see --memory, --walltime and `replacements`.")
        return "\n".join(lines)

    def _without_workers(self) -> list[Slot]:
        # A worker is called RUN-JOB or RUN-JOB-PROCESS.
        prefix = f"{self.record.name}-"
        present = {str(name).removeprefix(prefix).split("-")[0] for name in self.worker_names()}
        absent = []
        for slot in self.slots:
            if slot.job and str(slot.number) in present:
                slot.state, slot.last_seen, slot.unlisted = "RUNNING", time.monotonic(), 0
                slot.connected, self.served = slot.connected or slot.last_seen, True
            elif slot.job:
                absent.append(slot)
        return absent

    def _submit(self, index: int, slot: Slot) -> None:
        self.submitted += 1
        slot.number, slot.attempts, slot.connected = self.submitted, slot.attempts + 1, None
        script = self.record.log(slot.number).with_suffix(".sh")
        try:
            site = self.site.for_slot(index)
            script.write_text(job_script(site, self.record, slot.number, *self.addresses))
            script.chmod(0o700)
            slot.job, slot.state = self.system.submit(script, index), "submitted"
        except (ClusterError, OSError) as error:
            if self.submitted == 1:
                self.refusal = str(error)
            self._lost(slot, str(error))
            return
        self.record.jobs.append(slot.job)
        with suppress(OSError):  # a full disk must not end the run
            self.record.save()

    def _poll(self, absent: list[Slot]) -> None:
        states = self.system.states([slot.job for slot in absent if slot.job])
        for slot in absent:
            slot.unlisted = 0 if slot.job in states else slot.unlisted + 1
            if slot.job in states:
                unchanged, slot.state = slot.state == states[slot.job], states[slot.job]
                slot.given_up = unchanged and bool(re.search(self.system.never_starts, slot.state))
                # The batch system takes minutes to notice a dead node, and never a frozen worker.
                if (
                    slot.connected
                    and time.monotonic() - slot.last_seen > self.site["death-timeout"]
                ):
                    with suppress(ClusterError):  # it is cancelled again when the run ends
                        self.system.cancel([slot.job], force=True)
                    self._ended(slot, "lost its workers")
            elif slot.unlisted >= CONFIRMING_REPLIES:
                self._ended(slot, "ended" if slot.connected else "ended before a worker connected")

    def _ended(self, slot: Slot, how: str) -> None:
        self.last_ended, slot.unlisted = slot.number, 0
        slot.failed_starts = 0 if slot.connected else slot.failed_starts + 1
        self.unreachable += any(NO_ROUTE in line for line in self._log_tail(slot.number))
        self._lost(slot, f"job {slot.job} {how}")

    def _lost(self, slot: Slot, reason: str) -> None:
        now = time.monotonic()
        slot.losses = 0 if now - (slot.connected or now) >= self.steady else slot.losses + 1
        slot.job, slot.due = None, now + back_off(slot.losses)
        slot.given_up = (
            slot.attempts > self.site["replacements"] or slot.failed_starts >= MAX_FAILED_STARTS
        )
        slot.state = f"{reason}; no more replacements" if slot.given_up else reason
