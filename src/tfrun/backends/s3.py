"""Opening an s3:// or gs:// store on the user's own machine, where botocore finds the credentials."""

from __future__ import annotations

import codecs
import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from tfrun.core.errors import missing_extra
from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.s3 import S3Store
from tfrun.runtime.storage.s3.credentials import Credentials, NoCredentials, Static, checked, static_keys
from tfrun.runtime.storage.s3.settings import ENDPOINT_VARIABLES, REGION_VARIABLES, STYLE_VARIABLE, Settings, first
from tfrun.runtime.storage.s3.signing import Keys
from tfrun.runtime.storage.store import Store, StoreError

_WHERE = (*ENDPOINT_VARIABLES, "GS_ENDPOINT", STYLE_VARIABLE, "S3_USE_HTTPS", "S3_VERIFY_SSL")
_ENCRYPTION = ("S3_SSE", "S3_SSE_KMS_KEY_ID")
_PROFILE_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


def open_s3(url: str, job_env: Mapping[str, str] = {}, is_callers: bool = False) -> Store:
    """The job's variables say where the store is. The caller's credentials are tried first, and then the job's keys.

    With `is_callers` the caller's endpoint holds unless the job names one.
    Makes no request. Raises StoreError for a bad setting.
    """
    job_keys = static_keys(url, job_env)
    profile = _Profile()
    own = os.environ if url.startswith("gs://") else profile.with_environment()
    # A job that has keys but no endpoint is on AWS. One with neither got them in another way, such as a pod file.
    is_placed = (job_keys and not is_callers) or first(job_env, *ENDPOINT_VARIABLES, "GS_ENDPOINT")
    if profile.failure and not (is_placed or first(own, *ENDPOINT_VARIABLES)):
        # It may name an endpoint, and AWS may have another's bucket of that name.
        raise profile.failure
    located = job_env if is_placed else {**own, **job_env}
    env = {name: located[name] for name in _WHERE if name in located}
    env.update({name: first(job_env, name) or first(own, name) for name in _ENCRYPTION})
    # A region means something only on its own service: R2's is "auto", which on AWS is no host.
    is_own_service = first(env, *ENDPOINT_VARIABLES) == first(own, *ENDPOINT_VARIABLES)
    env["AWS_REGION"] = first(job_env, *REGION_VARIABLES) or first(own if is_own_service else {}, *REGION_VARIABLES)
    # A file that the job names is in its pods, not here.
    env["AWS_CA_BUNDLE"] = first(own, "AWS_CA_BUNDLE")
    host = urlsplit(Settings.read(url, env).endpoint).hostname
    is_aws = host is None or host.endswith((".amazonaws.com", ".amazonaws.com.cn", ".api.aws"))
    return S3Store(url, env, [_Callers(url, profile, is_aws), Static(job_keys)])


def short_lived_keys_warning(job_env: Mapping[str, str]) -> str | None:
    """The warning for a job that would use s3:// with temporary keys, or None."""
    if not (first(job_env, "AWS_SESSION_TOKEN") and first(job_env, "AWS_ACCESS_KEY_ID", "S3_ACCESS_KEY")):
        return None
    return (
        "the job's S3 keys are temporary (AWS_SESSION_TOKEN is set) and often last only an hour. Once they expire, "
        "it can no longer save outputs or read inputs. Use a --service-account that has an IAM role, "
        "or keys that outlive the job."
    )


