"""The debugger's side of a breakpoint, with typed lines given in advance. tests/local has it on a terminal."""

import os
import subprocess
import sys

import pytest

from tfrun import payload

STEPS_IN_A_THREAD = """
import os, pdb, runpy, sys, threading

path, folder, command = sys.argv[1:]
remote_pdb = runpy.run_path(path)
remote_pdb["replace_pdb_class"](pdb, folder, True)
marked = set()

def readline(terminal):
    marked.add(os.path.exists(f"{folder}/{os.getpid()}.breakpoint"))
    return command

def load():
    pdb.set_trace()
    return 1

remote_pdb["_Terminal"].readline = readline
thread = threading.Thread(target=load)
thread.start()
thread.join()
print(marked, os.listdir(folder))
"""


@pytest.mark.parametrize("command", ["next", "step", "return", "until"])
def test_stepping_off_the_end_of_a_thread_leaves_the_debugger(tmp_path_factory, command):
    path = os.path.join(*payload.__path__, "hook/_tfrun_hook/remote_pdb.py")
    arguments = [sys.executable, "-c", STEPS_IN_A_THREAD, path, tmp_path_factory.mktemp("p"), command]
    assert subprocess.check_output(arguments, stdin=subprocess.DEVNULL, text=True, timeout=120) == "{True} []\n"
