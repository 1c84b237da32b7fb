"""The first tuner's course: measure the defaults, search, measure the winner against them again, and write it."""

import json
import shlex
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from statistics import median
from typing import Any

from torch.distributed import DistError

from pretrain.errors import EXIT_FAILED, EXIT_FINISHED, InputError, RunError, StoppedError, counted, gist_of
from pretrain.recovery.verdicts import Verdict
from pretrain.settings.durations import clock_text
from pretrain.settings.tuning import MICRO_BATCH, TuneOptions
from pretrain.tuning.judgement import expected_seconds, gain_of, limit_of
from pretrain.tuning.output import Output
from pretrain.tuning.search import Search, graph_of, space_for
from pretrain.tuning.study import Facts, Order, Study, Trial, Values
from pretrain.tuning.team import Team

_FINAL_ROUNDS = 2
_HOPELESS = 1.5  # times the best pace
_LEAST_HANG_SECONDS = 5.0


def tune(options: TuneOptions, deadline: float, join: Callable[[], Team], output: Output) -> Verdict:
    """Joins the other tuners of the launch, then leads or follows."""
    try:
        team = join()
        with team.signals.deferred():
            if not team.leads:
                return Verdict("finished", team.follow())
            status = EXIT_FAILED
            try:
                with closing(Study(options.study)) as study:
                    result = Tuner(options, deadline, team, study, output).tune()
                status = EXIT_FINISHED
            except RunError as error:
                status = error.exit_status
                raise
            finally:
                team.dismiss(status)
    except DistError as error:
        raise RunError(
            f"the tuners have lost contact: {gist_of(error)}. The same command continues the study."
        ) from None
    return Verdict("finished", status, result=result)


