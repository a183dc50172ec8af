"""The credentials of agents and supervisors, against mocks of STS and of a container's credentials endpoint."""

import json
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest

from tests.unit.s3.service import Answer, error, serving, xml
from tfrun.runtime.storage.s3 import S3Store, credentials
from tfrun.runtime.storage.store import StoreError, for_each

ROLE = "arn:aws:iam::123456789012:role/trainer"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1_800_000_000, time=lambda: clock.now)
    monkeypatch.setattr(credentials, "time", clock)
    return clock


@pytest.fixture
def issuer(clock):
    """Gives keys that last an hour, named after the token that it was shown."""

    def issue(request):
        token = request.headers.get("authorization") or dict(parse_qsl(request.body.decode()))["WebIdentityToken"]
        expiration = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(clock.now + 3600))
        fields = {"AccessKeyId": f"for-{token}", "SecretAccessKey": "secret", "Expiration": expiration}
        if request.method == "GET":
            return Answer(200, json.dumps({**fields, "Token": "session"}).encode())
        inside = "".join(f"<{name}>{value}</{name}>" for name, value in {**fields, "SessionToken": "session"}.items())
        result = "AssumeRoleWithWebIdentityResult"
        return xml("AssumeRoleWithWebIdentityResponse", f"<{result}><Credentials>{inside}</Credentials></{result}>")

    with serving() as issuer:
        issuer.rule = issue
        yield issuer


@pytest.fixture(params=["web identity", "container"])
def role_env(request, service, issuer):
    Path("token").write_text("first\n")
    web = {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": ROLE, "AWS_ENDPOINT_URL_STS": issuer.url}
    container = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{issuer.url}/v1/credentials",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "token",
    }
    return {"AWS_ENDPOINT_URL_S3": service.url, **(web if request.param == "web identity" else container)}


def key_used(service, store):
    store.list()
    return service.seen[-1].access_key


def test_keys_are_fetched_once_and_renewed_before_they_expire_with_the_new_token(service, issuer, role_env, clock):
    store = S3Store("s3://bucket", role_env)
    for_each(range(8), lambda number: store.at("inner").list(), 8)
    Path("token").write_text("second")
    clock.now += 2900
    assert (key_used(service, store), len(issuer.seen)) == ("for-first", 1)
    assert service.seen[-1].headers["x-amz-security-token"] == "session"

    clock.now += 200
    assert (key_used(service, store), len(issuer.seen)) == ("for-second", 2)
    if "AWS_ROLE_ARN" in role_env:
        form = dict(parse_qsl(issuer.seen[0].body.decode()))
        assert (form["Action"], form["RoleArn"]) == ("AssumeRoleWithWebIdentity", ROLE)


def test_old_keys_serve_while_renewal_fails_until_they_expire(service, issuer, role_env, clock):
    store = S3Store("s3://bucket", role_env)
    store.list()
    issue, issuer.rule = issuer.rule, Answer(503)
    clock.now += 3500
    assert [key_used(service, store), key_used(service, store), len(issuer.seen)] == ["for-first", "for-first", 2]

    clock.now += 101
    with pytest.raises(StoreError, match="503") as raised:
        store.list()
    assert not raised.value.permanent
    issuer.rule = issue
    assert store.list() == {}


def test_keys_that_the_service_calls_expired_are_renewed_at_once(service, issuer, role_env):
    service.script = [error(400, "ExpiredToken")]
    assert S3Store("s3://bucket", role_env).list() == {}
    assert len(issuer.seen) == 2


def test_a_role_that_is_refused_or_has_no_token_says_what_to_check(service, issuer, role_env):
    issuer.rule = error(403, "AccessDenied", "Not authorized")
    for words in (r"Not authorized.*service account", "TOKEN_FILE: token cannot be read"):
        with pytest.raises(StoreError, match=words) as raised:
            S3Store("s3://bucket", role_env).list()
        assert raised.value.permanent and "first" not in str(raised.value)
        Path("token").unlink(missing_ok=True)
    assert not service.seen


def test_static_keys_win_over_a_role(service, issuer, role_env):
    store = S3Store("s3://bucket", {**role_env, "S3_ACCESS_KEY": "static\n", "S3_SECRET_KEY": "secret\n"})
    assert (key_used(service, store), issuer.seen) == ("static", [])


def test_the_containers_token_does_not_go_through_a_proxy(service, issuer, monkeypatch):
    monkeypatch.setenv("http_proxy", service.url)
    env = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": issuer.url, "AWS_CONTAINER_AUTHORIZATION_TOKEN": "plain"}
    assert (credentials.from_environment("s3://bucket", env).keys().access_key, service.seen) == ("for-plain", [])


def test_the_containers_token_goes_without_tls_only_to_its_own_machine():
    # This only reads the address, and makes no request.
    with pytest.raises(StoreError, match="must be https://"):
        credentials.container_url({"AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://elsewhere.test/"})


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"GS_ACCESS_KEY_ID": "GOOG1", "GS_SECRET_ACCESS_KEY": "s", "AWS_ACCESS_KEY_ID": "AKIA"}, "GOOG1"),
        ({"AWS_ACCESS_KEY_ID": "GOOG2", "AWS_SECRET_ACCESS_KEY": "s"}, "GOOG2"),
        ({"AWS_ACCESS_KEY_ID": "AKIA", "AWS_SECRET_ACCESS_KEY": "s", "AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, ""),
    ],
)
def test_google_is_sent_only_googles_keys(service, env, expected):
    assert key_used(service, S3Store("gs://bucket", {"GS_ENDPOINT": service.url, **env})) == expected
