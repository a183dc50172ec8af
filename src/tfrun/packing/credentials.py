"""Recognising files that hold keys and passwords, which do not leave this machine unasked."""

from __future__ import annotations

import os
import re

_BY_NAME = re.compile(
    r"""(^|/)(
        (\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.config/gcloud)/.*
        | \.docker/config\.json | \.?huggingface/(token|stored_tokens)
        | [^/]*\.env | \.env[.-](?!(example|sample|template|dist)$)[^/]* | \.envrc
        | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [^/]*\.(key|ppk|p12|pfx|jks|keytab) | krb5cc_[^/]*
        | [._]netrc | \.(pypirc|npmrc|git-credentials|pgpass|s3cfg|boto|vault-token|databrickscfg)
        | kubeconfig(\.ya?ml)? | \.comet\.config | \.dvc/config\.local | rclone\.conf
        | token\.json | ([^/]*_)?(credentials|accessKeys)\.csv
        | credentials | \.?([^/]*[-_.])?(credentials|secrets?)\.(json|ya?ml|toml|ini)
        | (kaggle|key|client_secret[^/]*|[^/]*service[-_]?account[^/]*)\.json
        | ([^/]*[-_])?(sa|api|gcp|gcs|aws|private|secret)[-_]?key\.(json|txt)
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
# A certificate is public, and a service account's key may have any name, so these are told by their content.
_MAY_HOLD_A_KEY = (".pem", ".json", "")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----")
_LARGEST_KEY_BYTES = 32 * 1024


def holds_credentials(name: str, path: str) -> bool:
    """`name` is the file's name in the project."""
    if _BY_NAME.search(name) or (os.path.islink(path) and _is_link_to_credentials(path)):
        return True
    try:
        if os.path.splitext(name)[1] not in _MAY_HOLD_A_KEY or os.path.getsize(path) > _LARGEST_KEY_BYTES:
            return False
        with open(path, "rb") as file:
            return bool(_PRIVATE_KEY.search(file.read()))
    except OSError:
        return False


def _is_link_to_credentials(path: str) -> bool:
    # Only the end of the target counts: the project itself may lie under such a folder.
    return bool(_BY_NAME.search("/".join(os.path.realpath(path).split("/")[-2:])))
