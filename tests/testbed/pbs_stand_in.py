"""A stand-in for PBS, compared with OpenPBS 23.06.06 (commit cd7ab5e). pbs-up.sh runs it as: SPOOL COMMAND ARGS...

The commands, the server and each node's MoM share one locked file of jobs. What is not modelled is refused, with
status 2. Known differences: there is one user, mem is not counted, no login profile is read, TMPDIR is under /run,
qstat shows fewer attributes, and a stopped job always takes its whole kill delay.
"""

import fcntl
import json
import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from getopt import GetoptError, getopt
from pathlib import Path

SPOOL, HOST, USER = Path(sys.argv[1]), os.uname().nodename, pwd.getpwuid(os.getuid())
NODE_SIZE = {"ncpus": 8, "ngpus": 2}
KILL_DELAY_SECONDS, NODE_FAIL_REQUEUE_SECONDS, MAX_POLL_DOWNTIME_SECONDS = 10, 15, 300
CHUNK = r"(\d+|(ncpus|ngpus)=\d+)(:(ncpus|ngpus)=\d+|:mpiprocs=[1-9]\d*|:mem=\d+[kmg]b|:vnode=\w+)*"
VARIABLE = r"""\w+(?:=(?:[^,'"\\]|'[^'"\\]*'|"[^'"\\]*")*)?"""
OPTIONS = {  # the attribute that each sets, and the values that are modelled
    "-N": ("Job_Name", r"[\w+.-]{1,236}"),
    "-q": ("queue", "workq|gpu"),
    "-P": ("project", r"[\w.-]+"),
    "-A": ("Account_Name", ".+"),
    "-j": ("Join_Path", "oe|n"),
    "-k": ("Keep_Files", "oed?|n"),
    "-o": ("Output_Path", "[^:]+"),
    "-r": ("Rerunable", "y|n"),
    "-v": ("Variable_List", rf"{VARIABLE}(,{VARIABLE})*"),
    "-l select": ("Resource_List.select", rf"{CHUNK}(\+{CHUNK})*"),
    "-l place": ("Resource_List.place", "free|scatter"),
    "-l walltime": ("Resource_List.walltime", r"\d+(:\d+){0,2}"),
    "-W depend": ("depend", r"after(any|ok):\d+\.head"),
    "-W tolerate_node_failures": ("tolerate_node_failures", "all|none"),
}


def fail(message, status=2):
    print(f"{sys.argv[2]}: {message}", file=sys.stderr)
    sys.exit(status)


def modelled(condition, what):
    if not condition:
        fail(f"illegal, or not modelled by the stand-in: {what}")


