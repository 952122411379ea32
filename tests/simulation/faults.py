"""The faults of a long run. Each takes the schedule, strikes, and returns when it has healed."""

import math

from orchestrator.runs.queue import adopt_orphans

WORKER_DIED = (
    "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task."
)
HOST_OOM = "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."
CAUGHT_OOM = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB\n"
VLLM_DIED = "ERROR 01-01 00:00:00 [multiproc_executor.py:962] WorkerProc hit an exception.\n"


def crash(run):
    if trainer := run.trainer():
        trainer.crash(WORKER_DIED)


def host_out_of_memory(run):
    if (trainer := run.trainer()) and trainer.step > (trainer.loaded or math.inf):
        trainer.crash(HOST_OOM)


def crash_long_after_a_caught_error(run):
    if trainer := run.trainer():
        trainer.log += CAUGHT_OOM
        step = trainer.step
        # A frozen one may have no supervisor until all faults have healed.
        run.clock.wait(lambda: trainer.step > step + 2 or not trainer.is_alive, 3600)
        if trainer.is_alive and step + 2 < trainer.step < run.steps:
            trainer.crash(WORKER_DIED)


def hang(run):
    if trainer := run.trainer():
        trainer.is_frozen = True
        run.excuse(trainer)


def hang_after_an_exception(run):
    if trainer := run.trainer():
        trainer.log += VLLM_DIED
        hang(run)


def slow_step(run):
    """Nothing tells it from a hang the first time."""
    if trainer := run.trainer():
        run.world.script.slow_steps[trainer.step + 2] = 400


def invalid_byte(run):
    if trainer := run.trainer():
        trainer.log += "caf\udce9\n"


def unreadable_log(run):
    with run.setting(run.world.script, "log_is_unreadable"):
        run.clock.sleep(run.choice(20, 170))


def container_exits(run):
    if trainer := run.trainer():
        run.excuse(trainer)
        run.choice(*trainer.containers).exit(1)


def _cut(run, hosts, seconds):
    for host in hosts:
        run.cuts[host] += 1
        host.cut_off = True
    if seconds > 5:
        run.excuse_trainers_on(hosts)
    run.clock.wait(None, seconds)
    for host in hosts:
        run.cuts[host] -= 1
        host.cut_off = run.cuts[host] > 0
    if seconds > 5:
        run.excuse_trainers_on(hosts)


def host_away(run):
    _cut(run, [run.choice(*run.hosts())], run.choice(5, 40, 200, 600))


def host_lost_for_good(run):
    if not run.lost:
        run.lost = host = run.choice(*run.hosts())
        run.cuts[host] += 1
        host.cut_off = True
        run.excuse_trainers_on([host])


def all_hosts_away(run):
    _cut(run, run.hosts(), run.choice(60, 300))


def host_flaps(run):
    host = run.choice(*run.hosts())
    for _ in range(3):
        _cut(run, [host], 40)
        run.clock.sleep(60)


def reboot_without_its_disk(run):
    host = run.choice(*run.hosts())
    for container in host.containers:
        container.keepers.stop_all()
        container.exit(1)
    run.excuse_trainers_on([host])
    with run.setting(host, "unmounted"):
        _cut(run, [host], 40)
        run.clock.sleep(run.choice(30, 200))


def read_errors_at_a_crash(run):
    run.clock.wait(lambda: run.saves, 100)
    crash(run)
    run.had_read_errors = True
    hosts, count = run.hosts()[: run.choice(1, 3)], run.choice(1, 5, 10**6)
    for host in hosts:
        host.failing_reads = count
    run.clock.sleep(run.choice(15, 60))
    for host in hosts:
        host.failing_reads = 0


def corrupt_checkpoint(run):
    if run.saves:
        run.corrupt(run.saves[-1])
        crash(run)


def divergence(run):
    if (trainer := run.trainer()) and not run.world.script.divergences:
        run.world.script.divergences += [trainer.step + 2] * run.choice(1, 1, 2)


def data_runs_out(run):
    run.world.script.ends_after = run.steps - 2


def _adopt(run):
    run.world.control.start(["clusterctl"], adopt_orphans)


def supervisor_killed(run):
    for process in run.world.control.running("-m", "supervis"):
        process.alive = False
    run.clock.sleep(run.choice(5, 60, 400))
    _adopt(run)


def supervisor_killed_at_a_write(run):
    control = run.world.control
    control.writes_until_a_kill = run.random.randint(1, 12)
    run.choice(crash, host_away)(run)
    run.clock.sleep(30)
    _adopt(run)


def host_lost_with_the_laptop_off(run):
    for process in run.world.control.running("-m", "supervis"):
        process.alive = False
    run.clock.sleep(run.choice(100, 250))
    run.world.in_background(lambda: (run.clock.sleep(10), _adopt(run)))
    _cut(run, run.hosts()[:1], 300)


def laptop_offline(run):
    with run.setting(run.world.control, "online", value=False):
        run.clock.sleep(run.choice(20, 400))


def laptop_paused(run):
    seconds = run.choice(200, 2000)
    for process in run.world.control.running("-m"):
        process.paused_until = run.clock.now + seconds
    run.clock.sleep(seconds)


def clock_set(run):
    run.world.control.clock_offset += run.choice(-600, 600, 3600)


def laptop_disk_full(run):
    with run.setting(run.world.control, "disk_is_full"):
        run.clock.sleep(run.choice(30, 150))


def copies_stall(run):
    with run.setting(run.world.script, "copies_stall"):
        run.clock.sleep(run.choice(60, 200))


FAULTS = (
    *(crash, crash, host_out_of_memory, crash_long_after_a_caught_error, container_exits),
    *(hang, hang_after_an_exception, slow_step, invalid_byte, unreadable_log),
    *(host_away, host_away, host_lost_for_good, host_lost_for_good, all_hosts_away, host_flaps),
    *(reboot_without_its_disk, read_errors_at_a_crash, corrupt_checkpoint, copies_stall),
    *(divergence, data_runs_out),
    *(supervisor_killed, supervisor_killed_at_a_write, host_lost_with_the_laptop_off),
    *(laptop_offline, laptop_paused, clock_set, laptop_disk_full),
)