class _Profile:
    """The caller's AWS configuration, as botocore reads it."""

    def __init__(self) -> None:
        self._session: Any = None
        # Why `with_environment` could not read it.
        self.failure: StoreError | None = None

    @contextlib.contextmanager
    def session(self) -> Iterator[Any]:
        """Raises StoreError for whatever botocore raises."""
        try:
            import botocore.exceptions
            import botocore.session
        except ImportError as error:
            raise StoreError(
                str(missing_extra("reading AWS profiles and roles", "botocore", "s3")), permanent=True
            ) from error
        try:
            # botocore would look for a profile whose name is empty.
            names = [name for name in ("AWS_DEFAULT_PROFILE", "AWS_PROFILE") if os.environ.get(name)]
            self._session = self._session or botocore.session.Session({"profile": (None, names, None, None)})
            yield self._session
        except (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError) as error:
            raise StoreError(f"your AWS credentials cannot be renewed: {error}") from error
        # botocore lets any error through that comes from a credential_process, a cache file or a prompt.
        except Exception as error:
            fix = "Check AWS_PROFILE and ~/.aws/config, or log in again (aws sso login)."
            if marked := next(filter(_has_byte_order_mark, _profile_files()), None):
                fix = f"{marked} begins with a byte order mark. Save it as UTF-8 without one."
            problem = f"your AWS credentials cannot be used: {str(error).strip().rstrip('.')}. {fix}"
            raise StoreError(problem, permanent=True) from error

    def with_environment(self) -> dict[str, str]:
        """The profile's settings as variables, under those of this process."""
        env, found = dict(os.environ), {}
        if first(env, "AWS_PROFILE", "AWS_DEFAULT_PROFILE") or any(map(os.path.exists, _profile_files())):
            try:
                with self.session() as session:
                    found = _profile_settings(session.get_scoped_config(), session.full_config)
            except StoreError as error:
                # Not raised here: a job's own keys need no profile, and keys in variables no botocore.
                self.failure = None if isinstance(error.__cause__, ImportError) else error
        for names in (ENDPOINT_VARIABLES, REGION_VARIABLES, (STYLE_VARIABLE,), ("AWS_CA_BUNDLE",)):
            if not first(env, *names):
                env[names[0]] = found.get(names[0], "")
        return {name: value for name, value in env.items() if value}


def _profile_files() -> list[str]:
    return [os.path.expanduser(os.path.expandvars(os.environ.get(*each))) for each in _PROFILE_FILES.items()]


def _has_byte_order_mark(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return False


def _profile_settings(profile: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, str]:
    def section(parent: Mapping[str, Any], name: str) -> Mapping[str, Any]:
        found = parent.get(name)
        return found if isinstance(found, Mapping) else {}

    service = section(section(section(config, "services"), profile.get("services", "")), "s3")
    return {
        ENDPOINT_VARIABLES[0]: service.get("endpoint_url") or profile.get("endpoint_url", ""),
        REGION_VARIABLES[0]: profile.get("region", ""),
        STYLE_VARIABLE: section(profile, "s3").get("addressing_style", ""),
        "AWS_CA_BUNDLE": os.path.expanduser(profile.get("ca_bundle", "")),
    }


class _Callers(Credentials):
    """Keys in this process's variables, or else whatever botocore's chain finds. It is asked at the first request."""

    owner = "your own"

    def __init__(self, url: str, profile: _Profile, is_aws: bool) -> None:
        self._url, self._profile, self._is_aws = url, profile, is_aws
        self._lock = threading.Lock()

    def keys(self) -> Keys:
        with self._lock:
            source = self._source
        if isinstance(source, Keys):
            return source
        if source is None:
            raise NoCredentials
        with self._profile.session():
            frozen = source.get_frozen_credentials()
        keys = Keys(frozen.access_key, frozen.secret_key, frozen.token or "")
        return checked(keys, "your AWS profile's access key", "your AWS profile's session token")

    @cached_property
    def _source(self) -> Any:
        """Static keys, botocore's credentials, or None."""
        keys = static_keys(self._url, os.environ)
        if keys or self._url.startswith("gs://"):
            return keys
        with self._profile.session() as session:
            if not self._is_aws:
                # An instance's role is of use only on AWS, and looking for one takes seconds elsewhere.
                session.get_component("credential_provider").remove("iam-role")
            return session.get_credentials()
