"""A real Slurm on one machine, with its configuration, state and key in the machine's folder."""

import os
import time
from pathlib import Path

from tests.launch.machines import Machine, require
from tests.support import wait_until

CONFIG = """\
ClusterName=test
SlurmctldHost={name}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""
NODE = "NodeName={node} NodeHostname={name} NodeAddr=127.0.0.1 Port={port} CPUs=8"


class Slurm(Machine):
    def __init__(self, folder):
        require("munged", "slurmctld", "slurmd", "srun", "sbatch")
        super().__init__("cluster", folder)

    def boot(self, n_nodes=1):
        super().boot()
        folder = self.folder
        names = [self.name, *(f"{self.name}{number}" for number in range(1, n_nodes))]
        nodes = "\n".join(
            NODE.format(node=node, name=self.name, port=port)
            for port, node in enumerate(names, 7000)
        )
        (folder / "slurm.conf").write_text(
            CONFIG.format(name=self.name, folder=folder, nodes=nodes)
        )
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        self.env["SLURM_CONF"] = str(folder / "slurm.conf")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        self.run("munged", "--force", f"--socket={folder}/munge.socket", *files)
        daemons = [self.start("slurmctld", "-D")]
        daemons += [self.start("slurmd", "-D", "-N", node) for node in names]

        def is_up():
            assert [daemon.output for daemon in daemons if daemon.poll() is not None] == []
            return self.run("sinfo", "--noheader", "--format=%t", code=None).strip() == "idle"

        wait_until(is_up)

    def submit(self, script, *options):
        Path("job.sh").write_text(f"#!/bin/sh\n{script}\n")
        options = ["--parsable", "--output=job.log", "--open-mode=append", *options]
        return self.run("sbatch", *options, "job.sh").split()[-1]

    def state(self, job):
        return self.run("squeue", "-h", "--states=all", f"--jobs={job}", "--format=%T").strip()

    def requeue(self, job):
        """Without the two minutes for which Slurm would hold the job back."""
        self.run("scontrol", "requeue", job)
        wait_until(lambda: self.state(job) == "PENDING", 200)
        time.sleep(1.1)  # a credential must be of a later second than the one that was revoked
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now")

    def finish(self, job, state="COMPLETED"):
        def ended():
            now = self.state(job)
            return now not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING") and now

        assert wait_until(ended, 200) == state, Path("job.log").read_text()