class Tuner:
    def __init__(self, options: TuneOptions, deadline: float, team: Team, study: Study, output: Output) -> None:
        self.options, self.deadline, self.team, self.study, self.output = options, deadline, team, study, output
        self._timed_seconds = min(max(options.budget_seconds / 120, 0.5), 5.0)
        self._trials: list[Trial] = []
        """Of this start."""

    def tune(self) -> dict[str, Any]:
        """Gives what `pretrain.tune` returns."""
        defaults = self._measure_defaults()
        search = Search(self.facts, space_for(self.facts, self.options.knobs))
        search.add(defaults)
        earlier = [each for each in self.study.trials_of(self.facts.identity) if each.values != defaults.values]
        for trial in earlier:
            search.add(trial)
        if earlier:
            _say("study", f"{self.options.study} goes on from {counted(len(earlier), 'trial')}")
        while values := search.next_values(lambda values: self._is_affordable(values, defaults, search.best)):
            trial = self._try(values, defaults, search.best)
            if trial.problem and self._left() < self._reserve(defaults, search.best):
                break  # the budget cut it short, which says nothing about it
            self.study.add(self.facts.identity, trial)
            search.add(trial)
            _say(f"trial {len(search.trials) - 1}", f"{self._outcome(trial)}: {self._changes(values)}")
        if search.best is None:
            raise RunError(f"no trial ran to its end. The last one: {self._trials[-1].problem}.")
        if search.next_values(lambda _: True):
            _say("note", f"the budget allowed {counted(len(self._trials) - 1, 'trial')}. The same command tries more.")
        return self._conclude(defaults, search.best, has_rivals=len(search.trials) > 1)

    def _measure_defaults(self) -> Trial:
        order = Order({}, self._timed_seconds, self._left(), self.options.budget_seconds / 4, diagnoses=True)
        trial, verdict, facts = self._run(order)
        if trial.problem and self._left() <= 0:
            budget = clock_text(self.options.budget_seconds)
            raise InputError(f"one trial does not fit into {budget}. Raise --budget, or lower data.global_batch_size.")
        if verdict.kind == "refusal" and (facts is None or "/dev/shm" not in verdict.summary):
            raise (InputError if verdict.status == InputError.exit_status else RunError)(verdict.summary)
        if facts is None or verdict.kind in ("exception", "device_error"):
            raise RunError(f"the run fails as it is: {verdict.summary}\n{verdict.details}")
        self.facts, self._left_after_defaults = facts, self._left()
        _say("hardware", facts.hardware)
        if facts.has_batch_norm and MICRO_BATCH in self.options.knobs:
            _say("note", f"{MICRO_BATCH} stays as it is, since it would change what BatchNorm learns")
        self._trials[-1] = trial = replace(trial, values=facts.given)
        _say("defaults", f"{self._outcome(trial)}: {_listed(facts.given)}")
        return trial

    def _try(self, values: Values, defaults: Trial, best: Trial | None) -> Trial:
        limit = self._left() - self._reserve(defaults, best)
        if best and graph_of(values) in (None, *(graph_of(each.values) for each in self._trials if not each.problem)):
            limit = min(limit, 3 * expected_seconds(values, self._trials) + 2 * _LEAST_HANG_SECONDS)
        hang = max(_LEAST_HANG_SECONDS, 10 / best.steps_per_second, best.seconds) if best else limit / 3
        hopeless_pace = _HOPELESS / best.steps_per_second if best else None
        return self._run(Order(values, self._timed_seconds, limit, hang, hopeless_pace))[0]

    def _conclude(self, defaults: Trial, best: Trial, has_rivals: bool) -> dict[str, Any]:
        again, winner = self._measure_again(defaults, best)
        speeds = [each.steps_per_second for each in (defaults, *again) if not each.problem]
        won = [each.steps_per_second for each in winner if not each.problem]
        before, wins = f"the defaults make {self._images(median(speeds))}" if speeds else "the defaults fail", False
        if best.values == defaults.values:
            result = f"no gain: {before}, and {'no trial was faster' if has_rivals else 'nothing else was tried'}"
        elif not won or len(won) < len(winner):
            why = next((each.problem for each in winner if each.problem), "there was no time")
            result = f"no gain: the best trial could not be repeated, as {why}. The same command goes on"
        elif not speeds:
            result, wins = f"{self._images(median(won))}, where {before}", True
        else:
            gain = gain_of(speeds, won, best.steps_per_second)
            wins = gain.is_real
            result = f"{gain.ratio:.2f}x, with a noise of {gain.noise:.0%}: {self._images(median(won))}"
            result = f"{'no gain: ' * (not wins)}{result}, where {before}"
        diagnosed = winner[0] if wins else defaults
        lines = {"result": result, **({} if diagnosed.problem else {"limit": limit_of(diagnosed)})}
        searched = {knob: best.values[knob] for knob in self.options.knobs} if wins else {}
        comments = {"hardware": self.facts.hardware, **lines}
        self.output.write(searched, [f"{topic.title()}: {text}" for topic, text in comments.items()])
        lines |= {"settings": self._changes(best.values)} if wins else {}
        for topic, text in (lines | {"next": f"pretrain fit --config {shlex.quote(str(self.output.path))}"}).items():
            _say(topic, text)
        chosen = won if wins else speeds
        speed = median(chosen) * self.facts.global_batch_size if chosen else None
        return {"config": str(self.output.path), "settings": searched, "images_per_second": speed, "summary": result}

    def _measure_again(self, defaults: Trial, best: Trial) -> tuple[list[Trial], list[Trial]]:
        """In turns, while there is time. The first of the winner's also finds its limit."""
        again: list[Trial] = []
        winner: list[Trial] = []
        turns = [(best, winner)] * (best.values != defaults.values) + [(defaults, again)] * (not defaults.problem)
        for rival, measured in turns * _FINAL_ROUNDS if best.values != defaults.values else turns:
            if self._left() < (expected_seconds(rival.values, self._trials) if winner else 0):
                break
            order = Order(rival.values, self._timed_seconds, self._left(), self._left(), diagnoses=not winner)
            trial = self._run(order)[0]
            if trial.problem and self._left() <= 0:
                break
            measured.append(trial)
            _say("again", f"{self._outcome(trial)}: {'the winner' if measured is winner else 'the defaults'}")
        return again, winner

    def _run(self, order: Order) -> tuple[Trial, Verdict, Facts | None]:
        began = time.monotonic()
        verdict, reports = self.team.run(order)
        if verdict.kind == "stopped":
            raise StoppedError("stopped by a signal. The same command continues the study.")
        facts, problem = reports.pop("facts", None), "" if verdict.kind == "finished" else verdict.summary
        self._trials.append(Trial(order.values, time.monotonic() - began, reports, problem))
        return self._trials[-1], verdict, facts

    def _is_affordable(self, values: Values, defaults: Trial, best: Trial | None) -> bool:
        """Slow defaults say little about the others, so the first trial gets its chance."""
        is_first = len(self._trials) == 1 and not graph_of(values)
        needed = self._timed_seconds if is_first else expected_seconds(values, self._trials)
        return needed < self._left() - self._reserve(defaults, best)

    def _reserve(self, defaults: Trial, best: Trial | None) -> float:
        """For the last measurements: all rounds if that leaves most of the budget, else one, or what it can."""
        rivals = [defaults.values, (best or defaults).values]
        a_round = 1.2 * sum(expected_seconds(values, self._trials) for values in rivals) + self._timed_seconds
        wanted = max(a_round, min(_FINAL_ROUNDS * a_round, self.options.budget_seconds / 3))
        return min(wanted, 2 / 3 * self._left_after_defaults)

    def _left(self) -> float:
        return self.deadline - time.time()

    def _images(self, steps_per_second: float) -> str:
        speed = steps_per_second * self.facts.global_batch_size
        return f"{speed:,.{int(speed < 100)}f} images/s"

    def _outcome(self, trial: Trial) -> str:
        return f"pruned, as {trial.problem.rstrip('.')}" if trial.problem else self._images(trial.steps_per_second)

    def _changes(self, values: Values) -> str:
        return _listed({knob: value for knob, value in values.items() if value != self.facts.given[knob]})


def _listed(values: Values) -> str:
    return ", ".join(f"{knob} {json.dumps(value).strip(chr(34))}" for knob, value in values.items())


def _say(topic: str, text: str) -> None:
    print(f"{topic:11}{text}", flush=True)
