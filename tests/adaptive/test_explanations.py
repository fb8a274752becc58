"""What a cluster says of each situation, on the virtual clock. The answer comes first."""

import dataclasses
import math
import re

import pytest

from tests.adaptive.simulated import GPU, Run
from tests.scheduler.simulated import Sim, Spec
from tidemill.adaptive.pools import MAIN
from tidemill.cluster.core import events
from tidemill.cluster.core.holdups import in_plain_words
from tidemill.cluster.core.job_status import EndCause, JobDeferred, JobRefused
from tidemill.model.wording import about
from tidemill.scheduler.core.entities import Constraint, Options
from tidemill.scheduler.reporting.explanations import explain_cluster, explain_task
from tidemill.simulation.batch_system import Partition

NEVER = math.inf
JARGON = (
    r"(?<![\d.])0 s\b|(?<![\d,])1 (workers|tasks|jobs)|\b(bet|ticks?|surplus|cost|slots?|inf)\b"
)


class Cluster(Run):
    """Tasks of the kind "fit" are known to take 100 s. It is its scheduler's provider, too."""

    def __init__(self, durations=None, **options):
        super().__init__({"fit": 100, **(durations or {})}, **options)
        self.provisioner, self.scaler = self.site.provisioner, self.site.scalers[MAIN]
        self.provisioner.table.traits = self.provisioner.table.traits._replace(name="Slurm")

    def after(self, seconds):
        self.site.handle(events.Refresh())
        self.clock.advance(seconds)
        return self

    def fit(self, count, **options):
        return self.stage("fit", count, 100, **options)

    def explain(self, needs=None):
        self.site.handle(events.Refresh())
        return self.provisioner.reports.explain(self.clock.now, needs)

    def explain_lack(self, needs):
        return self.provisioner.reports.explain_lack(self.clock.now, needs)

    def says(self):
        return sentences(self.explain())

    def says_of(self, key):
        return sentences(explain_task(self.sim.state, key, self.clock.now, self))

    def status(self):
        return explain_cluster(self.sim.state, self)


def sentences(text):
    print(text)
    assert not re.search(JARGON, text), text
    found = re.split(r"(?<=\.)\s+", text)
    assert len(found) == len(set(found)), text
    return found


def says_of(sim, key):
    return sentences(explain_task(sim.state, key, sim.clock.now, None))


def needing(*workers, **needs):
    return Options(constraint=Constraint(tuple(needs.items()), workers))


def test_idle_at_zero():
    assert Cluster().after(1).says() == [
        "No workers, because there are no tasks to run.",
        "Workers start when tasks need them, up to the maximum of 10.",
    ]


def test_idle_at_the_minimum():
    cluster = Cluster()
    cluster.scaler.settings.minimum = 2
    assert cluster.after(40).says() == [
        "At the minimum of 2 workers.",
        "There are no tasks to run.",
    ]


def test_growing():
    cluster = Cluster()
    cluster.fit(3)
    assert cluster.says() == ["Starting 3 workers, because 3 tasks are waiting (about 5m of work)."]
    cluster.after(40).fit(20)
    assert cluster.says() == [
        "Growing from 3 to 10 workers, because 20 tasks are waiting (about 33m of work).",
        "The work could use more workers, but the maximum is 10.",
    ]


def test_growing_for_tasks_that_were_never_timed():
    cluster = Cluster()
    cluster.stage("new", 3, 100)
    assert cluster.says() == [
        "Starting 1 worker, because 3 tasks are waiting.",
        "The work has not been timed yet.",
        "More will follow unless it proves quick.",
    ]
    cluster.scaler.settings.prefer = "time"
    assert cluster.says() == [
        "Starting 3 workers, because 3 tasks are waiting.",
        "The work has not been timed yet, so this number is a first guess.",
    ]


def test_growing_for_tasks_that_still_wait_for_inputs():
    cluster = Cluster({"load": 100})
    cluster.fit(8, after=cluster.stage("load", 1, 100))
    assert cluster.after(110).says()[-1] == (
        "The cluster has 1 worker and wants 8, because 8 tasks, mainly 'fit', should be ready to "
        "run in about 21 s."
    )


