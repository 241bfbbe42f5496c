"""Running one stream for a command: on the dashboard, as plain lines, or as JSON."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing
from typing import TYPE_CHECKING

from streamverify.audio.quality import QualityMeter
from streamverify.cli import output
from streamverify.cli.advice import list_advice
from streamverify.dashboard.lines import format_event
from streamverify.engine.adaptation import AFTER_ACCEPT_S
from streamverify.engine.processor import StreamProcessor, load_kernels
from streamverify.engine.verifier import Verifier
from streamverify.errors import StoreError
from streamverify.events import Adapted, Decision, Event, Score, Turn
from streamverify.pipeline import Chunk, stream
from streamverify.pipeline.chunks import Source
from streamverify.store import Store

if TYPE_CHECKING:
    from streamverify.dashboard.monitor import Monitor
    from streamverify.pipeline.turn_files import TurnFile

_FINAL_FRAME_ROWS = 21
_ZERO_CHECK_S = 0.5
_DEADLINE_MARGIN_S = 1.0  # buffering delays stream time behind the clock


def print_event(event: Event, as_json: bool) -> None:
    output.print_result(as_json, event.to_dict(), "" if as_json else format_event(event))


class StreamRunner:
    """Runs a Verifier until it is done, or a Listener until its source ends."""

    def __init__(
        self,
        title: str,
        processor: StreamProcessor,
        store: Store | None = None,
        *,
        as_json: bool,
        turn_file: TurnFile | None = None,
    ) -> None:
        self._processor, self._store = processor, store
        self._as_json, self._turn_file = as_json, turn_file
        self._verifier = processor if isinstance(processor, Verifier) else None
        self._monitor: Monitor | None = None
        if output.should_draw_dashboard(as_json):
            from streamverify.dashboard import monitor

            self._monitor = monitor.Monitor(title, processor)
        self._quality_meter = QualityMeter(processor.sample_rate)
        self._needs_zero_check = False
        self._last_printed_second = -1
        self._turns: list[Turn] = []
        self.decision: Decision | None = None

    def run(self, source: Source, timeout_s: float | None = None) -> None:
        """`timeout_s` bounds the wait for a source that stalls, which stream time cannot."""
        self._needs_zero_check = source.is_live
        load_kernels(self._processor.model)  # before the dashboard could hide its notice
        try:
            asyncio.run(self._process_stream(source, timeout_s))
        except BaseException as error:
            # Ctrl-C is the normal end of live audio, whose turns cannot be recomputed.
            if self._turn_file and (source.is_live or not isinstance(error, Exception)):
                self._turns += [e for e in self._processor.drain("timeout") if isinstance(e, Turn)]
                if self._turns:
                    self._turn_file.write(self._turns)
            raise
        if self._turn_file:
            self._turn_file.write(self._turns)
        if self._monitor:
            width, height = output.stdout.width, min(_FINAL_FRAME_ROWS, output.stdout.height)
            output.stdout.print(self._monitor.render(width, height), height=height)
            if self.decision is not None:
                self._print_decision(self.decision)

    async def _process_stream(self, source: Source, timeout_s: float | None) -> None:
        async with source, AsyncExitStack() as stack:
            if self._monitor:
                from streamverify.dashboard.screen import show_dashboard

                stack.enter_context(output.defer_log_records())
                await stack.enter_async_context(show_dashboard(output.stdout, self._monitor))
            chunks = self._read_until_done(source, timeout_s)
            events = stream(
                chunks, self._processor, store=self._store, on_chunk=self._measure_chunk
            )
            async for event in await stack.enter_async_context(aclosing(events)):
                if self.decision is None or isinstance(event, Adapted):
                    self._handle_event(event)

    async def _read_until_done(
        self, source: Source, timeout_s: float | None
    ) -> AsyncIterator[Chunk]:
        loop = asyncio.get_running_loop()
        wait_s = timeout_s and timeout_s + _DEADLINE_MARGIN_S
        async with aclosing(aiter(source)) as chunks:
            while not self._processor.is_done:
                start_time = loop.time()
                # Time spent waiting is summed, so that a trickle of bytes cannot extend it.
                extra_s = 0.0 if self.decision is None else AFTER_ACCEPT_S
                async with asyncio.timeout(None if wait_s is None else wait_s + extra_s):
                    chunk = await anext(chunks, None)
                if chunk is None:
                    return
                if wait_s is not None:
                    wait_s -= loop.time() - start_time
                yield chunk

    def _measure_chunk(self, chunk: Chunk) -> None:
        if self._monitor:
            self._monitor.update_input(chunk)
        if self._verifier or self._needs_zero_check:
            self._quality_meter.feed(chunk.samples)
        if self._needs_zero_check and self._processor.time_s >= _ZERO_CHECK_S:
            self._needs_zero_check = False
            quality = self._quality_meter.get_quality()
            if quality.is_all_zero and not self._monitor:
                output.print_warning(f"the input is {quality.advice}")

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, Turn) and self._turn_file:
            self._turns.append(event)
        if isinstance(event, Decision) and self._verifier:
            profile = self._verifier.profile
            if event.verdict == "accept" and self._store and not self._store.is_enrolled(profile):
                raise StoreError(f"{profile.name} was deleted or enrolled anew during the attempt")
            self.decision = event
        if self._monitor:
            self._monitor.add_event(event)
        elif event is self.decision:
            self._print_decision(self.decision)
        elif self._as_json or not isinstance(event, Score):
            print_event(event, self._as_json)
        elif self._verifier and int(event.time_s) != self._last_printed_second:
            self._last_printed_second = int(event.time_s)
            print_event(event, as_json=False)

    def _print_decision(self, decision: Decision) -> None:
        if decision.verdict == "undecided" and self._verifier:
            is_narrow = len(self._verifier.profile.bands) < len(self._verifier.model.band_models)
            is_band_enrolled = self._verifier.sample_rate < 16_000 or not is_narrow
            for advice in list_advice(
                decision, self._quality_meter.get_quality(), is_band_enrolled
            ):
                output.print_status(advice, "hint")
        print_event(decision, self._as_json)
