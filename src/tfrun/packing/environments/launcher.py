"""What lets an environment run from any folder, read-only, with no PATH: bin/python and the scripts beside it."""

from __future__ import annotations

import re
import shlex

from tfrun.packing.environments import startup
from tfrun.packing.environments.libraries import CARRIED
from tfrun.packing.environments.model import PYTHON
from tfrun.packing.environments.tree import Content, File, Link, Tree, file_at, read

_FIND_ROOT = """#!/bin/sh
case $0 in */*) bin=${0%/*} ;; *) bin=. ;; esac
root=$(CDPATH= cd -P -- "$bin/.." && pwd) || exit 127
unset PYTHONHOME
"""
# A shipped OpenSSL would look for certificates where the machine that built it keeps them.
_RUN_SHIPPED = """export {saved}LD_LIBRARY_PATH="$LD_LIBRARY_PATH"
export LD_LIBRARY_PATH="$root/{carried}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
for bundle in /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt "$root/ssl/cacert.pem"; do
    if [ -z "$SSL_CERT_FILE" ] && [ -r "$bundle" ]; then export SSL_CERT_FILE="$bundle"; fi
done
exec "$root/bin/python{version}" -s "$@"
"""
# As the user's site, the packages come before the node's own, and their .pth files are read.
_RUN_NODES = """python={python}
found=$("$python" -I -S -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null </dev/null)
if [ "$found" != {version} ]; then
    echo "tfrun: the environment needs Python {version}, and $python on this node is ${{found:-missing}}." \\
        "Correct --node-python, or use --ship-python." >&2
    exit 127
fi
unset PYTHONNOUSERSITE
export {saved}PYTHONUSERBASE="$PYTHONUSERBASE" PYTHONUSERBASE="$root"
exec "$python" "$@"
"""
# The second form is what installers write when the path is long or has a space.
_PYTHON_SHEBANG = re.compile(rb"#![^\n]*python[^\n]*\n|#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n' '''[^\n]*\n")
_RELOCATABLE_SHEBANG = b"#!/bin/sh\n'''exec' \"${0%/*}/python\" \"$0\" \"$@\"\n' '''\n"


def site_folder(version: str) -> str:
    return f"lib/python{version}/site-packages"


def make_relocatable(tree: Tree, version: str, node_python: str | None, load_tensorflow_io: bool) -> None:
    for name, entry in tree.items():
        is_script = name.startswith("bin/") and name.count("/") == 1 and isinstance(entry, File)
        if is_script and (shebang := _PYTHON_SHEBANG.match(read(entry, 4096))):
            tree[name] = Content(_RELOCATABLE_SHEBANG + read(entry)[shebang.end() :], executable=True)
    run = (_RUN_NODES if node_python else _RUN_SHIPPED).format(
        saved=startup.SAVED, carried=CARRIED, version=version, python=shlex.quote(node_python or "")
    )
    tree[PYTHON] = Content((_FIND_ROOT + run).encode(), executable=True)
    tree["bin/python3"] = Link("python")
    site = site_folder(version)
    tree[f"{site}/_tfrun_startup.py"] = file_at(startup.__file__)
    tree[f"{site}/00-tfrun.pth"] = Content(b"import _tfrun_startup; _tfrun_startup.start(%r)\n" % load_tensorflow_io)