@contextmanager
def all_jobs():
    """Jobs by id. A job is PBS's attributes, and our own under names that start with _."""
    with open(SPOOL / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        jobs = json.loads(before := (SPOOL / "jobs.json").read_text())
        yield jobs
        if (after := json.dumps(jobs)) != before:
            (SPOOL / "jobs.new").write_text(after)
            (SPOOL / "jobs.new").replace(SPOOL / "jobs.json")


def polled_jobs():
    while True:
        yield all_jobs()
        time.sleep(0.1)


def find(jobs, name, finished_too=False):
    job = jobs.get(name) or jobs.get(f"{name}.head") or fail(f"Unknown Job Id {name}", 153)
    if job["job_state"] == "F" and not finished_too:
        fail(f"{name} Job has finished, use -x or -H to obtain historical job information", 35)
    return job


def attributes_in(args):
    options, rest = getopt(args, "N:q:P:A:j:k:o:r:v:l:W:")
    found = {}
    for flag, text in options:
        for item in text.split(",") if flag in ("-l", "-W") else [text]:
            key, _, value = f"{flag} {item}".partition("=") if flag in ("-l", "-W") else (flag, "", item)
            name, pattern = OPTIONS.get(key, (None, ""))
            modelled(name and name not in found and re.fullmatch(pattern, value), f"{flag} {item}")
            found[name] = value
    return found, rest


def variables_in(text):
    for name, equals, value in (item.partition("=") for item in re.findall(VARIABLE, text)):
        if not equals:
            value = os.environ[name] if name in os.environ else fail("cannot send environment with the job", 1)
            modelled(not re.search(r"""['"\\]""", value), f"PBS garbles the quotes or backslashes in {name}")
        yield name, re.sub("['\"]", "", value)


def chunks_in(select):
    for chunk in select.split("+"):
        sizes = {name: int(size) for name, size in re.findall(r"(ncpus|ngpus|mpiprocs)=(\d+)", chunk)}
        sizes |= dict(re.findall(r"(vnode)=(\w+)", chunk))
        yield from [{"ncpus": 1, "ngpus": 0, "mpiprocs": 1} | sizes] * int(re.match(r"\d*", chunk)[0] or 1)


def qsub(args):
    given, rest = attributes_in(args)
    modelled(len(rest) <= 1, rest)
    script = Path(rest[0]).read_text() if rest else sys.stdin.read()
    header = re.match(r"([ \t]*(#.*)?\n)*", script)[0]  # directives end at the first command
    written, stray = attributes_in(shlex.split(" ".join(re.findall(r"(?m)^#PBS (.*)", header))))
    modelled(not stray and not ("Variable_List" in written and "Variable_List" in given), stray or "-v twice")
    job = {"Job_Name": Path(rest[0]).name if rest else "STDIN", "Job_Owner": f"{USER.pw_name}@{HOST}"}
    job |= {"job_state": "Q", "queue": "workq", "project": "_pbs_project_default", "Join_Path": "n", "Keep_Files": "n"}
    job |= {"Resource_List.select": "1:ncpus=1", "Resource_List.place": "free"} | written | given
    env = {f"PBS_O_{k}": os.environ[k] for k in ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TZ") if k in os.environ}
    env |= {"PBS_O_WORKDIR": os.getcwd(), "PBS_O_SYSTEM": "Linux", "PBS_O_QUEUE": job["queue"], "PBS_O_HOST": HOST}
    env |= dict(variables_in(job.get("Variable_List", "")))
    chunks = list(chunks_in(job["Resource_List.select"]))
    modelled(chunks, "no chunks")
    job |= {f"Resource_List.{k}": total for k in NODE_SIZE if (total := sum(chunk[k] for chunk in chunks))}
    job |= {"Resource_List.nodect": len(chunks), "Rerunable": job.get("Rerunable") != "n", "_tasks": [], "_env": env}
    job["Variable_List"] = ",".join(f"{name}={value}".replace(",", r"\,") for name, value in env.items())
    if walltime := job.get("Resource_List.walltime"):
        limit = job["_limit"] = sum(int(part) * 60**i for i, part in enumerate(reversed(walltime.split(":"))))
        job["Resource_List.walltime"] = f"{limit // 3600:02}:{limit // 60 % 60:02}:{limit % 60:02}"
    if "depend" in job:
        job |= {"job_state": "H", "depend": job["depend"] + "@head"}
    with all_jobs() as jobs:
        job_id = job["_id"] = f"{len(jobs)}.head"
        for stream, key, suffix in (("o", "Output_Path", "OU"), ("e", "Error_Path", "ER")):
            name, spooled = f"{job['Job_Name']}.{stream}{len(jobs)}", SPOOL / f"{job_id}.{suffix}"
            path = Path(job.get(key, name)).absolute()
            path = path / spooled.name if path.is_dir() else path
            live = {"n": spooled, "oe": Path(USER.pw_dir, name), "oed": path}[job["Keep_Files"]]
            job |= {key: f"{HOST}:{path}", f"_{stream}": job["_o"] if stream + job["Join_Path"] == "eoe" else str(live)}
        (SPOOL / f"{job_id}.SC").write_text(script)
        (SPOOL / f"{job_id}.SC").chmod(0o700)
        jobs[job_id] = job
    print(job_id)


def wrapped(name, value):
    """Lines break after a comma if that helps, and otherwise in the middle of a word."""
    lines = [f"    {name} = "]
    for i, piece in enumerate(re.findall("[^,]*,|[^,]+", str(value))):
        if i and len((lines[-1] + piece).expandtabs()) > 79:
            lines.append("\t")
        lines[-1] += piece
        while len(lines[-1].expandtabs()) > 79:
            width = 72 if lines[-1][0] == "\t" else 79
            lines[-1:] = lines[-1][:width], "\t" + lines[-1][width:]
    return "\n".join(lines)


def qstat(args):
    options, names = getopt(args, "fx")
    full, history = ("-f", "") in options, ("-x", "") in options
    with all_jobs() as jobs:
        shown = [find(jobs, name, history) for name in names]
    shown = shown or [job for job in jobs.values() if history or job["job_state"] != "F"]
    if shown and not full:
        print(f"{'Job id':18}{'Name':17}{'User':18}Time Use S Queue")
        print("----------------  ---------------- ----------------  -------- - -----")
    for job in shown:
        if full:
            print(f"Job Id: {job['_id']}", *(wrapped(k, v) for k, v in job.items() if k[0] != "_"), "", sep="\n")
        else:
            print(f"{job['_id']:18}{job['Job_Name']:17.16}{USER.pw_name:18}{0:8} {job['job_state']} {job['queue']:16}")


def qselect(args):
    options, rest = getopt(args, "xN:s:u:")
    modelled(not rest, rest)
    asked = dict(options)
    with all_jobs() as jobs:
        for job_id, job in jobs.items():
            named = asked.get("-N") in (None, job["Job_Name"]) and asked.get("-u") in (None, USER.pw_name)
            if named and job["job_state"] in asked.get("-s", "QHREF") and ("-x" in asked or job["job_state"] != "F"):
                print(job_id)


def is_up(host):
    with open(SPOOL / "nodes" / host) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)  # a living MoM holds it
        except BlockingIOError:
            return True
    return False


def pbsnodes(args):
    modelled(args == ["-av"], args)
    with all_jobs() as jobs:
        running = [job for job in jobs.values() if job["job_state"] in "RE"]
    for host in sorted(os.listdir(SPOOL / "nodes")):
        here = [(job["_id"], chunk["ncpus"]) for job in running for chunk in job["_chunks"] if chunk["host"] == host]
        cores = [job_id for job_id, count in here for _ in range(count)]
        state = "free" if len(cores) < NODE_SIZE["ncpus"] else "job-busy"
        shown = {"Mom": host, "state": state if is_up(host) else "state-unknown,down"}
        shown |= {"jobs": ", ".join(f"{job_id}/{core}" for core, job_id in enumerate(cores))} if cores else {}
        shown |= {f"resources_available.{name}": size for name, size in NODE_SIZE.items()}
        print(host, *(f"     {name} = {value}" for name, value in shown.items()), "", sep="\n")


def stop(job, status):
    """TERM reaches the first node only. The status does not depend on how the script ends."""
    if "_stop" not in job:
        job["_stop"] = {"status": status, "kill_at": time.time() + KILL_DELAY_SECONDS}
        for task in job["_tasks"]:
            task["signals"] += [signal.SIGTERM] * (task["host"] == job["_hosts"][0])


def qdel(args):
    for name in getopt(args, "")[1] or fail("usage: qdel job_identifier..."):
        with all_jobs() as jobs:
            job = find(jobs, name, finished_too=True)
            if job["job_state"] == "F":
                fail(f"Job has finished {name}", 35)
            if job["job_state"] in "QH":
                job["job_state"] = "F"
            else:
                stop(job, 271)


def add_task(job, line, command):
    job["_tasks"].append({"host": job["_hosts"][line], "line": line, "command": command, "signals": []})
    return len(job["_tasks"]) - 1


def run_tasks(choose_lines, command, outside_status, caught=()):
    """Returns the statuses. A task on a dead node never ends; all output goes to the job's, not to the caller."""
    job_id = os.environ.get("PBS_JOBID") or fail("not executing under PBS", outside_status)
    modelled(command, "no command")
    with all_jobs() as jobs:
        modelled(find(jobs, job_id)["job_state"] == "R", "a task in a job that is not running")
        numbers = [add_task(jobs[job_id], line, command) for line in choose_lines(jobs[job_id]["_hosts"])]
    for turn in polled_jobs():
        with turn as jobs:
            tasks = [jobs[job_id]["_tasks"][number] for number in numbers]
            signals = list(caught)
            for task in tasks:
                task["signals"] += signals
        if signals:
            fail(f"killing tasks signal {signals[0]}", 1)
        if all("status" in task for task in tasks):
            break
    return [task["status"] for task in tasks]


def pbsdsh(args):
    options, command = getopt(args, "n:")
    line, caught = dict(options).get("-n"), []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: caught.append(number))
    statuses = run_tasks(lambda hosts: [int(line) % len(hosts)] if line else range(len(hosts)), command, 1, caught)
    for i, status in enumerate(statuses):
        if status:  # and yet pbsdsh succeeds
            print(f"pbsdsh: task {i:#010x} exit status {status}", file=sys.stderr)


