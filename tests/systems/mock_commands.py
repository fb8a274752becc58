"""Stand-ins for the commands of PBS, LSF and Flux, which run their jobs on this machine.

The first argument is the folder that holds the jobs, and the second is the command's name. The
outputs and errors are worded as in each system's manual.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time

FOLDER, COMMAND, *WORDS = sys.argv[1:]
LSF_MINUTE = 20  # Seconds, so that a job can reach its limit within a test.


def fail(text, status=1):
    print(text, file=sys.stderr)
    sys.exit(status)


def path_of(job_id, kind):
    return f"{FOLDER}/{job_id}.{kind}"


def leave(job_id, kind, value):
    with open(draft := path_of(job_id, f"{os.getpid()}"), "w") as file:
        json.dump(value, file)
    with contextlib.suppress(FileExistsError):  # The first word on a job is the last.
        os.link(draft, path_of(job_id, kind))
    os.unlink(draft)


def read(job_id, kind):
    with contextlib.suppress(FileNotFoundError), open(path_of(job_id, kind)) as file:
        return json.load(file)
    return None


def all_jobs():
    ids = sorted(name[:-4] for name in os.listdir(FOLDER) if name.endswith(".job"))
    jobs = [{**read(each, "job"), "id": each, "end": read(each, "end")} for each in ids]
    for job in jobs:
        job["start"] = read(job["id"], "start")
        job["used"] = time.time() - job["start"]["time"] if job["start"] else 0
    return jobs


def next_number():
    for number in range(101, 10_000):
        with contextlib.suppress(FileExistsError):
            os.mkdir(f"{FOLDER}/number-{number}")
            return number
    raise AssertionError


def directives(script, prefix):
    head = re.match(r"(\s*(#.*)?\n)*", script)[0].splitlines()
    return [w for line in head if line.startswith(prefix) for w in shlex.split(line[len(prefix) :])]


def values(words, flag):
    return [words[place + 1] for place, word in enumerate(words) if word == flag]


def queue(job_id, script, **job):
    with open(path_of(job_id, "sh"), "w") as file:
        file.write(script)
    leave(job_id, "job", job)
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [sys.executable, "-SE", __file__, FOLDER, "run", job_id]
    subprocess.Popen(command, start_new_session=True, **quiet)


def run():
    (job_id,) = WORDS
    job = read(job_id, "job")
    while job["is_held"] or not all(read(each, "end") for each in job["after"]):
        if read(job_id, "end") or not os.path.isdir(FOLDER):
            return
        time.sleep(0.05)
    if read(job_id, "end"):
        return
    with open(job["log"], "ab") as log:
        env = {**os.environ, **job["variables"], "MOCK_NODES": str(job["nodes"])}
        process = subprocess.Popen(
            ["bash", path_of(job_id, "sh")], stdout=log, stderr=log, env=env, process_group=0
        )
    leave(job_id, "start", {"time": time.time()})
    deadline, end = time.monotonic() + job["limit"], None
    while process.poll() is None and not end:
        time.sleep(0.05)
        end = "time" if time.monotonic() > deadline else read(job_id, "cancel")
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    leave(job_id, "end", end or f"{process.wait()}")


def cancel(job):
    leave(job["id"], "cancel" if job["start"] else "end", "cancelled")
    leave(job["id"], "cancel", "cancelled")


def on_each_node(command, variable):
    copies = [
        subprocess.Popen(command, env={**os.environ, "MOCK_HOST": f"n{n}", variable: str(n)})
        for n in range(int(os.environ["MOCK_NODES"]))
    ]
    sys.exit(max(each.wait() for each in copies))


def uname():
    print(os.environ["MOCK_HOST"])


# PBS


def clock(seconds):
    return time.strftime("%H:%M:%S", time.gmtime(seconds))


def qsub():
    with open(WORDS[-1]) as file:
        script = file.read()
    words = [*WORDS[:-1], *directives(script, "#PBS")]
    if values(words, "-q") == ["nope"]:
        fail("qsub: Unknown queue", 170)
    after = [each for text in values(words, "-W") for each in text.split(":")[1:]]
    if any("[" in each for each in after):
        fail("qsub: illegal -W value\nusage: qsub [-a date_time] [-A account_string]", 2)
    asked = dict(each.split("=", 1) for each in reversed(values(words, "-l")))
    hours, minutes, seconds = map(int, asked["walltime"].split(":"))
    nodes, cores = map(int, re.match(r"(\d+):ncpus=(\d+)", asked["select"]).groups())
    number, array = next_number(), values(words, "-J")
    for index in range(int(array[0].split("-")[1]) + 1) if array else [None]:
        job_id = f"{number}.pbs" if index is None else f"{number}[{index}].pbs"
        queue(
            job_id,
            script,
            nodes=nodes,
            cores=nodes * cores,
            limit=3600 * hours + 60 * minutes + seconds,
            after=after,
            is_held="-h" in words,
            log=f"{values(words, '-o')[-1]}{job_id}.OU",
            arguments=" ".join(WORDS),
            variables={
                "PBS_NODEFILE": "nodes",
                "PBS_O_WORKDIR": os.getcwd(),
                "PBS_ARRAY_INDEX": str(index),
            },
        )
    print(f"{number}[].pbs" if array else f"{number}.pbs")


def pbs_parent(job):
    return re.sub(r"\[\d+\]", "[]", job["id"])


def qselect():
    print(*{pbs_parent(job) for job in all_jobs() if not job["end"]}, sep="\n")


def qstat():
    if WORDS == ["--version"]:
        return print("pbs_version = 23.06.06")
    shown, status = {}, 0
    for wanted in (word for word in WORDS if word[0].isdigit()):
        jobs = [job for job in all_jobs() if pbs_parent(job) == wanted]
        if not jobs:
            status = print(f"qstat: Unknown Job Id {wanted}", file=sys.stderr) or 153
        elif all(job["end"] for job in jobs) and "-x" not in WORDS:
            text = f"qstat: {wanted} Job has finished, use -x or -H to obtain historical job information"  # noqa: E501
            status = print(text, file=sys.stderr) or 35
        else:
            shown[wanted] = {"job_state": "B", "Submit_arguments": jobs[0]["arguments"]}
            shown |= {job["id"]: pbs_record(job) for job in jobs}
    for job_id, record in shown.items():
        lines = (f"    {name} = {value}" for name, value in record.items())
        wrapped = ("\n\t".join(re.findall(".{1,78}", line)) for line in lines)
        print(f"Job Id: {job_id}", *wrapped, "", sep="\n")
    sys.exit(status)


def pbs_record(job):
    record = {"job_state": "H" if job["is_held"] or job["after"] else "Q"}
    record |= {"Resource_List.ncpus": job["cores"], "Resource_List.walltime": clock(job["limit"])}
    if "[" not in job["id"]:
        record["Submit_arguments"] = job["arguments"]
    if job["start"]:
        record |= {"job_state": "R", "stime": time.ctime(job["start"]["time"])}
        record["resources_used.walltime"] = "00:00:00"
    if job["end"]:
        record["job_state"] = "X" if "[" in job["id"] else "F"
        record["Exit_status"] = {"time": -29, "cancelled": 271}.get(job["end"], job["end"])
    return record


def qdel():
    jobs, status = {job["id"]: job for job in all_jobs()}, 0
    for job_id in WORDS:
        if job_id not in jobs or jobs[job_id]["end"]:
            problem = "Job has finished" if job_id in jobs else "Unknown Job Id"
            status = print(f"qdel: {problem} {job_id}", file=sys.stderr) or 35
        else:
            cancel(jobs[job_id])
    sys.exit(status)


def pbsdsh():
    del os.environ["GREETING"], os.environ["PBS_NODEFILE"]  # It passes on few variables.
    on_each_node(WORDS[1:], "PBS_NODENUM")


# LSF


def bsub():
    if not WORDS or WORDS[-2] in ("-Jd", "-J", "-w"):
        script = sys.stdin.read()
        words = [*directives(script, "#BSUB"), *WORDS]
    else:  # Without LSB_BSUB_PARSE_SCRIPT, a file is a command like any other.
        script, words = f"exec {shlex.quote(WORDS[-1])}", WORDS[:-1]
    if values(words, "-q") == ["nope"]:
        fail("nope: No such queue. Job not submitted.", 255)
    hours, minutes = map(int, values(words, "-W")[-1].split(":"))
    cores, tile = int(values(words, "-n")[-1]), re.search(r"ptile=(\d+)", " ".join(words))
    nodes = cores // int(tile[1]) if tile else 1
    number, array = next_number(), re.search(r"\[1-(\d+)\]$", values(words, "-J")[-1])
    for index in range(1, int(array[1]) + 1) if array else [0]:
        hosts = " ".join(f"n{n} {cores // nodes}" for n in range(nodes))
        queue(
            f"{number}[{index}]" if array else str(number),
            script,
            nodes=nodes,
            cores=cores,
            limit=LSF_MINUTE * (60 * hours + minutes),
            after=re.findall(r"ended\((.*?)\)", " ".join(values(words, "-w"))),
            is_held="-H" in words,
            log=values(words, "-o")[-1].replace("%J", str(number)).replace("%I", str(index)),
            description=values(words, "-Jd")[-1],
            variables={"LSB_JOBINDEX": str(index), "LSB_MCPU_HOSTS": hosts},
        )
    print(f"Job <{number}> is submitted to default queue <normal>.")


def bjobs():
    numbers, records = [word for word in WORDS if word.isdigit()], []
    for job in all_jobs():
        number, _, index = job["id"].rstrip("]").partition("[")
        reasons = {
            "time": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
            "cancelled": "TERM_OWNER: job killed by owner",
        }
        state = "RUN" if job["start"] else "PSUSP" if job["is_held"] else "PEND"
        record = {
            "JOBID": number,
            "JOBINDEX": index or "0",
            "STAT": {None: state, "0": "DONE"}.get(job["end"], "EXIT"),
            "RUN_TIME": f"{int(job['used'])} second(s)",
            "RUNTIMELIMIT": f"{job['limit'] / 60:.3f}",
            "NALLOC_SLOT": str(job["cores"]) if job["start"] else "",
            "PEND_REASON": "Job dependency condition not satisfied;" * (state == "PEND"),
            "EXIT_REASON": reasons.get(job["end"], ""),
            "JOB_DESCRIPTION": job["description"],
        }
        records += [record] * (number in numbers or not numbers)
    unknown = set(numbers) - {each["JOBID"] for each in records}
    records += [{"JOBID": each, "ERROR": f"Job <{each}> is not found"} for each in unknown]
    print(json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}))
    sys.exit(255 if unknown else 0)


def bkill():
    jobs, status = {job["id"]: job for job in all_jobs()}, 0
    for job_id in WORDS:
        if job_id not in jobs or jobs[job_id]["end"]:
            problem = "Job has already finished" if job_id in jobs else "No matching job found"
            status = print(f"Job <{job_id}>: {problem}", file=sys.stderr) or 255
        else:
            cancel(jobs[job_id])
            print(f"Job <{job_id}> is being terminated")
    sys.exit(status)


def blaunch():
    assert WORDS[1].split() == [f"n{n}" for n in range(int(os.environ["MOCK_NODES"]))]
    on_each_node(["sh", "-c", " ".join(WORDS[2:])], "LSF_PM_TASKID")


# Flux


def flux():
    globals()[f"flux_{WORDS.pop(0)}"]()


def flux_batch():
    with open(WORDS[-1]) as file:
        script = file.read()
    asked = dict(each.partition("=")[::2] for each in [*directives(script, "#flux:"), *WORDS[:-1]])
    if asked.get("--queue") == "nope":
        fail("flux-batch: ERROR: 'nope' is not a valid queue")
    job_id, limit = f"f{next_number()}", asked["--time-limit"]
    queue(
        job_id,
        script,
        nodes=int(asked["--nodes"]),
        cores=int(asked["--nslots"]) * int(asked["--cores-per-slot"]),
        limit=int(limit[:-1]) * {"s": 1, "m": 60}[limit[-1]],
        after=asked.get("--dependency", "").split(":")[1:],
        is_held=asked.get("--urgency") == "0",
        log=asked["--output"].replace("{{id}}", job_id),
        variables={},
    )
    print(job_id)


def flux_jobs():
    jobs = {job["id"]: job for job in all_jobs()}
    for job_id in WORDS[2:]:
        if (job := jobs.get(job_id)) is None:
            print(f"JobID {job_id} unknown", file=sys.stderr)
            continue
        state = "RUN" if job["start"] else "DEPEND" if job["after"] else "SCHED"
        ends = {None: state, "0": "COMPLETED", "time": "TIMEOUT", "cancelled": "CANCELED"}
        fields = {
            "id.f58": job_id,
            "status": ends.get(job["end"], "FAILED"),
            "runtime": float(job["used"]),
            "t_remaining": job["limit"] - job["used"] if job["start"] and not job["end"] else 0.0,
            "duration": float(job["limit"]),
            "ncores": job["cores"],
            "exception.type": {"time": "timeout", "cancelled": "cancel"}.get(job["end"], ""),
            "exception.note": "",
            "sched.reason_pending": "",
        }
        line = WORDS[1].removeprefix("--format=")
        print(re.sub(r"\{(.*?)\}", lambda name, fields=fields: str(fields[name[1]]), line))


def flux_cancel():
    jobs, status = {job["id"]: job for job in all_jobs()}, 0
    for job_id in WORDS:
        if job_id not in jobs or jobs[job_id]["end"]:
            problem = "job is inactive" if job_id in jobs else "unknown job id"
            status = print(f"flux-cancel: ERROR: {job_id}: {problem}", file=sys.stderr) or 1
        else:
            cancel(jobs[job_id])
    sys.exit(status)


def flux_run():
    on_each_node(WORDS[WORDS.index("/bin/sh") :], "FLUX_TASK_RANK")


globals()[COMMAND]()
