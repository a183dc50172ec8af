"""A job on this machine that starts from a bucket."""

import pytest

from tests.unit.config.plans import plan
from tests.unit.files import write
from tfrun.client import starting
from tfrun.core.errors import BadInput


@pytest.mark.parametrize("endpoint_of", ["job", "caller"])
def test_the_jobs_own_keys_are_used(service, env, monkeypatch, endpoint_of):
    if endpoint_of == "caller":
        monkeypatch.setenv("AWS_ENDPOINT_URL", env.pop("AWS_ENDPOINT_URL"))
    backend, request = starting.render(plan(script=write("train.py"), env=env, resume="s3://bucket/empty"))

    with pytest.raises(BadInput, match="there are no files in s3://bucket/empty"):
        starting.start(backend, request, print)
    assert "Credential=job/" in service.seen[0].headers["authorization"]