def test_waiting_for_the_queue():
    cluster = Cluster(cores=4, most_jobs=2, queue_wait=NEVER)
    first, *_ = cluster.fit(40)
    assert cluster.after(130).says() == [
        "Waiting for Slurm to start 2 jobs: other jobs are ahead in the queue (Priority).",
        "The first was submitted 2m 10s ago.",
        "The cluster wants 8 workers, because 40 tasks are waiting (about 1h 7m of work).",
        "The work could use more workers, but the maximum is 8.",
    ]
    assert cluster.says_of(first) == [
        "Task 'fit0' is queued, because Slurm has not started the workers yet.",
        *cluster.says(),
    ]


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("Resources", "not enough nodes are free (Resources)"),
        ("QOSMaxJobsPerUserLimit", "a limit on your account or queue does not allow it (QOS"),
        ("DependencyNeverSatisfied", "a job that had to come first has failed"),
        ("SomethingNew", "SomethingNew"),
    ],
)
def test_a_reason_is_put_in_plain_words_and_quoted(reason, words):
    assert in_plain_words(reason).startswith(words) and reason in in_plain_words(reason)


def test_a_job_has_started_and_its_workers_have_not_connected():
    cluster = Cluster(queue_wait=0, launch=60)
    cluster.fit(1)
    assert cluster.after(20).says()[0] == (
        "Slurm has started 1 job, whose workers have not connected yet."
    )


def test_too_many_jobs_are_in_the_queue():
    cluster = Cluster(queue_wait=NEVER)
    table = cluster.provisioner.table
    table.limits = dataclasses.replace(table.limits, max_pending=2)
    cluster.fit(5)
    assert cluster.after(20).says()[2] == (
        "3 jobs are not submitted yet, because the setting max-pending allows only 2 in the queue."
    )


def test_at_the_maximum():
    cluster = Cluster({"step": 0.5}, most_jobs=16, queue_wait=0)
    cluster.stage("step", 179, 0.5)
    assert cluster.after(1.2).says() == [
        "At the maximum of 16 workers.",
        "The 163 waiting tasks (about 82 s of work) could use more.",
    ]


def test_a_maximum_of_zero():
    cluster = Cluster(most_jobs=0)
    (key,) = cluster.fit(1)
    assert cluster.after(1).says()[0] == "No workers, because the maximum is 0 workers."
    assert cluster.says_of(key)[0] == "Task 'fit0' is queued, because the maximum is 0 workers."


def test_steady():
    cluster = Cluster()
    cluster.fit(3)
    assert cluster.after(40).says() == [
        "Steady at 3 workers, which is enough for the 3 running tasks."
    ]


def test_steady_because_a_new_worker_would_come_too_late():
    cluster = Cluster(queue_wait=600)
    cluster.finish(cluster.fit(1))
    cluster.fit(3)
    assert cluster.after(5).says() == [
        "Steady at 1 worker, because the 2 waiting tasks (about 3m 20s of work) would leave too "
        "little for a new worker to do.",
        "A new worker takes about 10m to start.",
    ]


def test_steady_under_the_base_rule():
    cluster = Cluster()
    cluster.scaler.settings.target_duration = 600
    cluster.fit(10)
    assert cluster.after(40).says() == [
        "Steady at 2 workers, which is enough to finish the 8 waiting tasks (about 13m of work) in "
        "the target_duration of 10m."
    ]


def test_keeping_workers_through_a_narrow_stage():
    cluster = Cluster({"join": 20})
    cluster.fit(10, after=cluster.stage("join", 1, 20, after=cluster.fit(10)))
    assert cluster.after(136).says() == [
        "Keeping 10 workers, because 10 tasks, mainly 'fit', should be ready to run in about 15 s.",
        "A new worker takes about 31 s to start.",
    ]


