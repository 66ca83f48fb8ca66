"""Finds when a loop evaluates, which is when a model runs without gradients between two steps."""

from time import perf_counter_ns


class Evaluation:
    """What has been seen since the last backward pass. All times are of `perf_counter_ns`."""

    def __init__(self) -> None:
        self.began_ns = 0  # 0 unless there may be an evaluation
        self.last_call_ns = 0
        self.is_over = True  # a model has run with gradients since the last call without
        self._has_called_eval = self._has_run_a_model = False

    def note_eval(self) -> None:
        """Note a call of `eval`. Loading a model makes one too, so the last before use counts."""
        self._has_called_eval = True
        if not self._has_run_a_model:
            self.began_ns = perf_counter_ns()

    def note_call_without_gradients(self) -> None:
        self.last_call_ns = perf_counter_ns()
        self.began_ns = self.began_ns or self.last_call_ns
        self._has_run_a_model, self.is_over = True, False

    def end(self, fetch_ns: int, forward_ns: int, *, is_compiled: bool) -> tuple[int, int] | None:
        """Return the evaluation's span, given when the next pass fetched its batch and began."""
        began_ns, was_declared, has_run = (
            self.began_ns,
            self._has_called_eval,
            self._has_run_a_model,
        )
        self.began_ns, self._has_called_eval, self._has_run_a_model = 0, False, False
        if not began_ns or not (has_run or is_compiled):  # a compiled model's calls are not seen
            return None
        if fetch_ns > began_ns and fetch_ns > self.last_call_ns:
            return began_ns, fetch_ns
        # With no call of `eval`, it may be a teacher or a target network that runs in each step.
        if was_declared and forward_ns > began_ns:
            return began_ns, forward_ns
        return None

    def may_be_under_way(self, fetched_ns: int) -> bool:
        """Tell whether a model was last run without gradients, with no batch fetched since."""
        return self._has_called_eval and not self.is_over and fetched_ns < self.last_call_ns

    def end_with_run(self) -> tuple[int, int] | None:
        """Return the span of an evaluation that no step followed."""
        return (self.began_ns, self.last_call_ns) if self._has_run_a_model else None
