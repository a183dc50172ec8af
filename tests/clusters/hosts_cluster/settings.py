"""The files that Slurm, munge, sshd and ssh read."""

import json
import os
import shutil
from pathlib import Path

from ..k8s_cluster.commands import run, write
from . import layout
from .layout import BIN, LOGS, NODES, STATE, UID, USER

SSHD_CONF, MUNGE = STATE / "sshd_config", STATE / "munge"
ADDRESSES = {**layout.PUBLIC, layout.LOGIN: layout.LOGIN_ADDRESS, **NODES}

_SLURM = f"""\
ClusterName=test
SlurmctldHost={layout.LOGIN}({layout.LOGIN_ADDRESS})
SlurmUser=root
AuthInfo=socket={MUNGE}/socket,cred_expire=5
StateSaveLocation={STATE}/slurmctld
SlurmctldPidFile={STATE}/slurmctld.pid
SlurmctldLogFile={LOGS}/slurmctld.log
SlurmdSpoolDir={STATE}/%n/spool
SlurmdPidFile={STATE}/%n/slurmd.pid
SlurmdLogFile={LOGS}/%n-slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1024
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
EnforcePartLimits=ALL
ReturnToService=2
SlurmdTimeout=20
GresTypes=gpu
"""
# Jobs in `urgent` preempt those in the others: requeued at once, or cancelled after a grace time.
_PARTITIONS = """\
PartitionName=main Nodes=ALL Default=YES MaxTime=2-0 State=UP
PartitionName=spot Nodes=ALL MaxTime=4:0:0 PreemptMode=CANCEL GraceTime=10 State=UP
PartitionName=urgent Nodes=ALL PriorityTier=10 PreemptMode=OFF State=UP
"""
_SSHD = f"""\
HostKey {STATE}/host_key
PidFile none
UsePAM no
StrictModes no
PasswordAuthentication no
MaxStartups 200
SetEnv PATH={BIN}:/usr/bin:/bin SLURM_CONF={layout.SLURM_CONF}
"""
_SSH = f"""\
Host hidden
    HostName {layout.LOGIN}
    ProxyJump n1
Host *
    BatchMode yes
    KexAlgorithms curve25519-sha256
"""


def write_all() -> None:
    LOGS.mkdir()
    _write_slurm()
    _write_ssh()
    # An account whose password is `!` counts as locked.
    account = f"{USER}:*:{UID}:{UID}::{layout.HOME}:/bin/bash\n"
    write(STATE / "passwd", Path("/etc/passwd").read_text() + account)
    write(STATE / "group", Path("/etc/group").read_text() + f"{USER}:x:{UID}:\n")
    for name in ADDRESSES:
        # As Debian has it, a machine's own name resolves to loopback.
        known = {**ADDRESSES, name: "127.0.1.1"} if name != layout.LOGIN else ADDRESSES
        write(STATE / name / "hosts", "127.0.0.1 localhost\n" + "".join(f"{at} {each}\n" for each, at in known.items()))
        (STATE / name / "disk").mkdir()
        (STATE / name / "disk").chmod(0o1777)
    BIN.mkdir()
    programs = json.loads(layout.INSTALLED.read_text())
    (BIN / "python3").symlink_to(programs["python38"])


def _write_slurm() -> None:
    size = f"CPUs={layout.CPUS_A_NODE} RealMemory=65536 Gres=gpu:{layout.GPUS_A_NODE}"
    nodes = "".join(f"NodeName={name} NodeAddr={address} {size}\n" for name, address in NODES.items())
    write(layout.SLURM_CONF, _SLURM + nodes + _PARTITIONS)
    # Slurm hands out whatever devices it is told are GPUs.
    write(STATE / "gres.conf", "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (STATE / "slurmctld").mkdir()
    MUNGE.mkdir()
    (MUNGE / "key").write_bytes(os.urandom(64))
    (MUNGE / "key").chmod(0o600)


def _write_ssh() -> None:
    own = STATE / "home" / USER / ".ssh"
    own.mkdir(parents=True)
    for key in (STATE / "host_key", own / "id_ed25519"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    shutil.copy(own / "id_ed25519.pub", own / "authorized_keys")
    write(own / "known_hosts", f"{','.join(ADDRESSES)} {(STATE / 'host_key.pub').read_text()}")
    write(own / "config", _SSH)
    # The system's profile sets a PATH of its own.
    write(own.parent / ".profile", f"PATH={BIN}:$PATH\n")
    write(SSHD_CONF, _SSHD)
    run("chown", "-R", f"{UID}:{UID}", own.parent)