def test_keeping_idle_workers():
    cluster = Cluster()
    cluster.finish(cluster.fit(4))
    answer, until, why = cluster.after(0.5).says()
    assert answer == "Keeping 4 idle workers, in case more tasks come."
    assert re.fullmatch(r"Otherwise they start to leave in about 3\d s\.", until)
    assert why == "A new worker takes about 31 s to start."
    cluster.fit(1)
    assert cluster.after(1).says()[0] == "Keeping 3 idle workers of 4, in case more tasks come."


def test_keeping_a_place_in_the_queue():
    cluster = Cluster(queue_wait=NEVER)
    keys = cluster.fit(2)
    cluster.after(100).sim.release(keys)
    assert cluster.after(1).says()[0] == (
        "Keeping a place in the queue for 2 workers, in case more tasks come."
    )


def test_shrinking():
    cluster = Cluster()
    cluster.scaler.settings.wait_count = 2
    cluster.finish(cluster.fit(4))
    assert cluster.says() == ["Shrinking from 4 to 0 workers, because there are no tasks to run."]


def test_shrinking_to_a_lower_maximum():
    cluster = Cluster()
    cluster.fit(20)
    cluster.after(40).scaler.settings.maximum = 4
    assert cluster.says() == ["Shrinking from 10 to 4 workers, because the maximum is 4 workers."]
    said = cluster.after(1).says()
    assert said[0] == "At the maximum of 4 workers."
    assert said[-1] == "6 other workers are finishing tasks before leaving."


def test_a_reservation():
    cluster = Cluster()
    cluster.scaler.reserve(5, until=300)
    assert cluster.after(60).says() == [
        "Keeping 5 workers, because reserve() asked for 5.",
        "The reservation ends when tasks come, or in about 4m.",
    ]


def test_a_budget_that_runs_low_and_then_out():
    cluster = Cluster()
    cluster.site.handle(events.AttachScaler(cluster.scaler, budget=3000))
    *_, last = cluster.fit(100)
    assert cluster.after(40).says()[0] == "At the maximum of 10 workers."
    cluster.clock.advance_until(lambda: cluster.provisioner.planner.main.planned < 10)
    assert re.fullmatch(r"Limited to \d workers by what is left of the budget\.", cluster.says()[0])
    answer, waiting, remedy, used = cluster.after(2000).says()
    assert answer == "No workers, because too little of the budget is left."
    assert re.fullmatch(r"\d+ tasks are waiting \(about .* of work\)\.", waiting)
    assert remedy == "Call cluster.adapt() with a new budget to go on."
    assert re.fullmatch(r"The cluster has used 2,\d+ .* budget of 3,000 core-seconds\.", used)
    assert cluster.says_of(last)[0].endswith("queued, because too little of the budget is left.")


def test_limited_by_the_machine():
    cluster = Cluster()
    cluster.scaler.settings.maximum, cluster.provisioner.planner.machine_cores = math.inf, 2
    cluster.fit(20)
    assert cluster.after(40).says() == [
        "Limited to 2 workers by this machine's cores and memory.",
        "The 18 waiting tasks (about 30m of work) could use more.",
        "Set a maximum to choose the limit yourself.",
    ]


def test_a_controller_of_the_users_own():
    cluster = Cluster()
    cluster.scaler.overruled_by, cluster.scaler.work_target = "Three.target()", lambda now: 3
    assert cluster.after(40).says() == ["Keeping 3 workers, because Three.target() asks for 3."]


def test_jobs_that_end_at_the_start():
    cluster = Cluster(queue_wait=0, launch=1000)
    cluster.fit(1)

    def kill():
        cluster.clock.advance_until(lambda: cluster.alive)
        cluster.after(1).site.jobs.end(cluster.jobs[-1], EndCause.ITSELF)

    kill()
    said = cluster.says()
    assert said[0].startswith("The last try to start a job failed, so 1 job will be submitted")
    assert "before its workers connected" in said[-2]
    cluster.clock.advance_until(lambda: cluster.alive)
    assert cluster.says()[0] == (
        "A job ended before its workers connected, so another is being tried."
    )
    assert cluster.says_of("fit0")[0].endswith("because workers are failing to start.")
    kill()
    kill()
    assert cluster.says()[0] == (
        "No more workers are coming, because jobs keep ending before their workers connect."
    )


