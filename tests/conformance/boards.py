"""Writing scalars as a training script would, and reading them from a TensorBoard."""

import contextlib
import json
import urllib.parse
import urllib.request

# Stand-in source. It needs TensorBoard's package but not TensorFlow, which is slow to import.
WRITER = """
import types
sys.modules["tensorboard.compat.notf"] = types.ModuleType("notf")
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

writer = EventFileWriter(str(OUTPUTS / "train"))

def write_loss(step, value):
    event = Event(step=step, wall_time=time.time())
    event.summary.value.add(tag="loss", simple_value=value)
    writer.add_event(event)
    writer.flush()
"""


def get(url, **headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, headers=headers), timeout=120) as page:
        return page.read()


def losses(url, run="train"):
    """By step. Empty until TensorBoard has read them."""
    with contextlib.suppress(OSError):
        points = json.loads(get(f"{url}data/plugin/scalars/scalars?tag=loss&run={urllib.parse.quote(run)}"))
        return {step: value for _, step, value in points}
    return {}