def pbs_tmrsh(args):
    def line_of(hosts):
        if args[0] not in hosts:
            fail(f'host "{args[0]}" is not a node in job <{os.environ["PBS_JOBID"]}>', 255)
        return [hosts.index(args[0])]

    modelled(not any(word.startswith("-") for word in args[:2]), args[:2])
    sys.exit(run_tasks(line_of, args[1:], 255)[0] % 256)


def start_if_it_fits(job, jobs, nodes):
    busy = [chunk for other in jobs.values() if other["job_state"] in "RE" for chunk in other["_chunks"]]
    chunks = []
    for chunk in chunks_in(job["Resource_List.select"]):
        for host in nodes:
            here = [chunk, *(other for other in busy + chunks if other["host"] == host)]
            taken = job["Resource_List.place"] == "scatter" and any(other["host"] == host for other in chunks)
            fits = all(sum(other[k] for other in here) <= size for k, size in NODE_SIZE.items())
            if fits and not taken and chunk.get("vnode", host) == host:
                chunks.append(chunk | {"host": host})
                break
        else:
            return
    hosts = [chunk["host"] for chunk in chunks for _ in range(chunk["mpiprocs"])]
    (SPOOL / job["_id"]).write_text("\n".join(hosts) + "\n")
    job |= {"job_state": "R", "stime": time.ctime(), "run_count": job.get("run_count", 0) + 1}
    job["exec_host"] = "+".join(f"{chunk['host']}/0*{chunk['ncpus']}".removesuffix("*1") for chunk in chunks)
    job.pop("Exit_status", None)
    job |= {"_began": time.time(), "_chunks": chunks, "_hosts": hosts, "_tasks": []}
    add_task(job, 0, ["/bin/bash", "-c", '"$0"', str(SPOOL / f"{job['_id']}.SC")])