@pytest.mark.parametrize(
    ("error", "answer"),
    [
        (JobRefused, "No more workers are coming, because Slurm refuses the jobs."),
        (JobDeferred, "The last try to start a job failed, so 1 job will be submitted again"),
    ],
)
def test_jobs_that_are_not_taken(error, answer):
    cluster = Cluster()
    cluster.site.jobs.submit = lambda _: error("Invalid partition name")
    cluster.scaler.settings.minimum = 1
    said = cluster.after(5).says()
    assert said[0].startswith(answer) and said[-1].endswith("Invalid partition name")


def test_the_pool_with_work_speaks_first():
    cluster = Cluster(pools={"gpu": Partition(1, 2, 30, resources={"gpus": 1})})
    *_, last = cluster.fit(3, options=GPU)
    assert cluster.after(20).says_of(last)[0] == (
        "Task 'fit2' is queued, because Slurm has not started the workers yet."
    )
    gpu, main = cluster.after(20).explain().splitlines()
    assert gpu.startswith("Pool 'gpu': At the maximum of 2 workers. The 1 waiting task (")
    assert main.startswith("Pool 'default': No workers, because no task needs this pool now.")
    assert cluster.says_of(last)[0] == (
        "Task 'fit2' is queued, because it needs gpus=1, which other tasks are using on the "
        "2 workers that could run it."
    )


def test_a_fallback():
    cluster = Cluster(pools={"spare": Partition(1, 10, 20)}, queue_wait=NEVER)
    cluster.fit(4)
    answer = (
        "Pool 'default': Its work falls back to 'spare', because its jobs did not start "
        "within 60 s."
    )
    assert cluster.after(70).says()[0] == answer
    assert cluster.after(20).says() == [
        answer,
        "Pool 'spare': Steady at 4 workers, which is enough for the 4 running tasks.",
    ]


def test_the_status_has_the_answer_first_and_the_counts_last():
    cluster = Cluster(most_jobs=4)
    assert cluster.status().startswith("Nothing is running.\nNo workers, because there are no")
    cluster.stage("total", 1, 1, after=cluster.fit(20))
    assert cluster.after(140).status().splitlines() == [
        "4 tasks are running, and 12 are waiting because all 4 workers are busy.",
        "At the maximum of 4 workers. The 12 waiting tasks (about 20m of work) could use more.",
        "",
        "Tasks:   4 running, 12 waiting for a worker, 1 waiting for inputs, 4 finished",
        "Workers: 4, with 4 of 4 threads busy",
    ]


def test_the_status_gives_each_cause_of_waiting():
    sim = Sim()
    sim.add_node(1)
    sim.run(*(Spec(n, 10) for n in range(3)))
    sim.run(Spec("train", 10), options=GPU)
    assert explain_cluster(sim.state, None).splitlines()[:3] == [
        "1 task is running, and 3 are waiting.",
        "2 tasks are waiting because the only worker is busy.",
        "1 task is waiting because task 'train' needs gpus=1, but no worker has any.",
    ]


def test_the_status_blames_no_one_task_for_a_whole_queue():
    sim = Sim()
    sim.add_node(1)
    sim.run(Spec("a"), Spec("b"), options=GPU)
    assert explain_cluster(sim.state, None).startswith(
        "2 tasks are waiting because each needs gpus=1, but no worker has any."
    )


def test_the_status_opens_with_tasks_that_wait_for_inputs():
    sim = Sim()
    sim.add_node(1)
    sim.run(Spec("a", 10), Spec("b", inputs=("a",)))
    assert explain_cluster(sim.state, None).startswith(
        "1 task is running, and 1 other task is waiting for inputs."
    )


