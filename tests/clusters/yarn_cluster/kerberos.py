"""The secure variant's realm: an MIT KDC with a principal and a keytab for each user."""

import os
import shlex
from pathlib import Path

from ..k8s_cluster.commands import run, write
from . import daemons
from .layout import KERBEROS, REALM, SUPERUSER, USERS, Site, principal

_CONFIG = """\
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
udp_preference_limit = 1

[realms]
{realm} = {{
  kdc = {address}
}}
"""
_KDC_PROFILE = """\
[realms]
{realm} = {{
  kdc_listen = {address}
  kdc_tcp_listen = {address}
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
}}

[dbmodules]
db_module_dir = {libraries}/krb5/plugins/kdb

[logging]
kdc = STDERR
"""


def start(site: Site) -> None:
    folder = site.folder / "kdc"
    address = site.address("kdc", "kerberos").replace("localhost", "127.0.0.1")
    write(folder / "krb5.conf", _CONFIG.format(realm=REALM, address=address))
    write(folder / "kdc.conf", _KDC_PROFILE.format(realm=REALM, address=address, folder=folder, libraries=_libraries()))
    for name in ("kinit", "klist", "kdestroy"):
        command = f"LD_LIBRARY_PATH={shlex.quote(str(_libraries()))} exec {shlex.quote(str(_program(name)))}"
        write(folder / "bin" / name, f'#!/bin/sh\n{command} "$@"\n').chmod(0o755)

    password = f"{os.urandom(16).hex()}\n"
    run(_program("kdb5_util"), "create", "-s", input=password * 2, env=_env(site))
    for user in (SUPERUSER, *USERS):
        run(_program("kadmin.local"), "add_principal", "-randkey", principal(user), env=_env(site))
        run(_program("kadmin.local"), "ktadd", "-k", site.keytab(user), principal(user), env=_env(site))
    daemons.start(site, "kdc", [_program("krb5kdc"), "-n"], _env(site))
    for user in (SUPERUSER, *USERS):
        daemons.wait_until_ready(site, "kdc", lambda user=user: log_in(site, user, ticket(site, user)))


def ticket(site: Site, user: str) -> Path:
    return site.folder / "kdc" / f"{user}.ticket"


def log_in(site: Site, user: str, cache: Path, lifetime_s: int = 86400) -> Path:
    options = ["-k", "-t", site.keytab(user), "-c", cache, "-l", f"{lifetime_s}s"]
    run(_program("kinit"), *options, principal(user), env=_env(site))
    return cache


def _env(site: Site) -> dict[str, str]:
    return {
        "KRB5_CONFIG": str(site.folder / "kdc/krb5.conf"),
        "KRB5_KDC_PROFILE": str(site.folder / "kdc/kdc.conf"),
        "LD_LIBRARY_PATH": str(_libraries()),
    }


def _libraries() -> Path:
    return next(KERBEROS.glob("usr/lib/*-linux-*"))


def _program(name: str) -> Path:
    # Later releases of Debian give MIT's client programs a suffix.
    return next(path for pattern in (name, f"{name}.mit") for path in KERBEROS.glob(f"usr/*bin/{pattern}"))