def watch(job, down_seconds):
    script, used = job["_tasks"][0], time.time() - job["_began"]
    if script["host"] in down_seconds:
        if down_seconds[script["host"]] > NODE_FAIL_REQUEUE_SECONDS:
            job |= {"job_state": "E", "Exit_status": -20}
            for path in SPOOL.glob(f"{job['_id']}.[OE][UR]"):
                path.unlink()  # spooled output is lost with its node
    elif "_stop" in job:
        if time.time() > job["_stop"]["kill_at"]:
            job |= {"job_state": "E", "Exit_status": job["_stop"]["status"]}
    elif "status" in script:
        job |= {"job_state": "E", "Exit_status": script["status"] - 128 * (script["status"] > 255)}
    elif used > job.get("_limit", used):
        with suppress(OSError), open(job["_e"], "a") as log:
            print(f"=>> PBS: job killed: walltime {used:.0f} exceeded limit {job['_limit']}", file=log)
        stop(job, -29)
    elif job.get("tolerate_node_failures") != "all" and any(
        down_seconds.get(host, 0) > MAX_POLL_DOWNTIME_SECONDS for host in job["_hosts"]
    ):
        job |= {"job_state": "E", "Exit_status": -14}  # with no TERM


def pbs_server(_):
    nodes, last_seen = sorted(os.listdir(SPOOL / "nodes")), {}
    for turn in polled_jobs():
        down_seconds = {}
        for host in nodes:
            if is_up(host):
                last_seen[host] = time.time()
            else:
                down_seconds[host] = time.time() - last_seen.get(host, 0)
        with turn as jobs:
            for job in jobs.values():
                advance(job, jobs, [host for host in nodes if host not in down_seconds], down_seconds)