def test_workers_that_are_kept_for_tasks_which_name_another():
    cluster = Cluster()
    cluster.fit(2, options=needing("far"))
    answer, remedy = cluster.after(200).says()
    assert answer.endswith("because 2 tasks are waiting for a named worker that is not connected.")
    assert remedy == "Start the worker that was asked for, or cancel those tasks."


def test_a_task_that_names_an_absent_worker_is_not_blamed_for_another_pool():
    cluster = Cluster(pools={"gpu": Partition(1, 2, NEVER, resources={"gpus": 1})})
    cluster.stage("train", 1, 100, options=GPU)
    cluster.fit(2, options=needing("far"))
    main, gpu = cluster.after(50).explain().splitlines()
    assert ("named worker" in gpu, "named worker" in main) == (False, True), (gpu, main)


def test_a_task_that_runs_and_those_that_wait_for_it():
    cluster = Cluster(most_jobs=1)
    first, second = cluster.fit(2)
    (middle,) = cluster.stage("join", 1, 1, after=[first, second])
    (last,) = cluster.stage("plot", 1, 1, after=[middle])
    running = cluster.after(41).says_of(first)
    assert running == [
        "Task 'fit0' is running on worker 'default-0-0'.",
        "It started 10 s ago.",
        "Tasks like it take about 1m 40s.",
    ]
    assert cluster.says_of(second)[0] == "Task 'fit1' is queued, because the only worker is busy."
    assert cluster.says_of(middle) == [
        "Task 'join2' is waiting for its 2 inputs, such as 'fit0'.",
        *running,
    ]
    assert cluster.says_of(last)[0] == (
        "Task 'plot3' is waiting for its input 'join2', which in turn waits for 'fit0'."
    )
    cluster.finish([last])
    assert cluster.says_of(last) == ["Task 'plot3' has finished."]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (GPU, "it needs gpus=1, but no worker has any"),
        (needing("far"), "it may only run on 'far', and no such worker is connected"),
        (needing("near"), "it may only run on 'near', which is busy"),
        (needing(), "the only worker is busy"),
        (needing(walltime=5), "the only worker is busy"),
    ],
)
def test_a_task_that_no_worker_is_free_for(options, cause):
    sim = Sim()
    sim.add_node(["near"])
    sim.run(Spec("first", 10))
    sim.run(Spec("a"), Spec("b"), options=options)
    assert says_of(sim, "a") == [
        f"Task 'a' is queued, because {cause}.",
        "1 other task is queued with it.",
    ]


def test_a_task_that_needs_more_time_than_the_jobs_have_left():
    cluster = Cluster({"long": 900}, walltime=1000, most_jobs=1)
    cluster.scaler.settings.minimum = 1
    (key,) = cluster.after(400).stage("long", 1, 900)
    assert cluster.says_of(key)[0] == (
        "Task 'long0' is queued, because it needs about 15m, and the jobs of the free workers "
        "end sooner."
    )


def test_a_task_whose_worker_died():
    sim = Sim()
    (worker,) = sim.add_node(1)
    sim.run(Spec("a", 10))
    sim.clock.advance(1)
    sim.kill_worker(worker)
    sim.clock.advance(1)
    assert says_of(sim, "a") == [
        "Task 'a' is queued, because no worker is connected.",
        "An earlier run was lost, because a worker died or an input went missing.",
    ]


def test_tasks_that_failed_or_are_gone():
    sim = Sim()
    sim.add_node(1)
    sim.run(Spec("a", raises=True), Spec("b", inputs=("a",)))
    sim.clock.advance()
    assert says_of(sim, "a")[0].startswith("Task 'a' has failed: ")
    assert says_of(sim, "b")[0].startswith("Task 'b' has failed, because its input 'a' did: ")
    sim.release(["b"])
    assert says_of(sim, "b") == [
        "There is no task 'b': it was cancelled, released or never submitted."
    ]


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0, "less than a second"),
        (79.6, "about 80 s"),
        (133, "about 2m 10s"),
        (5712, "about 1h 35m"),
    ],
)
def test_estimates_have_no_more_digits_than_matter(seconds, words):
    assert about(seconds) == words
