"""The client's credentials: botocore's chain first, and then the job's keys."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.unit.s3.service import Answer, Stored, error, serving, xml
from tfrun.backends.s3 import open_s3
from tfrun.runtime.storage.store import StoreError

LATER = "2099-01-01T00:00:00Z"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(text):
        (tmp_path / ".aws").mkdir(exist_ok=True)
        (tmp_path / ".aws/config").write_text("[profile work]\n" + text)
        monkeypatch.setenv("AWS_PROFILE", "work")

    return configure


@pytest.fixture
def own_keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "caller")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")


def keys_tried(service, job_env, url="s3://bucket"):
    open_s3(url, job_env).list()
    return [each.access_key for each in service.seen]


def test_the_callers_keys_win_and_the_job_says_where_the_store_is(service, env, own_keys, monkeypatch):
    with serving() as other:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", other.url)
        monkeypatch.setenv("AWS_REGION", "callers")
        assert keys_tried(service, {**env, "S3_REGION": "jobs", "AWS_SESSION_TOKEN": "the job's"}) == ["caller"]
    assert "/jobs/" in service.seen[0].headers["authorization"]
    assert "x-amz-security-token" not in service.seen[0].headers


@pytest.mark.parametrize(("is_same", "region"), [(True, "auto"), (False, "us-east-1")])
def test_the_callers_region_of_another_service_is_not_used(service, env, configure, is_same, region):
    configure(f"region = auto\nendpoint_url = {service.url if is_same else 'http://r2.test'}")
    keys_tried(service, env)
    assert f"/{region}/" in service.seen[0].headers["authorization"]


def test_a_callers_bad_endpoint_is_named_as_it_was_set(monkeypatch):
    monkeypatch.setenv("S3_ENDPOINT", "minio:port")
    with pytest.raises(StoreError, match=r"^S3_ENDPOINT is not an endpoint"):
        open_s3("s3://bucket")


def test_a_caller_with_no_keys_uses_the_jobs(service, env):
    assert keys_tried(service, env) == ["job"]


@pytest.mark.parametrize("refusal", [error(403, "InvalidAccessKeyId"), error(400, "ExpiredToken")])
@pytest.mark.parametrize("job_key", ["job", ""])
def test_a_caller_who_is_refused_goes_on_as_the_job(service, env, own_keys, refusal, job_key):
    service.rule = lambda request: refusal if request.access_key == "caller" else None
    store = open_s3("s3://bucket", {**env, "AWS_ACCESS_KEY_ID": job_key})
    assert store.read("missing") is None
    store.write("file", b"1")
    assert [each.access_key for each in service.seen] == ["caller", job_key, job_key]


def test_a_caller_who_may_only_read_writes_as_the_job_and_reads_on_when_its_keys_expire(service, env, own_keys):
    service.rule = lambda request: (request.access_key, request.method) == ("caller", "PUT") and error(403, "Denied")
    store = open_s3("s3://bucket", env)
    store.write("file", b"1")
    service.rule = lambda request: request.access_key == "job" and error(400, "ExpiredToken")
    assert store.read("file") == b"1"


def test_when_both_are_refused_both_reasons_are_given(service, env, own_keys):
    service.rule = lambda request: error(400, "ExpiredToken") if request.access_key == "job" else error(403, "Denied")
    with pytest.raises(StoreError, match=r"With your own credentials: .*Denied.*\nWith the job's .*ExpiredToken"):
        open_s3("s3://bucket", env).list()


def test_the_refusal_of_an_unsigned_request_blames_no_keys_of_the_jobs(service, own_keys):
    service.rule = error(403, "AccessDenied")
    with pytest.raises(StoreError, match=r"\nWith no credentials: .*AccessDenied"):
        open_s3("s3://bucket", {"AWS_ENDPOINT_URL": service.url}).list()


def test_a_missing_file_is_told_apart_whichever_keys_are_refused(service, env, own_keys):
    service.objects["other"] = Stored(b"")
    limited = error(403, "AccessDenied")
    service.rule = lambda request: (
        error(403, "InvalidAccessKeyId") if request.access_key == "caller" else (request.key and limited)
    )
    assert open_s3("s3://bucket", env).read("missing") is None


@pytest.mark.parametrize(
    "place", ["endpoint_url = {url}", "services = own\n[services own]\ns3 =\n  endpoint_url = {url}"]
)
def test_a_profile_gives_keys_region_endpoint_and_style(service, configure, place):
    configure(
        "aws_access_key_id = profile\naws_secret_access_key = s\nregion = eu-west-1\n"
        "s3 =\n  addressing_style = virtual\n" + place.format(url=f"http://s3.test:{service.port}")
    )
    assert keys_tried(service, {}) == ["profile"]
    assert service.seen[0].headers["host"] == f"bucket.s3.test:{service.port}"
    assert "/eu-west-1/" in service.seen[0].headers["authorization"]


@pytest.mark.parametrize("path", [".aws/credentials", "named"])
def test_a_credentials_file_alone_gives_the_endpoint_too(service, tmp_path, monkeypatch, path):
    (tmp_path / ".aws").mkdir()
    keys = "aws_access_key_id = profile\naws_secret_access_key = s"
    (tmp_path / path).write_text(f"[default]\n{keys}\nendpoint_url = {service.url}")
    if path == "named":
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "~/named")
    assert keys_tried(service, {}) == ["profile"]


def test_a_credential_process_is_run(service, env, configure):
    Path("keys.json").write_text(json.dumps({"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s"}))
    configure("credential_process = cat keys.json")
    assert keys_tried(service, env) == ["process"]


def test_a_role_is_assumed(service, env, configure, monkeypatch):
    keys = f"<AccessKeyId>role</AccessKeyId><SecretAccessKey>s</SecretAccessKey><Expiration>{LATER}</Expiration>"
    result = f"<AssumeRoleResult><Credentials>{keys}<SessionToken>t</SessionToken></Credentials></AssumeRoleResult>"
    configure(
        "role_arn = arn:aws:iam::123456789012:role/r\nsource_profile = base\nregion = eu-west-1\n"
        "[profile base]\naws_access_key_id = base\naws_secret_access_key = s"
    )
    with serving() as sts:
        sts.script = [xml("AssumeRoleResponse", result)]
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts.url)
        assert keys_tried(service, env) == ["role"]
    assert (sts.seen[0].access_key, service.seen[0].headers["x-amz-security-token"]) == ("base", "t")


def test_an_sso_login_is_used(service, env, configure, monkeypatch, tmp_path):
    start = "https://sso.test/start"
    configure(f"sso_start_url = {start}\nsso_region = eu-west-1\nsso_account_id = 1\nsso_role_name = r")
    cache = tmp_path / ".aws/sso/cache"
    cache.mkdir(parents=True)
    login = json.dumps({"accessToken": "login", "expiresAt": LATER})
    (cache / f"{hashlib.sha1(start.encode()).hexdigest()}.json").write_text(login)
    monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(cache))
    keys = {"accessKeyId": "sso", "secretAccessKey": "s", "sessionToken": "t", "expiration": 4 * 10**12}
    with serving() as portal:
        portal.script = [Answer(200, json.dumps({"roleCredentials": keys}).encode())]
        monkeypatch.setenv("AWS_ENDPOINT_URL_SSO", portal.url)
        assert keys_tried(service, env) == ["sso"]


@pytest.mark.parametrize(
    "profile",
    [
        "credential_process = false",
        "credential_process = echo not json",
        "credential_process = echo []",
        "credential_process = no-such-program",
        "role_arn = arn:aws:iam::123456789012:role/r\nsource_profile = missing",
        "this line is not a setting",
    ],
)
def test_a_broken_profile_does_not_stop_the_jobs_keys_and_is_named_when_they_fail(service, env, configure, profile):
    configure(profile)
    assert keys_tried(service, env) == ["job"]

    service.rule = error(400, "ExpiredToken")
    with pytest.raises(StoreError, match=r"(?s)your AWS credentials cannot be used.*aws sso login.*ExpiredToken"):
        open_s3("s3://bucket", env).list()


@pytest.mark.parametrize("keys", ["a\naws_session_token = hidden\n  more", "a\n aws_session_token = hidden", "“a”"])
def test_a_profiles_keys_with_a_stray_character_are_passed_over_and_not_shown(service, env, configure, keys):
    configure(f"aws_secret_access_key = s\naws_access_key_id = {keys}")
    assert keys_tried(service, env) == ["job"]

    service.rule = error(403, "AccessDenied")
    with pytest.raises(StoreError, match="has a line break or another stray character") as raised:
        open_s3("s3://bucket", env).list()
    assert "hidden" not in str(raised.value)


def test_a_jobs_role_and_files_are_not_used_on_this_machine(service):
    with serving() as issuer:
        role = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": issuer.url, "AWS_CA_BUNDLE": "/in/the/pod.pem"}
        assert keys_tried(service, {"AWS_ENDPOINT_URL": service.url, **role}) == [""]
    assert not issuer.seen


def test_the_callers_google_keys_win_too(service, own_keys, monkeypatch):
    job = {"GS_ENDPOINT": service.url, "GS_ACCESS_KEY_ID": "GOOG-job", "GS_SECRET_ACCESS_KEY": "s"}
    keys_tried(service, job, "gs://bucket")
    monkeypatch.setenv("GS_ACCESS_KEY_ID", "GOOG-caller")
    monkeypatch.setenv("GS_SECRET_ACCESS_KEY", "s")
    assert keys_tried(service, job, "gs://bucket") == ["GOOG-job", "GOOG-caller"]


def test_botocore_is_not_imported_for_keys_in_variables(service, env, own_keys):
    program = (
        f"import sys; from tfrun.backends.s3 import open_s3; open_s3('s3://bucket', {env!r}).list(); "
        "print('botocore' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_without_botocore_the_jobs_keys_serve_and_a_refusal_says_what_to_install(service, env, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    assert keys_tried(service, env) == ["job"]
    service.rule = error(403, "AccessDenied")
    with pytest.raises(StoreError, match=r"pip install '\.\[s3\]'"):
        open_s3("s3://bucket", env).list()


@pytest.mark.parametrize(
    ("text", "variables", "said"),
    [
        ("[profile work]", {"AWS_PROFILE": "wrok"}, r"profile \(wrok\) could not be found"),
        ("[profile work]", {"AWS_CONFIG_FILE": "~/.aws/confg"}, r"profile \(work\) could not be found"),
        ("\ufeff[profile work]", {}, r"\.aws/config begins with a byte order mark\. Save it as UTF-8 without one"),
    ],
    ids=["profile", "file", "mark"],
)
def test_a_profile_that_would_say_where_the_bucket_is_must_be_readable(
    service, env, own_keys, tmp_path, monkeypatch, text, variables, said
):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"{text}\nendpoint_url = {service.url}", encoding="utf-8")
    for name, value in {"AWS_PROFILE": "work", **variables}.items():
        monkeypatch.setenv(name, value)
    for job_env in ({}, {**env, "AWS_ENDPOINT_URL": ""}):
        with pytest.raises(StoreError, match=said):
            open_s3("s3://bucket", job_env, is_callers=True)

    open_s3("s3://bucket", env).list()
    monkeypatch.setenv("AWS_ENDPOINT_URL", service.url)
    assert keys_tried(service, {}) == ["caller", "caller"]


def test_an_empty_profile_name_means_the_default_profile(service, own_keys, tmp_path, monkeypatch):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[default]\nendpoint_url = {service.url}")
    monkeypatch.setenv("AWS_PROFILE", "")
    assert keys_tried(service, {}) == ["caller"]


def test_without_botocore_keys_in_variables_serve_beside_a_profile(own_keys, configure, monkeypatch):
    configure("region = eu-west-1")
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    open_s3("s3://bucket")