def advance(job, jobs, nodes, down_seconds):
    if job["job_state"] == "H":
        kind, parent, _ = re.split("[:@]", job["depend"])
        if parent not in jobs:
            job["job_state"] = "F"
        # A parent that is deleted before it runs holds the job for ever.
        elif jobs[parent]["job_state"] == "F" and "Exit_status" in jobs[parent]:
            job["job_state"] = "F" if kind == "afterok" and jobs[parent]["Exit_status"] else "Q"
    elif job["job_state"] == "Q":
        start_if_it_fits(job, jobs, nodes)
    elif job["job_state"] == "R":
        watch(job, down_seconds)
    elif job["job_state"] == "E" and all("gone" in task or task["host"] in down_seconds for task in job["_tasks"]):
        if job["Exit_status"] in (-14, -20) and job["Rerunable"] and "_stop" not in job:
            job["job_state"] = "Q"  # and shows that status until it starts again
            del job["exec_host"]
            return
        for suffix, key in (("OU", "Output_Path"), ("ER", "Error_Path")):
            with suppress(OSError):  # PBS tells nobody when it cannot deliver
                shutil.move(SPOOL / f"{job['_id']}.{suffix}", job[key].partition(":")[2])
        job["job_state"] = "F"


def spawn(job, task):
    job_id, cores = job["_id"], str(next(chunk["ncpus"] for chunk in job["_chunks"] if chunk["host"] == HOST))
    env = {"PATH": "/bin:/usr/bin", "PBS_CONF_FILE": str(SPOOL / "pbs.conf")} | job["_env"]
    env |= {"HOME": USER.pw_dir, "PBS_JOBDIR": USER.pw_dir, "TMPDIR": f"/run/pbs.{job_id}", "NCPUS": cores}
    env |= {"PBS_JOBID": job_id, "PBS_JOBNAME": job["Job_Name"], "PBS_QUEUE": job["queue"], "OMP_NUM_THREADS": cores}
    env |= {"PBS_NODENUM": str(task["line"]), "PBS_ENVIRONMENT": "PBS_BATCH", "ENVIRONMENT": "BATCH"}
    env |= {"PBS_ACCOUNT": job["Account_Name"]} if "Account_Name" in job else {}
    if task is job["_tasks"][0] or job["_hosts"][0] != HOST:
        env["PBS_NODEFILE"] = str(SPOOL / job_id)
    if task is job["_tasks"][0]:
        env |= {"PATH": f"{SPOOL}/bin:/usr/local/bin:/usr/bin:/bin", "SHELL": USER.pw_shell}
        env |= {"USER": USER.pw_name, "LOGNAME": USER.pw_name}
    os.makedirs(env["TMPDIR"], exist_ok=True)
    with open(job["_o"], "a") as out, open(job["_e"], "a") as err:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        return subprocess.Popen(task["command"], env=env, cwd=USER.pw_dir, start_new_session=True, **streams)


def signal_session(session, number):
    """A process that has called setsid escapes, even the end of the job."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(ProcessLookupError):
            if os.getsid(pid) == session:
                os.kill(pid, number)


def tend(job, task, processes):
    if job["job_state"] == "E":
        signal_session(task.get("pid"), signal.SIGKILL)
        shutil.rmtree(f"/run/pbs.{job['_id']}", ignore_errors=True)
        processes.pop(task.get("pid"), None)
        task["gone"] = True
    elif "pid" in task:
        while task["signals"]:
            signal_session(task["pid"], task["signals"].pop(0))
        if (status := processes[task["pid"]].poll()) is not None:
            task["status"] = status if status >= 0 else 256 - status
    elif "status" not in task:
        try:
            process = spawn(job, task)
            task["pid"], processes[process.pid] = process.pid, process
        except OSError as error:
            with suppress(OSError), open(job["_e"], "a") as log:
                print(f"{error.filename}: {error.strerror}", file=log)
            task["status"] = 254


def pbs_mom(_):
    os.umask(0o077)
    fcntl.flock(os.open(SPOOL / HOST, os.O_CREAT), fcntl.LOCK_EX)
    (SPOOL / HOST).rename(SPOOL / "nodes" / HOST)
    processes = {}
    for turn in polled_jobs():
        with turn as jobs:
            for job in jobs.values():
                for task in job["_tasks"]:
                    if task["host"] == HOST and "gone" not in task:
                        tend(job, task, processes)


if __name__ == "__main__":
    try:
        globals()[sys.argv[2]](sys.argv[3:])
    except GetoptError as error:
        modelled(False, error)
    except OSError as error:
        fail(error, 1)
