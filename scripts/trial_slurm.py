"""Run cluster/slurm.py on a real SLURM of one node, and have SLURM kill a worker at its walltime.

It needs root, and Debian's slurm-wlm, munge and iproute2. SLURM gets a folder and a network
namespace of its own. The first worker is frozen in the middle of the job, so that it cannot retire.
"""

import os
import re
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import tifffile
from trials import DASKSR, ROOT, picture, read_output, run, started, tasks_done, wait_for

import dasksr

CONFIGURATION = """
ClusterName=trial
SlurmctldHost={host}(10.77.0.1)
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=0
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=10.77.0.1 CPUs=2 RealMemory=8000
PartitionName=short Nodes=ALL Default=YES
"""


def start_slurm(stack, folder):
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "node0", "type", "veth", "peer", "name", "node1")
    run("ip", "address", "add", "10.77.0.1/24", "dev", "node0")
    for link in ("node0", "node1"):
        run("ip", "link", "set", link, "up")
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    run("mungekey", "--create", f"--keyfile={folder}/munge.key")
    kinds = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
    files = [f"--{option}={folder}/munge.{suffix}" for option, suffix in kinds.items()]
    stack.enter_context(started(["munged", "--foreground", "--force", *files], folder / "log"))
    wait_for((folder / "munge.socket").exists)
    for daemon in ("slurmctld", "slurmd"):
        stack.enter_context(started([daemon, "-D"], folder / "log"))
    wait_for(lambda: "idle" in run("sinfo"), 60, 1)
    stack.callback(run, "scancel", "--name=dasksr")


def trial(folder):
    tifffile.imwrite(folder / "in.tif", image := picture(1536), tile=(256, 256))
    destination = folder / "out.zarr"
    command = [sys.executable, ROOT / "cluster/slurm.py", "--jobs=2", "--cores=1", "--minutes=1"]
    command += ["--memory=2GiB", "--interface=node0", "--", "in.tif", destination]
    command += ["--model=neighbor", "--tile=256"]
    with ExitStack() as stack:
        start_slurm(stack, folder)
        print(run("sinfo", "--version").strip())
        job = stack.enter_context(started(command, folder / "job.log", cwd=folder))
        wait_for(lambda: tasks_done(destination) or job.poll() is not None)
        first = min(run("squeue", "--noheader", "--format=%i").split())
        for line in run("scontrol", "listpids", first).splitlines()[1:]:
            if "python" in (process := psutil.Process(int(line.split()[0]))).name():
                process.send_signal(signal.SIGSTOP)
        print(f"Froze job {first} after {tasks_done(destination)} tiles", flush=True)
        code = job.wait(400)
        wait_for(lambda: not run("squeue", "--noheader"), 60, 1)
        states = re.findall(r"JobState=(\w+)", run("scontrol", "show", "jobs"))
    print((folder / "job.log").read_text(), "SLURM jobs:", ", ".join(states))
    assert code == 0 and states[0] == "TIMEOUT" and len(states) > 1
    assert np.array_equal(read_output(destination), dasksr.upscale(image, model="neighbor"))
    run(*DASKSR, "verify", destination)
    print("The job outlived a walltime kill, and its pixels are those of a local run.")


if __name__ == "__main__":
    if sys.argv[1:] != ["--isolated"]:
        os.execvp("unshare", ["unshare", "--net", sys.executable, __file__, "--isolated"])
    with tempfile.TemporaryDirectory() as name:
        trial(Path(name))
