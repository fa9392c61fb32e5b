"""What a driver decides, without a cluster."""

from dataclasses import replace

import pytest

from xpe import Arm
from xpe.launch.jobs import Job
from xpe.launch.policy import Decision, Sent, decide, forgiven
from xpe.launch.site import Site
from xpe.runs.plan import SEARCH, SEEDS, Item
from xpe.settings import Pretrained, Recipe, Run, Task

RUN = Run(Arm(), Task("t", "text", ""), Pretrained("", "", 1), Recipe(1, 1, 1, 1), 0, 1.0)
A, B = (Item(replace(RUN, lr=lr), "", SEARCH) for lr in (1.0, 2.0))
LATER = [Item(replace(RUN, seed=seed), "", SEEDS) for seed in (1, 2, 3)]


def sent(state, attempt=1, sweep="ours", **facts):
    return {item.run: Sent(Job("7_0", "log", sweep, attempt, None), state, **facts) for item in (A, B)}


def decided(standing, finished=(), started=True):
    items = [A, B, *LATER]
    return decide("ours", items, {item.run for item in items if item not in finished}, standing, started)


def test_the_earliest_unfinished_stage_goes_first():
    assert decided({}) == Decision(submit=[[A, B]])
    assert decided({}, finished=[A, B]) == Decision(submit=[[item] for item in LATER])


def test_what_is_in_the_queue_is_followed_and_not_sent_again():
    assert decided(sent("PENDING")) == Decision(follow={"7_0"})


def test_a_run_that_dies_silently_gets_its_last_attempt_alone_and_is_then_given_up():
    assert decided(sent("FAILED", 1)).submit == [[A, B]]
    assert decided(sent("FAILED", 2)).submit == [[A], [B]]
    assert decided(sent("FAILED", 2, gave_cause=True)).submit == [[A, B]]
    last = decided(sent("FAILED", 3))
    assert (set(last.give_up), last.submit) == ({A.run, B.run}, [[item] for item in LATER])


def test_a_run_that_got_further_starts_counting_again():
    assert decided(sent("TIMEOUT", 3, got_further=True)) == Decision(submit=[[A, B]])


def test_only_its_own_cancellation_stops_a_sweep_and_asking_again_forgives_it():
    assert decided(sent("CANCELLED")).cancelled
    assert decided(sent("CANCELLED", sweep="other")).submit == [[A, B]]
    assert decided({run: forgiven(each) for run, each in sent("CANCELLED", 3).items()}).submit == [[A, B]]


def test_a_failure_before_any_worker_has_trained_is_the_sites():
    assert decided(sent("FAILED", gave_cause=True), started=False) == Decision(unfit=True)
    assert decided(sent("NODE_FAIL"), started=False).submit == [[A, B]]


def test_a_sites_own_options_displace_the_usual_ones():
    site = Site(qos="short", sbatch={"gpus": 1, "mem_per_cpu": "4G", "qos": "gpu", "exclude": "n[1-3]"})
    worker, driver = (
        each["additional_parameters"] for each in (site.worker_parameters(True), site.driver_parameters([]))
    )
    assert (worker["gpus"], worker["mem-per-cpu"], worker["qos"], worker["exclude"]) == (1, "4G", "gpu", "n[1-3]")
    assert not {"gres", "mem"} & worker.keys()
    assert (driver["qos"], "gpus" in driver) == ("short", False)
    with pytest.raises(ValueError, match="set time_minutes"):
        Site(sbatch={"time": 5})
