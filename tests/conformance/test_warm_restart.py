"""A restart does not import TensorFlow again."""

import pytest

from tests.conformance.jobs import ends, texts

pytestmark = pytest.mark.tensorflow


def test_a_restart_is_forked_from_an_import_with_the_variables_of_the_first(jobs):
    job = jobs.start(
        """
        print("before:", "tensorflow" in sys.modules, os.environ.get("TF_ENABLE_ONEDNN_OPTS"))
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(1 - 1)
        import tensorflow as tf
        from tensorflow.python.util import _pywrap_util_port as port

        print("after:", port.IsMklEnabled(), int(tf.add(ATTEMPT, 1)), os.environ["TFRUN_ATTEMPT"])
        if ATTEMPT == 1:
            crash()
        """,
        workers=1,
        tensorflow=True,
        memory="2Gi",
    )
    ends(job, "Succeeded", restarts=1)

    said = [text for text in texts(job) if text.startswith(("before:", "after:"))]
    assert said == ["before: False None", "after: False 2 1", "before: True None", "after: False 3 2"]
